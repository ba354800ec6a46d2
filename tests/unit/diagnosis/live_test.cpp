// Verdicts on made-up samples of a running job, for situations that are hard to bring about.
#include <gtest/gtest.h>

#include "diagnosis/diagnosis.hpp"
#include "evidence/live/stack_reading.hpp"

namespace ncclprobe::diagnosis {
namespace {

constexpr auto kOnGpu = Doing::WaitsForGpu;

CommunicatorSample partIn(const std::string& id, int rank, int size, uint64_t allreduces) {
  return {.id = id,
          .rank = rank,
          .size = size,
          .node = 0,
          .node_ranks = size,
          .pci = std::to_string(rank),
          .launched = {{"allreduce", allreduces}}};
}

ProcessSample sampled(int rank, int size, uint64_t allreduces, std::optional<Doing> doing) {
  return {.host = "a",
          .pid = 100 + rank,
          .seconds = 3,
          .memory_read = doing.has_value(),
          .communicators = {partIn("world", rank, size, allreduces)},
          .doing = doing};
}

std::string verdictOn(std::vector<ProcessSample> samples, std::vector<HostSample> hosts = {}) {
  const Verdict verdict = diagnose(
      {.calls = JobCalls{.samples = distinctRanks(std::move(samples)), .hosts = std::move(hosts), .attached = true}});
  std::string text = name(verdict.status) + " " + verdict.findings.at(0).id;
  for (const int rank : verdict.findings.front().ranks) text += " " + std::to_string(rank);
  return text;
}

NetworkOperation openReceive(int sender, int receiver) {
  return {.sender = sender, .receiver = receiver, .function = Function::Recv, .steps = 8, .posted = 4};
}

TEST(LiveJob, ABystanderNeitherHidesADeadlockNorIsBlamedForIt) {
  std::vector job{sampled(0, 3, 1, kOnGpu), sampled(1, 3, 1, kOnGpu), sampled(2, 3, 1, Doing::Other)};
  for (const int rank : {0, 1}) {
    job[rank].communicators.push_back(partIn("first", rank, 2, 1 + rank));
    job[rank].communicators.push_back(partIn("second", rank, 2, 2 - rank));
  }
  EXPECT_EQ(verdictOn(job), "failed deadlock 0 1");
  job[2].moved = true;
  EXPECT_EQ(verdictOn(job), "failed deadlock 0 1");
  job[2].memory_read = false;
  job[0].communicators[0].operations = {openReceive(2, 0)};
  EXPECT_EQ(verdictOn(job), "failed deadlock 0 1");
}

TEST(LiveJob, NobodyHereIsBlamedForAWaitOnAnotherHost) {
  std::vector job{sampled(0, 4, 5, kOnGpu), sampled(1, 4, 5, Doing::Other)};
  job[0].communicators[0].operations = {openReceive(3, 0)};
  EXPECT_EQ(verdictOn(job), "untested nccl-hang");
}

TEST(LiveJob, ARankThatIsGoneCountsOnlyIfSomebodyWaits) {
  std::vector job{sampled(0, 2, 5, std::nullopt), sampled(1, 2, 5, std::nullopt)};
  job[1].state = ProcessState::Gone;
  EXPECT_EQ(verdictOn(job), "untested rank-crashed 1");
  job[0].file_bytes = 1 << 30;
  EXPECT_EQ(verdictOn(job), "untested job-paused");
  job[0].doing = Doing::Other;
  EXPECT_EQ(verdictOn(job), "healthy job-paused");
  job[0].doing = kOnGpu;
  EXPECT_EQ(verdictOn(job), "failed rank-crashed 1");
}

TEST(LiveJob, ARankThatMayOnlyBeSlowIsNoAlarm) {
  const auto withRankZero = [](auto change) {
    std::vector job{sampled(0, 2, 5, Doing::Other), sampled(1, 2, 6, kOnGpu)};
    change(job[0]);
    return verdictOn(job);
  };
  EXPECT_EQ(withRankZero([](ProcessSample&) {}), "failed rank-absent 0");
  EXPECT_EQ(withRankZero([](ProcessSample& one) { one.cpu_seconds = 3; }), "untested rank-absent 0");
  EXPECT_EQ(withRankZero([](ProcessSample& one) { one.cpu_seconds = one.seconds = 30; }), "failed rank-absent 0");
  EXPECT_EQ(withRankZero([](ProcessSample& one) { one.slow_work = true; }), "untested rank-absent 0");
  EXPECT_EQ(withRankZero([](ProcessSample& one) { one.remote = true; }), "untested rank-absent 0");
  EXPECT_EQ(withRankZero([](ProcessSample& one) { one.moved = true; }), "healthy job-paused");
}

TEST(LiveJob, ALongKernelOrInitIsNoAlarm) {
  std::vector job{sampled(0, 2, 5, kOnGpu), sampled(1, 2, 5, kOnGpu)};
  EXPECT_EQ(verdictOn(job), "failed nccl-hang");
  const HostSample busy{.facts = {.name = "a"}, .last = HostActivity{{{"0", 1, 40}, {"1", 1, 40}}}};
  EXPECT_EQ(verdictOn(job, {busy}), "untested job-paused");
  for (ProcessSample& rank : job) rank.communicators[0].starting = true;
  EXPECT_EQ(verdictOn(job), "untested nccl-hang");
}

TEST(LiveJob, AHangNamesTheSettingsThatDiffer) {
  std::vector job{sampled(0, 3, 5, kOnGpu), sampled(1, 3, 5, kOnGpu), sampled(2, 3, 5, kOnGpu)};
  job[1].settings = {{"NCCL_PROTO", "Simple"}};
  EXPECT_EQ(diagnose({.calls = JobCalls{.samples = job, .attached = true}}).findings.at(0).evidence.at(0),
            "NCCL_PROTO must be the same on all ranks, and differs on rank 1");
}

TEST(LiveJob, APortThatIsDownTellsTheEndsOfOneLinkApart) {
  std::vector job{sampled(0, 2, 5, kOnGpu), sampled(1, 2, 5, kOnGpu)};
  job[1].host = "b";
  NetworkOperation end = openReceive(0, 1);
  end.device = "mlx5_0";
  job[1].communicators[0].operations = {end};
  end.send = end.ready = true;
  job[0].communicators[0].operations = {end};
  EXPECT_EQ(verdictOn(job), "failed link-stuck 0 1");
  EXPECT_EQ(verdictOn(job, {{.facts = {.name = "b"}, .first = {.ports = {{"mlx5_0", 1, "DOWN"}}}}}),
            "failed link-stuck 1");
}

TEST(LiveJob, OnlyTheReturnOfABlockingCallShowsProgress) {
  const auto callerOf = [](const std::string& call) {
    return evidence::callerOfBlockingCall({.frames = {"libcuda.so.1+0x10", call + " (libcudart.so.13)", "main (job)"}});
  };
  EXPECT_EQ(callerOf("cudaStreamSynchronize"), 2U);
  EXPECT_EQ(callerOf("cudaGraphLaunch"), 2U);
  EXPECT_EQ(callerOf("cudaStreamQuery"), std::nullopt);
}

}  // namespace
}  // namespace ncclprobe::diagnosis
