#include "repro/workers/stall.hpp"

#include <gtest/gtest.h>

#include <numeric>
#include <set>

#include "collectives/progress.hpp"
#include "repro/stages/p2p/p2p_stage.hpp"

namespace ncclprobe::repro {
namespace {

WorkerView workerAt(int rank, uint64_t operation, Phase phase, double heardAt = 100) {
  return {.rank = rank,
          .step = {.activity = Activity::Collective, .phase = phase, .operation = operation},
          .heard_at = Seconds(heardAt)};
}

TEST(Stall, TheShortDeadlineNeedsEveryRankToHaveEnqueued) {
  const WorkerView enqueued = workerAt(0, 3, Phase::Enqueued);
  const WorkerView connecting = workerAt(1, 3, Phase::Calling);
  const WorkerView ahead = workerAt(2, 4, Phase::Calling);
  EXPECT_EQ(stallLimit({&enqueued, &connecting}, {}), Deadlines{}.init);
  EXPECT_EQ(stallLimit({&enqueued, &ahead}, {}), Deadlines{}.stall);
}

TEST(Stall, AKnownHangIsSeenSoonerOnlyAtItsOwnStep) {
  WorkerView worker = workerAt(0, 3, Phase::Enqueued);
  const Deadlines deadlines{.known_hang = worker.step};
  EXPECT_EQ(stallLimit({&worker}, deadlines), deadlines.stall / 2);
  worker.step.bytes += 8;
  EXPECT_EQ(stallLimit({&worker}, deadlines), deadlines.stall);
}

TEST(Stall, ASilentSupervisorIsNoProofOfAHang) {
  const WorkerView heard = workerAt(0, 1, Phase::Enqueued, 20);
  const WorkerView silent = workerAt(1, 1, Phase::Enqueued, 1);
  EXPECT_FALSE(settled({&heard, &silent}, {}, Seconds(20)));
  EXPECT_TRUE(settled({&heard}, {}, Seconds(20)));
}

TEST(Stall, TellsTheAbsentRankFromThoseThatWait) {
  const WorkerView waiting = workerAt(0, 2, Phase::Enqueued);
  const WorkerView absent = workerAt(1, 1, Phase::Completed);
  const Incident incident = assess({&waiting, &absent}, Stage::Collective, {}, Seconds(100)).value();
  EXPECT_EQ(incident.outcome, Outcome::Hang);
  EXPECT_EQ(incident.ranksIn(Role::Absent), std::vector{1});
  EXPECT_EQ(incident.ranksIn(Role::Waiting), std::vector{0});
}

TEST(Stall, ALostPeerIsFalloutOfAnotherRanksError) {
  WorkerView lost = workerAt(0, 1, Phase::Enqueued);
  lost.reply = {.error = WorkError{ErrorKind::Nccl, 6}};
  WorkerView failed = workerAt(1, 1, Phase::Enqueued);
  failed.reply = {.error = WorkError{ErrorKind::Nccl, 2}};
  EXPECT_EQ(assess({&lost, &failed}, Stage::Collective, {}, Seconds(1)).value().groups.front().ranks, std::vector{1});
}

TEST(Stall, WhateverFollowsADeathIsFallout) {
  WorkerView failed = workerAt(0, 1, Phase::Enqueued);
  failed.reply = {.error = WorkError{ErrorKind::Cuda, 719}};
  WorkerView misled = workerAt(1, 1, Phase::Completed);
  misled.reply = {.mismatch = Mismatch{}};
  WorkerView dead = workerAt(2, 1, Phase::Enqueued);
  dead.death = "signal 9";
  const Incident incident = assess({&failed, &misled, &dead}, Stage::Collective, {}, Seconds(1)).value();
  EXPECT_EQ(incident.outcome, Outcome::Crash);
  EXPECT_EQ(incident.ranksIn(Role::LostPeer), (std::vector{0, 1}));
  EXPECT_FALSE(incident.mismatch);
}

TEST(Stall, AnErrorIsNotJudgedWhileAPeerMayBeDying) {
  WorkerView failed = workerAt(0, 1, Phase::Enqueued);
  failed.reply = {.error = WorkError{ErrorKind::Nccl, 2}};
  WorkerView peer = workerAt(1, 1, Phase::Enqueued, 1);
  EXPECT_TRUE(settled({&failed, &peer}, {}, Seconds(1)));
  peer.silence = Seconds(1);
  EXPECT_FALSE(settled({&failed, &peer}, {}, Seconds(1)));
  EXPECT_TRUE(settled({&failed, &peer}, {}, Seconds(6)));
}

TEST(Deadlines, TheFirstInitOutlastsASlowStartAndFitsTheBudget) {
  EXPECT_GE(deadlinesFor({}, 8).first_init, Seconds(2 * 55));
  for (const auto& [budget, ranks] : {std::pair(300.0, 4700), {300, 40960}, {120, 1150}}) {
    const Deadlines deadlines = deadlinesFor({.budget = budget}, ranks);
    WorkerView worker{.step = {.activity = Activity::Init, .phase = Phase::Calling}};
    EXPECT_EQ(stallLimit({&worker}, deadlines), Seconds(budget / 2));
    EXPECT_EQ(assess({&worker}, Stage::Init, deadlines, Seconds(budget)).value().wanted_seconds, 0);
    worker.step.activity = Activity::LoadDriver;
    EXPECT_LE(stallLimit({&worker}, deadlines), Seconds(budget / 2));
  }
}

TEST(Deadlines, OnlyAWaitThatTheBudgetCutIsTooShort) {
  const WorkerView worker{.step = {.activity = Activity::Init, .phase = Phase::Calling}};
  const auto wanted = [&](const Plan& plan) {
    return assess({&worker}, Stage::Init, deadlinesFor(plan, 8), Seconds(10)).value().wanted_seconds;
  };
  EXPECT_EQ(wanted({.budget = 20}), 120);
  EXPECT_EQ(wanted({.init_timeout = 10, .budget = 20}), 0);
}

TEST(Deadlines, AStallOverRdmaOutlastsTwoRetries) {
  const auto limit = [](const Environment& settings, const Plan& plan = {}, int version = 22707) {
    WorkerView local = workerAt(0, 1, Phase::Enqueued);
    WorkerView remote = workerAt(1, 1, Phase::Enqueued);
    remote.rdma = rdmaRetriesOf({.settings = settings, .identity = {.nccl_version = version}});
    return stallLimit({&local, &remote}, deadlinesFor(plan, 2)).count();
  };
  EXPECT_NEAR(limit({}), 10.7, 0.1);
  EXPECT_NEAR(limit({{"NCCL_IB_TIMEOUT", "22"}}), 42.9, 0.1);
  EXPECT_NEAR(limit({{"NCCL_IB_RETRY_CNT", "1"}}), 6.4, 0.1);
  EXPECT_EQ(limit({}, {}, 22105), 5);
  EXPECT_EQ(limit({{"NCCL_IB_TIMEOUT", "0"}}), 5);
  EXPECT_EQ(limit({{"NCCL_IB_TIMEOUT", "31"}}), 75);
  EXPECT_EQ(limit({}, {.stall_timeout_given = true}), 5);

  WorkerView worker = workerAt(0, 1, Phase::Enqueued);
  worker.rdma = rdmaRetriesOf({.settings = {{"NCCL_IB_TIMEOUT", "22"}}});
  EXPECT_EQ(assess({&worker}, Stage::Collective, deadlinesFor({}, 2), Seconds(50)).value().wanted_seconds, 0);
  EXPECT_GT(assess({&worker}, Stage::Collective, deadlinesFor({.budget = 40}, 2), Seconds(10)).value().wanted_seconds,
            40);
}

TEST(Stall, ALargeOperationGetsTimeAtTheMeasuredRate) {
  collectives::DurationEstimator estimator;
  const auto step = [&](Phase phase, uint64_t bytes, double time) {
    return estimator.withExpectation({.activity = Activity::Collective, .phase = phase, .bytes = bytes},
                                     Instant(Seconds(time)));
  };
  step(Phase::Enqueued, 64 << 20, 0);
  step(Phase::Completed, 64 << 20, 4);
  EXPECT_DOUBLE_EQ(step(Phase::Enqueued, 128 << 20, 4).expected_seconds, 8);
}

TEST(Pairing, EveryDirectedPairOnceAndNoRankTwiceInARound) {
  for (int size = 1; size <= 9; ++size) {
    std::vector<int> host(size);
    std::iota(host.begin(), host.end(), 10);
    std::multiset<Link> links;
    const auto rounds = pairingRounds({host, {0, 1}});
    for (const std::vector<Link>& round : rounds) {
      std::set<int> busy;
      for (const Link& link : round) busy.insert(link.begin(), link.end());
      EXPECT_EQ(busy.size(), 2 * round.size());
      links.insert(round.begin(), round.end());
    }
    EXPECT_EQ(links.size(), size * (size - 1) + 2U);
    EXPECT_EQ(std::set(links.begin(), links.end()).size(), links.size());
    EXPECT_LE(rounds.size(), 2U * size);
  }
}

}  // namespace
}  // namespace ncclprobe::repro
