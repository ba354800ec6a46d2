#include <gtest/gtest.h>

#include <csignal>

#include "base/text.hpp"
#include "diagnosis/diagnosis.hpp"

namespace ncclprobe::diagnosis {
namespace {

using enum CallState;
using Ranks = std::vector<int>;

const Call kSum{.function = Function::AllReduce, .count = 8, .type = DataType::Float, .op = ReduceOp::Sum};

Call transfer(Function function, int peer, uint64_t count = 8) {
  return {.function = function, .count = count, .type = DataType::Float, .peer = peer};
}

/// A recorded job. All its ranks are in "world", and in other communicators as they use them.
class Recorded {
 public:
  explicit Recorded(int size) : size_(size) {
    job.recording = "my dir";
    job.processes.resize(size);
    for (int rank = 0; rank < size; ++rank) {
      job.processes[rank] = {.host = "elm", .pid = 100 + rank, .rank = rank, .life = Life::Alive};
      job.processes[rank].memberships.push_back({.id = "world", .rank = rank, .size = size});
    }
  }

  ProcessCalls& operator[](int rank) { return job.processes[rank]; }

  void split(const std::string& id, const Ranks& ranks) {
    for (int index = 0; index < std::ssize(ranks); ++index)
      job.processes[ranks[index]].memberships.push_back({id, index, static_cast<int>(ranks.size()), 0});
  }

  /// One that does not complete stalls its process.
  Call& issue(int rank, Call call, CallState state = Completed, const std::string& id = "world") {
    ProcessCalls& process = job.processes[rank];
    const auto membership = std::ranges::find(process.memberships, id, &Membership::id);
    call.communicator = membership - process.memberships.begin();
    call.state = state;
    if (isTransfer(call.function)) {
      Transfers& counts = membership->transfers[call.peer];
      call.sequence = ++(call.function == Function::Send ? counts.sends : counts.receives);
    } else {
      call.sequence = ++membership->issued;
    }
    process.stalled |= call.outstanding();
    return process.calls.emplace_back(call);
  }

  void issueOnAll(const Call& call, CallState state = Completed, int except = -1) {
    for (int rank = 0; rank < size_; ++rank) {
      if (rank != except) issue(rank, call, state);
    }
  }

  void end(int rank, double progress, double time, std::optional<ExitStatus> exit = {}) {
    ProcessCalls& process = job.processes[rank];
    process.life = exit && exit->signal == 0 ? Life::Exited : Life::Killed;
    process.exit = exit;
    process.progress_time = progress;
    process.end_time = time;
  }

  [[nodiscard]] std::vector<Finding> findings() const { return diagnose({.calls = job}).findings; }

  Finding expect(const std::string& id, const Ranks& ranks, const std::string& inTitle = "") const {
    const std::vector<Finding> all = findings();
    EXPECT_EQ(all.size(), 1U) << id;
    Finding first = all.empty() ? Finding{} : all.front();
    EXPECT_EQ(first.id, id) << first.title;
    EXPECT_EQ(first.ranks, ranks) << first.title;
    EXPECT_TRUE(contains(first.title, inTitle)) << first.title;
    return first;
  }

  void expectNothing() const {
    for (const Finding& finding : findings()) ADD_FAILURE() << finding.title;
  }

  JobCalls job;

