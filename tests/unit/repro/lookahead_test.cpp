#include "repro/search/lookahead.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "benchmarks/search/model_cluster.hpp"

namespace ncclprobe {
namespace {

using testing::ElementsAre;

/// Six hosts with one rank each, of which the last hangs.
class LookaheadTest : public testing::Test {
 protected:
  static TrialSpec on(std::vector<int> ranks) { return {.ranks = std::move(ranks)}; }

  /// The round in which each of these ran.
  std::vector<int> roundsOf(const std::vector<TrialSpec>& specs) {
    std::vector<int> rounds;
    for (const Trial& trial : lookahead.run(specs)) rounds.push_back(trial.round);
    return rounds;
  }

  benchmark::ModelCluster cluster{6, 1, {{.rank = 5}}, 1};
  repro::Lookahead lookahead{[this](const std::vector<TrialSpec>& specs) { return cluster.run(specs); }};
};

TEST_F(LookaheadTest, RunsWhatIsExpectedOnIdleRanksAndHandsItOutOnce) {
  lookahead.expect({on({1, 2}), on({2, 3})});
  EXPECT_THAT(roundsOf({on({0, 1})}), ElementsAre(1));
  EXPECT_THAT(roundsOf({on({2, 3})}), ElementsAre(1));
  EXPECT_EQ(cluster.rounds(), 1);
  EXPECT_THAT(roundsOf({on({2, 3})}), ElementsAre(2));
  EXPECT_THAT(roundsOf({on({0})}), ElementsAre(3));
  EXPECT_THAT(roundsOf({on({3, 4}), on({1, 2})}), ElementsAre(4, 3));
}

TEST_F(LookaheadTest, RunsNothingMoreOftenThanExpected) {
  lookahead.expect({on({1}), on({2})});
  lookahead.run({on({1})});
  lookahead.expect({on({2})});
  cluster.on_round = [](std::vector<Trial>& trials) { EXPECT_EQ(trials.size(), 1U); };
  lookahead.run({on({0})});
}

TEST_F(LookaheadTest, AnotherSetUpOnTheSameRanksIsRunAfresh) {
  lookahead.expect({on({2, 3})});
  lookahead.run({on({0, 1})});
  EXPECT_THAT(roundsOf({{.change = {{{"NCCL_ALGO", "Ring"}}}, .ranks = {2, 3}}}), ElementsAre(2));
  EXPECT_THAT(roundsOf({{.ranks = {2, 3}, .workload = {.max_bytes = 8}}}), ElementsAre(3));
}

TEST_F(LookaheadTest, KeepsAFailureAndThenStopsRunningAhead) {
  lookahead.expect({on({4, 5}), on({3, 5})});
  lookahead.run({on({0})});
  lookahead.run({on({0})});
  EXPECT_EQ(lookahead.run({on({4, 5})}).at(0).outcome, Outcome::Hang);
  EXPECT_THAT(roundsOf({on({3, 5})}), ElementsAre(3));
}

}  // namespace
}  // namespace ncclprobe
