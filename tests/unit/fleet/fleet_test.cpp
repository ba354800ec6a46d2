#include <gtest/gtest.h>

#include "diagnosis/fleet/outliers.hpp"
#include "diagnosis/policy/policy.hpp"
#include "model/host_list.hpp"

namespace ncclprobe::diagnosis {
namespace {

TEST(SlurmHostList, JoinsRangesAndKeepsPadding) {
  EXPECT_EQ(slurmHostList({}), "");
  EXPECT_EQ(slurmHostList({"gpu07", "gpu07"}), "gpu07");
  EXPECT_EQ(slurmHostList({"gpu10", "login", "gpu08", "gpu09", "gpu12"}), "gpu[08-10,12],login");
  EXPECT_EQ(slurmHostList({"n9", "n10", "n11", "n010"}), "n[9-11,010]");
  EXPECT_EQ(slurmHostList({"n8", "n09"}), "n[8,09]");
  EXPECT_EQ(slurmHostList({"r1n1", "r1n2", "r2n1", "x12345678901234567890"}), "r1n[1-2],r2n1,x12345678901234567890");
}

TEST(UsualRate, IsNotMovedByHostsThatAreFarOff) {
  const UsualRate usual({100, 101, 99, 102, 98, 80, 3, 900});
  EXPECT_EQ(usual.median(), 100);
  EXPECT_EQ(usual.judge(80), Standing::Slow);
  EXPECT_EQ(usual.judge(92), Standing::Usual);
  EXPECT_EQ(usual.judge(900), Standing::Usual);
}

TEST(UsualRate, TakesNoSmallGapForAFaultEvenIfAllOthersAreEqual) {
  EXPECT_EQ(UsualRate({100, 100, 100, 95}).judge(95), Standing::Usual);
}

TEST(UsualRate, LeavesALowRateUnclearWhereAllScatterWidely) {
  const UsualRate usual({70, 80, 90, 100, 110, 120, 130});
  EXPECT_EQ(usual.judge(80), Standing::Unclear);
  EXPECT_EQ(usual.judge(40), Standing::Slow);
}

TEST(NodesToExclude, TakesASlowHostOnlyIfThatIsProven) {
  Report report{.verdict = {Status::Degraded}};
  report.evidence.ranks = {{0, "ash"}, {1, "elm"}, {2, "oak"}};
  const Finding slow{.id = "slower-than-peers",
                     .severity = Severity::Warning,
                     .confidence = Confidence::Proven,
                     .scope = Scope::Host,
                     .hosts = {"elm"}};
  report.verdict.findings = {slow};
  EXPECT_EQ(nodesToExclude(report), std::vector<std::string>{"elm"});
  EXPECT_EQ(findingToDrainFor(report, "elm"), nullptr);
  report.verdict.findings = {slow, slow};
  report.verdict.findings[0].confidence = Confidence::Likely;
  report.verdict.findings[1].scope = Scope::Link;
  EXPECT_TRUE(nodesToExclude(report).empty());
}

}  // namespace
}  // namespace ncclprobe::diagnosis