 private:
  int size_;
};

TEST(Calls, AnAbsentRankIsNamedWithItsStackOnlyOnceOthersHaveStalled) {
  Recorded job(4);
  job.issueOnAll(kSum);
  job.issueOnAll(kSum, Returned, 2);
  job[2].python_stack = {"load (train.py:7)"};
  EXPECT_TRUE(contains(join(job.expect("rank-absent", {2}, "collective 2").evidence, "\n"), "train.py:7"));
  job[2].captured_calls = 1;
  EXPECT_EQ(job.findings().front().confidence, Confidence::Suspect);
  job[2].captured_calls = 0;
  job[2].native_stack = ProcessDump{.threads = {{.state = "T"}}};
  job.expect("rank-frozen", {2});
  for (ProcessCalls& process : job.job.processes) process.stalled = false;
  job.expectNothing();
}

TEST(Calls, AChainOfWaitsIsFollowedToItsRootAtAnyLength) {
  constexpr int kSize = 40960;
  Recorded job(kSize);
  job.issue(0, kSum, Returned);
  for (int rank = 1; rank + 1 < kSize; ++rank) {
    job.split(std::to_string(rank), {rank, rank + 1});
    job.issue(rank, kSum, Returned, std::to_string(rank));
  }
  job.expect("rank-absent", {kSize - 1});
}

TEST(Calls, InitAndSplitNameThoseWhoNeverCame) {
  Recorded job(4);
  for (int rank : {0, 1, 3}) {
    job[rank].memberships.push_back({.parent = 0, .creation = Creation::Entered});
    job[rank].stalled = true;
  }
  job.expect("rank-absent", {2}, "split");
  for (ProcessCalls& process : job.job.processes) {
    process.memberships.resize(1);
    process.memberships[0].creation = Creation::Entered;
  }
  job.expect("nccl-hang", {}, "network");
  job.job.processes.erase(job.job.processes.begin() + 2);
  job.expect("rank-absent", {2}, "init");
  job.job.partial = true;
  job.expect("nccl-hang", {}, "do not show");
}

TEST(Calls, EachKindOfMismatchIsFoundInAJobThatRanOn) {
  const Call reduce{.function = Function::Reduce, .count = 8, .type = DataType::Float, .op = ReduceOp::Sum, .peer = 0};
  std::vector<Call> odd(5, reduce);
  odd[0].function = Function::Broadcast;
  odd[1].count = 9;
  odd[2].type = DataType::Int32;
  odd[3].op = ReduceOp::Max;
  odd[4].peer = 1;
  for (const Call& call : odd) {
    Recorded job(4);
    job.issueOnAll(kSum);
    job.issueOnAll(reduce, Completed, 0);
    job.issue(0, call);
    job.issueOnAll(kSum, Returned, 3);
    job.expect("collective-mismatch", {0}, "at collective 2: " + describe(call) + " on rank 0");
  }
}

TEST(Calls, WithoutAMajorityBothSidesAreNamedAndHashesGiveARange) {
  Recorded job(2);
  job[0].memberships[0].hashes = {{64, 1}, {128, 2}, {192, 3}};
  job[1].memberships[0].hashes = {{64, 1}, {128, 7}, {192, 8}};
  job.expect("collective-mismatch", {0, 1}, "between collectives 65 and 128");
  job[1].memberships[0].from_start = false;
  job.expectNothing();
}

TEST(Calls, LegitimateDifferencesAreNoMismatch) {
  Recorded job(2);
  for (int rank : {0, 1}) {
    job.issue(rank, {.function = Function::AllGather, .count = 8, .op = static_cast<ReduceOp>(rank), .peer = rank});
    job.issue(rank, {.function = Function::AllToAll});
    job.issue(rank, {.function = rank == 0 ? Function::Other : Function::Broadcast});
    job.issue(rank, transfer(Function::Send, 1 - rank, 10 + rank));
    job.issue(rank, transfer(Function::Recv, 1 - rank, 11 - rank));
  }
  job.expectNothing();
  job.issue(0, transfer(Function::Send, 1, 4));
  job.issue(1, transfer(Function::Recv, 0, 2));
  job.expect("collective-mismatch", {0, 1}, "differ in size");
}

TEST(Calls, ASendWithoutItsReceive) {
  Recorded job(3);
  job.issue(0, transfer(Function::Send, 1), Returned);
  job.expect("send-unmatched", {1}, "no matching receive");
  job.issueOnAll(kSum, Returned);
  job.expect("send-unmatched", {0, 1}, "waits elsewhere");

  Recorded ended(2);
  ended.issue(0, transfer(Function::Send, 1));
  ended.expectNothing();
  for (int rank : {0, 1}) ended.end(rank, 5, 6, ExitStatus{});
  ended.expect("send-unmatched", {0, 1}, "1 send to rank 1");
}

TEST(Calls, OrderMakesADeadlockUnlessTheCallsAreGrouped) {
  Recorded job(4);
  job.split("other", {0, 1, 2, 3});
  for (int rank = 0; rank < 4; ++rank) job.issue(rank, kSum, Returned, rank == 1 ? "other" : "world");
  job.expect("deadlock", {1});
  for (int rank = 0; rank < 4; ++rank) job.issue(rank, kSum, Returned, rank == 1 ? "world" : "other");
  job.expect("deadlock", {1});

  Recorded pair(2);
  for (Function function : {Function::Send, Function::Recv}) {
    for (int rank : {0, 1}) pair.issue(rank, transfer(function, 1 - rank), Returned);
  }
  pair.expect("deadlock", {0, 1});
  for (int rank : {0, 1}) pair[rank].calls[0].group = pair[rank].calls[1].group = 1;
  pair.expect("nccl-hang", {}, "a send of 8 float to rank 1 has its matching call, but it does not finish on rank 0");
}

TEST(Calls, APeerIsNamedAsARankOfItsCommunicator) {
  Recorded job(4);
  job.split("stage", {2, 3});
  job.issue(2, transfer(Function::Send, 1), Returned, "stage");
  job.expect("send-unmatched", {3}, "to rank 1 of communicator stage, but rank 3 has made no matching receive");
}

TEST(Calls, TheReplayIsSpeltForTheJobsHosts) {
  const auto commandOn = [](const std::vector<std::string>& hosts) {
    Recorded job(4);
    job.issueOnAll(kSum, Returned);
    for (int rank = 0; rank < 4; ++rank) job[rank].host = hosts[rank];
    const std::string line = job.expect("nccl-hang", {}).settle;
    return line.substr(0, line.find("    # "));
  };
  EXPECT_EQ(commandOn({"a", "a", "a", "a"}), "ncclprobe replay 'my dir'");
  EXPECT_EQ(commandOn({"b", "b", "b", "a"}), "mpirun -np 4 -H b:3,a:1 ncclprobe replay 'my dir'");
  EXPECT_EQ(commandOn({"a", "a", "", ""}), "mpirun -np 4 -H HOST1:GPUS,HOST2:GPUS ncclprobe replay 'my dir'");
}

TEST(Calls, AllInOneCallSuspectsTheTransport) {
  Recorded job(4);
  job.issueOnAll(kSum, Returned);
  job.expect("nccl-hang", {}, "none has finished");
  job[3].calls[0].state = Completed;
  job.issue(3, kSum, Returned);
  job.expect("nccl-hang", {}, "does not finish on ranks 0-2");
}

TEST(Calls, TheFirstDeathCountsUnlessItCameFromWaiting) {
  Recorded job(4);
  job.issueOnAll(kSum);
  job.issueOnAll(kSum, Returned, 2);
  job.end(2, 100, 100.1);
  job.expect("rank-crashed", {2}, "before collective 2");
  for (int rank : {0, 1, 3}) job.end(rank, 100, 100.2);
  job.expect("rank-crashed", {2});

  // A watchdog aborts a waiter, and the launcher ends the rest.
  for (int rank : {0, 1, 2}) job.end(rank, 100, 107);
  job.end(3, 100, 106, ExitStatus{.signal = SIGABRT});
  job.expect("rank-absent", {2});

  // A job that was running is interrupted.
  for (int rank = 0; rank < 4; ++rank) job.end(rank, 100, 100.1 + (rank == 2 ? 0 : 0.01), ExitStatus{.signal = SIGINT});
  job.expectNothing();

  Recorded inside(3);
  inside.issueOnAll(kSum, Returned);
  inside.end(1, 100, 100.1);
  inside.expect("rank-crashed", {1}, "during collective 1");
}

TEST(Calls, LatenessIsToldFromAWrongClock) {
  const auto run = [](double delay, double skew, const std::string& host) {
    Recorded job(4);
    job[3].host = host;
    for (int step = 100; step < 120; ++step) {
      for (int rank = 0; rank < 4; ++rank) {
        Call& call = job.issue(rank, kSum);
        call.time = step + (rank == 3 ? delay + skew : 0);
        call.finish_time = step + delay + 0.01 + (rank == 3 ? skew : 0);
      }
    }
    return job;
  };
  run(0.5, 0, "elm").expect("rank-late", {3}, "500 ms");
  run(0.5, -30, "oak").expect("rank-late", {3}, "500 ms");
  run(0, 30, "oak").expectNothing();
  run(0.03, 0, "elm").expectNothing();
}

TEST(Calls, PausesAndGapsAreNotesButSeeingNothingIsUntested) {
  Recorded job(2);
  job.issueOnAll(kSum);
  job[0].pauses = {{100, 70}};
  job[1].captured_calls = 3;
  EXPECT_EQ(job.findings().size(), 2U);
  EXPECT_EQ(diagnose({.calls = job.job}).status, Status::Healthy);
  EXPECT_EQ(diagnose({.calls = JobCalls{}}).status, Status::Untested);
}

}  // namespace
}  // namespace ncclprobe::diagnosis
