#include "benchmarks/search/verdict_rules.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "diagnosis/diagnosis.hpp"

namespace ncclprobe {
namespace {

using benchmark::ModelCluster;
using benchmark::ModelFault;
using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

ModelFault badLink(int from, int to) { return {.effect = Outcome::Corrupt, .link = Link{from, to}}; }
ModelFault slowHost(int host) { return {.effect = Outcome::Slow, .hosts = {host}}; }

/// Gives "gpu-at-fault proven 1", "link-at-fault proven 1>2" or "slower-than-peers proven host1" for each finding that
/// is more than a note.
std::vector<std::string> claimsOf(const Verdict& verdict) {
  std::vector<std::string> claims;
  for (const Finding& finding : verdict.findings) {
    if (finding.severity == Severity::Info) continue;
    std::string& claim = claims.emplace_back(finding.id + " " + name(finding.confidence));
    for (int rank : finding.ranks) claim += " " + std::to_string(rank);
    for (const Link& link : finding.links) claim += " " + std::to_string(link[0]) + ">" + std::to_string(link[1]);
    for (const std::string& host : finding.hosts)
      claim += finding.ranks.empty() && finding.links.empty() ? " " + host : "";
  }
  return claims;
}

std::vector<std::string> idsOf(const Verdict& verdict) {
  std::vector<std::string> ids;
  ids.reserve(verdict.findings.size());
  for (const Finding& finding : verdict.findings) ids.push_back(finding.id);
  return ids;
}

Verdict verdictOn(int hosts, int width, const std::vector<ModelFault>& faults, bool rated = false) {
  ModelCluster cluster(hosts, width, faults, 1);
  cluster.rated = rated;
  return diagnosis::diagnose(cluster.probe());
}

TEST(VerdictRules, HoldForRandomMixedFaults) {
  int proven = 0;
  for (uint64_t seed = 0; seed < 400; ++seed) {
    const auto scenario = benchmark::mixedScenario(seed, 24);
    SCOPED_TRACE(describe(scenario));
    const benchmark::Audit result = benchmark::audit(scenario);
    EXPECT_THAT(result.wrong_claims, IsEmpty());
    EXPECT_NE(result.pass, benchmark::Pass::Silent);
    EXPECT_FALSE(result.false_alarm);
    EXPECT_FALSE(result.fault_lost);
    proven += result.proven_claims;
  }
  EXPECT_GT(proven, 200);  // Saying nothing would keep the rules too.
}

TEST(VerdictRules, BadLinksOfOneGpuAreNotABadGpu) {
  EXPECT_THAT(claimsOf(verdictOn(1, 6, {badLink(0, 1), badLink(1, 2)})),
              UnorderedElementsAre("link-at-fault proven 0>1", "link-at-fault proven 1>2"));
  EXPECT_THAT(claimsOf(verdictOn(1, 3, {badLink(0, 1), badLink(1, 2)})), ElementsAre("gpu-at-fault likely 1"));
  EXPECT_THAT(claimsOf(verdictOn(1, 3, {{.rank = 1}})), ElementsAre("gpu-at-fault proven 1"));
}

TEST(VerdictRules, AGoodGpuBetweenABadOneAndABadLinkIsNotBlamed) {
  const ModelFault gpu{.effect = Outcome::Corrupt, .rank = 0, .min_bytes = 512 << 10};
  EXPECT_THAT(claimsOf(verdictOn(1, 4, {gpu, badLink(1, 2)})),
              UnorderedElementsAre("gpu-at-fault proven 0", "link-at-fault proven 1>2"));
}

TEST(VerdictRules, WhatStillFailsWithoutTheCulpritIsASecondFindingWithItsOwnCure) {
  const Verdict verdict =
      verdictOn(1, 4, {{.rank = 1}, {.effect = Outcome::Corrupt, .proto = "LL128", .min_ranks = 3}});
  EXPECT_THAT(claimsOf(verdict), ElementsAre("gpu-at-fault proven 1", "data-corrupt likely"));
  EXPECT_THAT(verdict.findings.at(1).fix, testing::HasSubstr("NCCL_PROTO"));
  EXPECT_FALSE(verdict.workaround);
}

TEST(VerdictRules, ASearchThatIsCutShortSaysThatTheRestDidNotRun) {
  EXPECT_THAT(idsOf(diagnosis::diagnose(ModelCluster(8, 1, {{.hosts = {2}}}, 1).probe(4))), Contains("rest-untested"));
  EXPECT_THAT(idsOf(verdictOn(8, 1, {{.hosts = {2}}})), testing::Not(Contains("rest-untested")));
}

TEST(VerdictRules, ASlowHostIsFoundBehindAFailingOne) {
  EXPECT_THAT(claimsOf(verdictOn(6, 2, {{.hosts = {1}}, slowHost(4)})),
              ElementsAre("host-at-fault proven host1", "slower-than-peers proven host4"));
}

TEST(VerdictRules, AnyHalfOfTheHostsBeingSlowIsSeenWithoutARating) {
  for (int first = 0; first < 4; ++first) {
    for (int second = first + 1; second < 4; ++second) {
      std::set<std::string> named;
      for (const Finding& finding : verdictOn(4, 2, {slowHost(first), slowHost(second)}).findings) {
        if (finding.id == "slower-than-peers") named.insert(finding.hosts.begin(), finding.hosts.end());
      }
      EXPECT_THAT(named, ElementsAre(ModelCluster::hostName(first), ModelCluster::hostName(second)));
    }
  }
}

TEST(VerdictRules, AllHostsBeingSlowIsSeenByTheRatingOrElseDisclosed) {
  for (int hosts : {1, 2, 16}) {
    EXPECT_THAT(claimsOf(verdictOn(hosts, 8, {{.effect = Outcome::Slow}}, true)),
                ElementsAre("slower-than-rated likely"));
    const Verdict unrated = verdictOn(hosts, 8, {{.effect = Outcome::Slow}});
    EXPECT_EQ(unrated.status, Status::Healthy);
    EXPECT_THAT(idsOf(unrated), Contains("speed-not-judged"));
    EXPECT_THAT(idsOf(verdictOn(hosts, 8, {}, true)), testing::Not(Contains("speed-not-judged")));
  }
}

TEST(VerdictRules, SlowLinksWithinHostsAreSeenBehindASlowerNetwork) {
  EXPECT_THAT(claimsOf(verdictOn(5, 2, {{.effect = Outcome::Slow, .transport = "P2P"}}, true)),
              ElementsAre("slower-than-rated likely"));
}

TEST(VerdictRules, HostsAtTheEdgeOfAnNvlinkRackAreNotSlow) {
  const auto twoRacks = [](const std::vector<ModelFault>& faults) {
    ModelCluster cluster(36, 1, faults, 1);
    cluster.hosts_per_rack = 18;
    cluster.rated = true;
    return claimsOf(diagnosis::diagnose(cluster.probe()));
  };
  EXPECT_THAT(twoRacks({}), IsEmpty());
  EXPECT_THAT(twoRacks({slowHost(17)}), ElementsAre("slower-than-peers proven 17"));
}

TEST(VerdictRules, AKilledWorkerDoesNotHideALastingFault) {
  ModelCluster cluster(1, 4, {{.rank = 2, .min_bytes = 128 << 20}}, 1);
  cluster.kill_chance = 1;
  const Evidence known = cluster.afterFirstRun();
  ASSERT_EQ(known.trials.at(0).outcome, Outcome::Crash);
  cluster.kill_chance = 0;
  EXPECT_THAT(repro::search(known, cluster).culprits.at(0).ranks, ElementsAre(2));
}

}  // namespace
}  // namespace ncclprobe
