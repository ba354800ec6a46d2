#include "repro/stages/worker_room.hpp"

#include <gtest/gtest.h>

namespace ncclprobe::repro {
namespace {

Evidence twoIdleGpus() {
  Evidence evidence{.plan = Plan{}, .hosts = {{.name = "n1", .shm_free_bytes = uint64_t{8} << 30}}};
  for (int rank : {0, 1}) {
    const std::string uuid = "GPU-" + std::to_string(rank);
    evidence.ranks.push_back({.rank = rank, .host = "n1", .identity = {.gpu_uuid = uuid}});
    evidence.hosts[0].gpus.push_back(
        {.uuid = uuid, .compute_mode = ComputeMode::Shared, .free_bytes = uint64_t{8} << 30});
  }
  return evidence;
}

TEST(WorkerRoom, NeedsAGpuThatIsKnownToBeSharedIdleAndLarge) {
  EXPECT_EQ(ranksWithRoomForSpares(twoIdleGpus()), (std::set{0, 1}));
  const std::vector<void (*)(GpuFacts&)> limits{[](GpuFacts& gpu) { gpu.compute_mode = ComputeMode::Exclusive; },
                                                [](GpuFacts& gpu) { gpu.compute_mode = ComputeMode::Unknown; },
                                                [](GpuFacts& gpu) { gpu.processes.emplace_back(); },
                                                [](GpuFacts& gpu) { gpu.mps_clients = 1; },
                                                [](GpuFacts& gpu) { gpu.free_bytes.reset(); },
                                                [](GpuFacts& gpu) { gpu.free_bytes = uint64_t{4} << 30; }};
  for (const auto& limit : limits) {
    Evidence evidence = twoIdleGpus();
    limit(evidence.hosts[0].gpus[1]);
    EXPECT_EQ(ranksWithRoomForSpares(evidence), std::set{0});
    EXPECT_FALSE(roomForDyingWorkers(evidence));
  }
}

TEST(WorkerRoom, IsSharedByTheRanksOfOneGpu) {
  Evidence evidence = twoIdleGpus();
  evidence.ranks[1].identity.gpu_uuid = "GPU-0";
  EXPECT_TRUE(ranksWithRoomForSpares(evidence).empty());
}

TEST(WorkerRoom, IsNotGivenToAPreloadedNccl) {
  Evidence evidence = twoIdleGpus();
  evidence.ranks[0].settings["LD_PRELOAD"] = "/opt/lib/libnccl.so.2";
  EXPECT_EQ(ranksWithRoomForSpares(evidence), std::set{1});
}

TEST(WorkerRoom, ForDyingWorkersNeedsSharedMemoryAndNoFixedPort) {
  Evidence evidence = twoIdleGpus();
  EXPECT_TRUE(roomForDyingWorkers(evidence));
  evidence.hosts[0].shm_free_bytes = 64 << 20;
  EXPECT_FALSE(roomForDyingWorkers(evidence));
  evidence = twoIdleGpus();
  evidence.ranks[0].settings["NCCL_COMM_ID"] = "n1:7";
  EXPECT_FALSE(roomForDyingWorkers(evidence));
}

}  // namespace
}  // namespace ncclprobe::repro
