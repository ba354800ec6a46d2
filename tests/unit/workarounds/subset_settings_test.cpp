#include "repro/stages/subset_settings.hpp"

#include <gtest/gtest.h>

#include "tests/unit/workarounds/jobs.hpp"

namespace ncclprobe::test {
namespace {

using repro::subsetSettings;

TEST(SubsetSettings, OnlyWholeHostsKeepTheGraphFile) {
  Evidence job = failedJob(3, 2);
  for (RankFacts& rank : job.ranks) rank.identity.process.file_settings["NCCL_GRAPH_FILE"] = "/opt/graph.xml";
  const Settings empty{{"NCCL_GRAPH_FILE", "/dev/null"}};
  EXPECT_EQ(subsetSettings(job, {0, 1, 2, 3, 4, 5}), Settings{});
  EXPECT_EQ(subsetSettings(job, {0, 1, 4, 5}), Settings{});
  EXPECT_EQ(subsetSettings(job, {0, 2}), empty);
  EXPECT_EQ(subsetSettings(job, {0, 1}), empty);
  EXPECT_EQ(subsetSettings(failedJob(3, 2), {0, 1}), Settings{});
}

TEST(SubsetSettings, GroupsDoNotShareARootAddress) {
  Evidence job = withSettings(failedJob(2, 4), {{"NCCL_COMM_ID", "10.1.0.1:4000"}});
  EXPECT_EQ(subsetSettings(job, {0, 1}), (Settings{{"NCCL_COMM_ID", std::nullopt}}));

  for (RankFacts& rank : job.ranks) std::swap(rank.settings, rank.identity.process.file_settings);
  job.network.interfaces["host1"] = {{"docker0", "172.17.0.1"}, {"eth0", "10.0.0.2"}, {"eth1", "10.1.0.2"}};
  EXPECT_EQ(subsetSettings(job, {0, 1}).at("NCCL_COMM_ID"), "10.1.0.1:4000");
  EXPECT_EQ(subsetSettings(job, {2, 3}).at("NCCL_COMM_ID"), "10.1.0.1:4002");
  EXPECT_EQ(subsetSettings(job, {5, 6}).at("NCCL_COMM_ID"), "10.1.0.2:4001");
}

TEST(SubsetSettings, APairCanFallBackToTheRing) {
  EXPECT_EQ(subsetSettings(withSettings(failedJob(1, 8), {{"NCCL_ALGO", "NVLS"}}), {0, 1}),
            (Settings{{"NCCL_ALGO", "NVLS,Ring"}}));
  EXPECT_EQ(subsetSettings(withSettings(failedJob(1, 8), {{"NCCL_ALGO", "Tree"}}), {0, 1}), Settings{});
}

}  // namespace
}  // namespace ncclprobe::test
