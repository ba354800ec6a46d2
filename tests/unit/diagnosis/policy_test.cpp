#include <gtest/gtest.h>

#include <set>

#include "diagnosis/policy/policy.hpp"
#include "knowledge/causes.hpp"

namespace ncclprobe::diagnosis::policy_test {

using Names = std::vector<std::string>;

/// Ranks 0 and 1 are on ash.example.com, and ranks 2 and 3 on elm.
Report failedWith(Finding finding) {
  Report report{.verdict = {Status::Failed, {std::move(finding)}}};
  for (int rank = 0; rank < 4; ++rank)
    report.evidence.ranks.push_back({.rank = rank, .host = rank < 2 ? "ash.example.com" : "elm"});
  return report;
}

Finding proven(Scope scope, Names hosts, const char* id = "gpu-at-fault") {
  return {.id = id, .confidence = Confidence::Proven, .scope = scope, .hosts = std::move(hosts)};
}

TEST(NodesToExclude, NamesTheHostOfAHardwareFaultAsSlurmDoes) {
  Report report = failedWith(proven(Scope::Gpu, {"ash.example.com"}));
  EXPECT_EQ(nodesToExclude(report), Names{"ash"});

  report.evidence.plan.emplace();
  report.evidence.ranks[0].settings["SLURMD_NODENAME"] = "n0";
  report.evidence.ranks[1].settings["SLURMD_NODENAME"] = "n1";
  EXPECT_EQ(nodesToExclude(report), (Names{"n0", "n1"}));
  report.verdict.findings[0].ranks = {1};
  EXPECT_EQ(nodesToExclude(report), Names{"n1"});

  report.evidence.ranks[1].settings["SLURMD_NODENAME"] = "n[1-9]";
  EXPECT_THROW(nodesToExclude(report), Error);
}

TEST(NodesToExclude, SparesHostsThatWereNotShownToBeAtFault) {
  std::vector findings(6, proven(Scope::Host, {"elm"}));
  findings[0].confidence = Confidence::Suspect;
  findings[1].severity = Severity::Warning;
  findings[2].untested = true;
  findings[3].scope = Scope::Application;
  findings[4].hosts.emplace_back("ash.example.com");
  findings[5].confidence = Confidence::Likely;
  findings[5].explains = "some-symptom";
  for (const Finding& finding : findings)
    EXPECT_EQ(nodesToExclude(failedWith(finding)), Names{}) << &finding - findings.data();
}

TEST(NodesToExclude, TakesOnlyFabricFaultsThatLieInTheHost) {
  EXPECT_EQ(nodesToExclude(failedWith(proven(Scope::Fabric, {"elm"}))), Names{});
  EXPECT_EQ(nodesToExclude(failedWith(proven(Scope::Fabric, {"elm"}, "firewall"))), Names{"elm"});
}

TEST(Draining, NeedsAProvenErrorInThatHost) {
  Report report = failedWith(proven(Scope::Gpu, {"ash.example.com"}));
  EXPECT_EQ(findingToDrainFor(report, "ash"), report.verdict.findings.data());
  EXPECT_EQ(findingToDrainFor(report, "elm"), nullptr);
  report.verdict.findings[0].confidence = Confidence::Likely;
  EXPECT_EQ(findingToDrainFor(report, "ash"), nullptr);
  EXPECT_EQ(findingToDrainFor(failedWith(proven(Scope::Config, {"elm"})), "elm"), nullptr);
}

TEST(Draining, CountsALinkOnlyWithinTheHost) {
  Report report = failedWith(proven(Scope::Link, {"elm"}));
  report.verdict.findings[0].links = {{1, 2}};
  EXPECT_EQ(findingToDrainFor(report, "elm"), nullptr);
  report.verdict.findings[0].links = {{2, 3}};
  EXPECT_NE(findingToDrainFor(report, "elm"), nullptr);
}

/// A probe's report that blames rank 2 on elm, and holds no records yet.
Report probed(const char* id) {
  Report report = failedWith(proven(Scope::Gpu, {"elm"}, id));
  report.verdict.findings[0].ranks = {2};
  report.evidence.plan.emplace();
  return report;
}

Incident incidentOf(Outcome outcome, Activity activity, Phase phase, std::vector<int> ranks = {2}) {
  return {.outcome = outcome, .at = {activity, phase}, .groups = {{.ranks = std::move(ranks)}}};
}

Trial trialOf(const Incident& incident, std::vector<int> ranks) {
  return {.spec = {.ranks = std::move(ranks)}, .outcome = incident.outcome, .incident = incident};
}

bool drains(const Report& report) { return findingToDrainFor(report, "elm") != nullptr; }

TEST(Draining, IsOnlyForTheListedCauses) {
  std::set<std::string> draining;
  for (const knowledge::Cause& cause : knowledge::kCauses) {
    if (drains(failedWith(proven(Scope::Host, {"elm"}, std::string(cause.id).c_str())))) draining.emplace(cause.id);
  }
  EXPECT_EQ(draining, (std::set<std::string>{"gpu-hardware", "gpus-missing", "gpu-failed", "gpu-wedged", "p2p-broken",
                                             "gpu-at-fault", "link-at-fault", "host-at-fault", "nic-broken"}));
  EXPECT_FALSE(drains(failedWith(proven(Scope::Host, {"elm"}, "of-a-later-release"))));
}

TEST(Draining, WaitsForTheGraceTimeAfterBoot) {
  Report report = probed("gpu-hardware");
  report.evidence.hosts = {{.name = "elm", .uptime_seconds = 20}};
  EXPECT_FALSE(drains(report));
  EXPECT_NE(findingToDrainFor(report, "elm", Seconds(10)), nullptr);
  report.evidence.hosts[0].uptime_seconds = 3600;
  EXPECT_TRUE(drains(report));
}

TEST(Draining, TakesALoneGpuOnlyForWhatItsOwnWorkShowed) {
  for (Outcome outcome : {Outcome::Hang, Outcome::Error, Outcome::Crash}) {
    for (Activity activity : {Activity::Start, Activity::LoadDriver, Activity::LoadNccl, Activity::OpenDevice}) {
      for (Phase phase : {Phase::Calling, Phase::Enqueued}) {
        Report report = probed("gpu-failed");
        report.evidence.incidents = {incidentOf(outcome, activity, phase)};
        const bool kernelFailed =
            outcome == Outcome::Error && activity == Activity::OpenDevice && phase == Phase::Enqueued;
        EXPECT_EQ(drains(report), kernelFailed) << name(outcome) << name(activity) << name(phase);
      }
    }
  }
  Report report = probed("gpu-failed");
  report.evidence.incidents = {incidentOf(Outcome::Corrupt, Activity::OpenDevice, Phase::Completed)};
  EXPECT_TRUE(drains(report));
  report.evidence.incidents = {incidentOf(Outcome::Error, Activity::OpenDevice, Phase::Calling)};
  report.evidence.incidents[0].groups[0].message = "cudaSetDevice: uncorrectable ECC (cudaErrorECCUncorrectable)";
  EXPECT_TRUE(drains(report));
  report.evidence.incidents[0].groups[0].ranks = {0};
  EXPECT_FALSE(drains(report));
}

TEST(Draining, TakesATimeoutOnlyWithTheDriversWordOnThatGpu) {
  for (const char* id : {"gpu-failed", "gpu-wedged"}) {
    Report report = probed(id);
    report.evidence.incidents = {incidentOf(Outcome::Hang, Activity::OpenDevice, Phase::Calling)};
    report.verdict.findings.push_back({.id = "gpu-hardware", .ranks = {3}});
    EXPECT_FALSE(drains(report));
    report.verdict.findings[1].ranks = {2};
    EXPECT_TRUE(drains(report));
    report.verdict.findings[0].confidence = Confidence::Suspect;
    EXPECT_EQ(drains(report), std::string(id) == "gpu-failed");
    report.verdict.findings[1].confidence = Confidence::Suspect;
    EXPECT_FALSE(drains(report));
  }
}

TEST(Draining, TakesACulpritOnlyIfItFailedWithDataUnderWay) {
  const auto drainsFor = [](Outcome outcome, Activity activity, Phase phase) {
    Report report = probed("gpu-at-fault");
    report.evidence.trials = {
        trialOf(incidentOf(Outcome::Corrupt, Activity::Collective, Phase::Completed), {0, 1, 2, 3}),
        trialOf(incidentOf(outcome, activity, phase), {2, 3})};
    return drains(report);
  };
  EXPECT_TRUE(drainsFor(Outcome::Corrupt, Activity::Collective, Phase::Completed));
  EXPECT_TRUE(drainsFor(Outcome::Hang, Activity::Collective, Phase::Enqueued));
  EXPECT_FALSE(drainsFor(Outcome::Hang, Activity::Init, Phase::Calling));
  EXPECT_FALSE(drainsFor(Outcome::Error, Activity::Collective, Phase::Preparing));
  EXPECT_FALSE(drainsFor(Outcome::Crash, Activity::Collective, Phase::Enqueued));
}

/// Rank 2 has links to ranks 3 and 4, which are on elm too.
Report withLinks(Outcome toThree, Outcome toFour) {
  Report report = probed("p2p-broken");
  report.verdict.findings[0].links = {{2, 3}, {2, 4}};
  report.evidence.ranks.push_back({.rank = 4, .host = "elm"});
  report.evidence.links = {{{2, 3}, toThree}, {{2, 4}, toFour}, {{3, 4}, Outcome::Pass}, {{4, 3}, Outcome::Pass}};
  return report;
}

TEST(Draining, WithoutNcclSparesALinkThatNcclCouldAvoid) {
  Report report = withLinks(Outcome::Corrupt, Outcome::Pass);
  EXPECT_FALSE(drains(report));
  report.evidence.trials = {trialOf(incidentOf(Outcome::Hang, Activity::Init, Phase::Calling), {2, 3, 4})};
  EXPECT_FALSE(drains(report));
  report.evidence.plan.value().stages = {Stage::Preflight, Stage::P2p};
  EXPECT_TRUE(drains(report));
  EXPECT_TRUE(drains(withLinks(Outcome::Corrupt, Outcome::Corrupt)));
  EXPECT_FALSE(drains(withLinks(Outcome::Corrupt, Outcome::NotApplicable)));
}

TEST(Draining, TakesACopyThatHangsOrFailsOnlyIfNcclFailsToo) {
  for (Outcome outcome : {Outcome::Hang, Outcome::Error, Outcome::Crash}) {
    Report report = withLinks(outcome, outcome);
    EXPECT_FALSE(drains(report));
    report.evidence.trials = {trialOf(incidentOf(Outcome::Hang, Activity::Collective, Phase::Enqueued), {2, 3, 4})};
    EXPECT_EQ(drains(report), outcome != Outcome::Crash);
  }
}

TEST(Draining, TakesMissingGpusOnlyIfTheBusOrTheDriverLacksThem) {
  Report report = probed("gpus-missing");
  report.evidence.plan.value().expect_gpus = 2;
  report.evidence.hosts = {{.name = "elm", .nvidia_pci = {"a", "b"}, .gpus = {{}, {}}}};
  HostFacts& host = report.evidence.hosts[0];
  EXPECT_FALSE(drains(report));
  host.gpus.pop_back();
  EXPECT_TRUE(drains(report));
  report.evidence.ranks[2].identity.gpu_error = WorkError{.code = 802};
  EXPECT_FALSE(drains(report));
  host.nvidia_pci.pop_back();
  EXPECT_TRUE(drains(report));
  host = {.name = "elm"};
  EXPECT_FALSE(drains(report));
}

TEST(NodesToExclude, SparesTheHostOfAProcessThatDiedOrStartedSlowly) {
  EXPECT_EQ(nodesToExclude(probed("rank-crashed")), Names{});
  EXPECT_EQ(nodesToExclude(probed("rank-frozen")), Names{});
  EXPECT_EQ(nodesToExclude(probed("worker-failed")), Names{});
  EXPECT_EQ(nodesToExclude(withLinks(Outcome::Crash, Outcome::Pass)), Names{});
  Report report = probed("gpu-failed");
  report.evidence.incidents = {incidentOf(Outcome::Hang, Activity::LoadNccl, Phase::Calling)};
  EXPECT_EQ(nodesToExclude(report), Names{});
  report.evidence.incidents = {incidentOf(Outcome::Hang, Activity::OpenDevice, Phase::Calling)};
  EXPECT_EQ(nodesToExclude(report), Names{"elm"});
}

TEST(NodesToExclude, SparesTheOnlyHostIfAllItsGpusRefuseTheProbe) {
  Report report = probed("gpu-failed");
  report.evidence.ranks.erase(report.evidence.ranks.begin(), report.evidence.ranks.begin() + 2);
  report.evidence.incidents = {incidentOf(Outcome::Error, Activity::OpenDevice, Phase::Calling, {2, 3})};
  EXPECT_EQ(nodesToExclude(report), Names{"elm"});
  report.verdict.findings[0].ranks = {2, 3};
  EXPECT_EQ(nodesToExclude(report), Names{});
}

TEST(NodesToExclude, NeverNamesTheTwinOfAHostForIt) {
  EXPECT_EQ(nodesToExclude(failedWith(proven(Scope::Gpu, {"ash.example.com#2"}))), Names{});
}

TEST(NodesToExclude, TakesEveryHostWhoseDriverReportsAFault) {
  EXPECT_EQ(nodesToExclude(failedWith(proven(Scope::Gpu, {"ash.example.com", "elm"}, "gpu-hardware"))),
            (Names{"ash", "elm"}));
}

TEST(Draining, RefusesToGuessTheHost) {
  const Report report = failedWith(proven(Scope::Host, {"elm"}));
  EXPECT_THROW(findingToDrainFor(report, ""), Error);
  EXPECT_THROW(findingToDrainFor(report, "oak"), Error);
}

TEST(CombiningReports, KeepsTheWorstStatusAndEachFindingOnce) {
  const Finding warning{.id = "one", .severity = Severity::Warning};
  const Report untested{.complete = true, .verdict = {Status::Untested, {warning}}};
  const Report failed{.simulated = true, .verdict = {Status::Failed, {warning, {.id = "two"}}}};
  const Report combined = combineReports({untested, failed});
  EXPECT_EQ(combined.verdict.status, Status::Failed);
  ASSERT_EQ(combined.verdict.findings.size(), 2U);
  EXPECT_EQ(combined.verdict.findings[0].id, "two");
  EXPECT_TRUE(combined.simulated);
  EXPECT_FALSE(combined.complete);
}

}  // namespace ncclprobe::diagnosis::policy_test
