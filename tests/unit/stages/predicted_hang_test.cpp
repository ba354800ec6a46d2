#include <gtest/gtest.h>

#include "repro/workers/stall.hpp"

namespace ncclprobe::repro {
namespace {

/// Launch ranks 2 and 5 are in their first collective, and 2's raw writes to 5 were lost.
class PredictedHang : public testing::Test {
 protected:
  [[nodiscard]] Seconds limit() const { return stallLimit({&sender, &receiver}, deadlines); }

  Step first{.activity = Activity::Collective, .phase = Phase::Enqueued, .operation = 1};
  WorkerView sender{.rank = 2, .step = first, .p2p_peers = {1}};
  WorkerView receiver{.rank = 5, .step = first, .p2p_peers = {0}};
  Deadlines deadlines{.lost_links = {{2, 5}}, .predicted_stall = predictedStall(Seconds(0.1))};
};

TEST_F(PredictedHang, GetsASecondOrAsLongAsInitTookButNeverMoreThanUsual) {
  EXPECT_EQ(limit(), Seconds(1));
  deadlines.predicted_stall = predictedStall(Seconds(3));
  EXPECT_EQ(limit(), Seconds(3));
  deadlines.predicted_stall = predictedStall(Seconds(30));
  EXPECT_EQ(limit(), deadlines.stall);
}

TEST_F(PredictedHang, NeedsNcclToSendOverThatLink) {
  sender.p2p_peers = {-1, 7};
  EXPECT_EQ(limit(), deadlines.stall);
}

TEST_F(PredictedHang, IsRefutedByACollectiveThatEnded) {
  sender.step.operation = receiver.step.operation = 2;
  EXPECT_EQ(limit(), deadlines.stall);
}

TEST_F(PredictedHang, DoesNotApplyToAStarvedWorker) {
  receiver.silence = Seconds(0.5);
  EXPECT_EQ(limit(), deadlines.stall);
}

TEST_F(PredictedHang, LeavesTimeForLargeSizesAndForRdmaRetries) {
  sender.step.expected_seconds = receiver.step.expected_seconds = 2;
  EXPECT_EQ(limit(), Seconds(9));
  deadlines.longest_stall = Seconds(75);
  receiver.rdma = {4, 7};
  EXPECT_EQ(limit(), Seconds(18));
}

TEST_F(PredictedHang, ComesOnlyFromSmallWritesThatWereAlwaysLostAndNeverAgainstTheUsersTimeout) {
  const CopyResult lost{CopyMethod::KernelWrite, 4096, 0, Mismatch{.untouched = true}};
  const std::vector<LinkResult> links{
      {.link = {0, 1}, .wrong = {lost}},
      {.link = {0, 2}, .wrong = {lost}, .intermittent = true},
      {.link = {0, 3}, .wrong = {{CopyMethod::KernelWrite, 4096, 0, Mismatch{}}}},
      {.link = {0, 4}, .wrong = {{CopyMethod::Engine, 4096, 0, lost.mismatch}}},
      {.link = {0, 5}, .wrong = {{CopyMethod::KernelWrite, Plan{}.peer_bytes, 0, lost.mismatch}}}};
  EXPECT_EQ(linksThatPredictHang({}, links), (std::set<Link>{{0, 1}}));
  EXPECT_TRUE(linksThatPredictHang({.stall_timeout_given = true}, links).empty());
  EXPECT_TRUE(linksThatPredictHang({.allow_busy = true}, links).empty());
}

}  // namespace
}  // namespace ncclprobe::repro
