#include "repro/stages/worker_room.hpp"

#include <algorithm>
#include <map>

#include "base/text.hpp"

namespace ncclprobe::repro {
namespace {

/// A rank has two contexts of about half a GiB at a time, and NCCL's own buffers in each.
constexpr uint64_t kRoomBesideBuffers = uint64_t{4} << 30;
constexpr uint64_t kShmForTwoWorkers = uint64_t{1} << 30;

bool holdsFurtherContexts(const GpuFacts& gpu, size_t ranks, const Workload& workload) {
  const uint64_t freeForEach = gpu.free_bytes.value_or(0) / ranks;
  return gpu.compute_mode == ComputeMode::Shared && gpu.processes.empty() && gpu.mps_clients.value_or(0) == 0 &&
         freeForEach >= kRoomBesideBuffers && (freeForEach - kRoomBesideBuffers) / 2 >= workload.max_bytes;
}

/// A preloaded NCCL or plugin may read its settings as the process starts.
bool preloadsNccl(const RankFacts& rank) {
  return contains(lowerCase(lookup(rank.settings, "LD_PRELOAD").value_or("")), "libnccl");
}

}  // namespace

std::set<int> ranksWithRoomForSpares(const Evidence& evidence) {
  const Plan& plan = evidence.plan.value();
  // A replay may need all of a GPU's memory, and so may another job.
  if (plan.workload.script || plan.allow_busy) return {};
  std::map<std::pair<std::string_view, std::string_view>, std::vector<const RankFacts*>> ranksByGpu;
  for (const RankFacts& rank : evidence.ranks) ranksByGpu[{rank.host, rank.identity.gpu_uuid}].push_back(&rank);
  std::set<int> withRoom;
  for (const HostFacts& host : evidence.hosts) {
    for (const GpuFacts& gpu : host.gpus) {
      const auto users = ranksByGpu.find({host.name, gpu.uuid});
      if (users == ranksByGpu.end() || !holdsFurtherContexts(gpu, users->second.size(), plan.workload)) continue;
      for (const RankFacts* rank : users->second) {
        if (!preloadsNccl(*rank)) withRoom.insert(rank->rank);
      }
    }
  }
  return withRoom;
}

bool roomForDyingWorkers(const Evidence& evidence) {
  std::map<std::string_view, uint64_t> shmWanted;
  for (const RankFacts& rank : evidence.ranks) {
    if (rank.setting("NCCL_COMM_ID")) return false;  // Both would listen on its port.
    shmWanted[rank.host] += kShmForTwoWorkers;
  }
  const auto hasShm = [&](const HostFacts& host) { return host.shm_free_bytes.value_or(0) >= shmWanted[host.name]; };
  return std::ranges::all_of(evidence.hosts, hasShm) &&
         ranksWithRoomForSpares(evidence).size() == evidence.ranks.size();
}

}  // namespace ncclprobe::repro
