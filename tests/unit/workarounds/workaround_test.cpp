#include "repro/search/workaround.hpp"

#include <gtest/gtest.h>

#include <random>

#include "base/text.hpp"
#include "diagnosis/diagnosis.hpp"
#include "diagnosis/workaround_limits.hpp"
#include "repro/search/luck.hpp"
#include "tests/unit/workarounds/jobs.hpp"

namespace ncclprobe::test {
namespace {

/// Decides how a trial ends, from the settings that its last rank sees.
using Faults = std::function<Outcome(const RankFacts& rank, const TrialSpec& spec)>;

bool has(const RankFacts& rank, const std::string& key) { return rank.setting(key).has_value(); }

/// Runs the search for a workaround, and returns the job with all its trials and the result.
Evidence searched(Evidence job, const Faults& faults, const std::optional<Trial>& later = std::nullopt) {
  const Evidence known = job;
  const bool hpcx = known.trials[0].networks[0].starts_with("IBext");
  const repro::RunTrials run = [&](const std::vector<TrialSpec>& specs) {
    const RankFacts rank = changed(known.ranks.back(), specs[0].change);
    const Outcome outcome = faults(rank, specs[0]);
    Trial trial = outcome == Outcome::Pass ? Trial{.spec = specs[0]} : failedTrial(specs[0], outcome);
    const bool sockets = rank.setting("NCCL_NET") == "Socket" ||
                         (has(rank, "NCCL_IB_DISABLE") && (!hpcx || has(rank, "NCCL_IBEXT_DISABLE")));
    trial.networks = {sockets ? "Socket" : known.trials[0].networks[0]};
    trial.transports = {"NET/" + trial.networks[0], has(rank, "NCCL_P2P_DISABLE") ? "SHM/direct" : "P2P/CUMEM"};
    if (outcome == Outcome::Pass) trial.busbw = sockets ? 10 : 40;
    return std::vector{job.trials.emplace_back(trial)};
  };
  SearchResult result{.unchanged = {1, 1}, .finished = true};
  repro::WorkaroundSearch search(known, run, known.trials[0], result, [] {});
  search.tryCorroborated(false);
  if (later) search.learnFrom(*later);
  search.tryTheRest();
  job.search = result;
  return job;
}

Workaround adviceOf(const Evidence& job) {
  Workaround workaround = job.search.value().workaround.value();
  diagnosis::addLimits(job, workaround);
  return workaround;
}

Outcome hangsUnless(bool cured) { return cured ? Outcome::Pass : Outcome::Hang; }

Faults badCard(const std::string& card) {
  return [card](const RankFacts& rank, const TrialSpec&) {
    return hangsUnless(has(rank, "NCCL_IB_DISABLE") || has(rank, "NCCL_NET") ||
                       !passesFilter(card, rank.setting("NCCL_IB_HCA").value_or("")));
  };
}

TEST(Workaround, OneBadCardCostsOnlyThatCard) {
  for (const int cards : {2, 5, 8, 32}) {
    const std::string bad = "mlx5_" + std::to_string(cards - 1);
    // NCCL's warning may name no card, a sound one at the other end, or the bad one.
    for (const std::string& named : {std::string("-"), std::string("mlx5_0"), bad}) {
      Evidence job = failedJob(2, 2, cards);
      job.trials[0].warnings = {{.signs = {"in-ib"}, .devices = {named}}};
      job = searched(job, badCard(bad));
      EXPECT_EQ(adviceOf(job).change.settings, (Settings{{"NCCL_IB_HCA", "^=" + bad}}));
      EXPECT_EQ(job.trials[1].outcome == Outcome::Pass, named == bad);
    }
    EXPECT_EQ(adviceOf(searched(failedJob(2, 2, cards), badCard(bad))).switches, std::vector<std::string>{"hca"});
  }
}

TEST(Workaround, ACardThatALaterErrorNamesIsLeftOutFirst) {
  const Evidence job = searched(failedJob(2, 2, 8), badCard("mlx5_6"), Trial{.warnings = {{.devices = {"mlx5_6"}}}});
  EXPECT_EQ(job.trials[1].spec.change.settings, (Settings{{"NCCL_IB_HCA", "^=mlx5_6"}}));
}

TEST(Workaround, TheHpcxPluginIsSwitchedOffToo) {
  for (const Environment& own : {Environment{}, Environment{{"NCCL_IB_DISABLE", "1"}}}) {
    Evidence job = withSettings(failedJob(2, 2), own);
    job.trials[0].networks = {"IBext_v8"};
    job = searched(job, [](const RankFacts& rank, const TrialSpec&) {
      return hangsUnless(has(rank, "NCCL_NET") || (has(rank, "NCCL_IB_DISABLE") && has(rank, "NCCL_IBEXT_DISABLE")));
    });
    EXPECT_EQ(adviceOf(job).change.settings, (Settings{{"NCCL_IB_DISABLE", "1"}, {"NCCL_IBEXT_DISABLE", "1"}}));
    EXPECT_EQ(adviceOf(job).cost, "cost unknown, but sockets are far slower");
  }
}

TEST(Workaround, ASwitchThatTheLogShowsWasIgnoredCuresNothing) {
  const auto faults = [](const RankFacts& rank, const TrialSpec&) {
    return hangsUnless(has(rank, "NCCL_CUMEM_ENABLE"));
  };
  EXPECT_FALSE(searched(failedJob(2, 2), faults).search->workaround);
}

TEST(Workaround, ANetworkThatIsMissingIsNoLongerAskedFor) {
  Evidence job = withSettings(failedJob(2, 2, 0, Outcome::Error), {{"NCCL_NET", "IB"}});
  const auto faults = [](const RankFacts& rank, const TrialSpec&) {
    return rank.setting("NCCL_NET") == "IB" ? Outcome::Error : Outcome::Pass;
  };
  EXPECT_FALSE(searched(job, faults).search->workaround);  // The network is there, so the user's choice stands.
  job.trials[0].warnings = {{.signs = {"network-missing"}}};
  const Workaround advice = adviceOf(searched(job, faults));
  EXPECT_EQ(advice.change.settings, (Settings{{"NCCL_NET", std::nullopt}}));
  EXPECT_TRUE(contains(advice.caveats.at(0), "your own NCCL_NET"));
  for (RankFacts& rank : job.ranks) std::swap(rank.settings, rank.identity.process.file_settings);
  EXPECT_EQ(adviceOf(searched(job, faults)).change.settings, (Settings{{"NCCL_NET", "Socket"}}));
}

/// A link that corrupts data, and that only the ring uses.
Faults badRingLink(bool onlyOverIb) {
  return [onlyOverIb](const RankFacts& rank, const TrialSpec& spec) {
    const bool onTree =
        rank.setting("NCCL_ALGO") == "allreduce:tree" && spec.workload.collectives == Workload{}.collectives;
    return onTree || (onlyOverIb && has(rank, "NCCL_IB_DISABLE")) ? Outcome::Pass : Outcome::Corrupt;
  };
}

TEST(Workaround, ACureOfEveryCollectiveBeatsACheaperCureOfOne) {
  const Workaround advice = adviceOf(searched(failedJob(2, 2, 0, Outcome::Corrupt), badRingLink(true)));
  EXPECT_EQ(advice.change.settings, (Settings{{"NCCL_IB_DISABLE", "1"}}));
  EXPECT_EQ(advice.confidence, Confidence::Proven);
  EXPECT_TRUE(advice.caveats.empty());
}

TEST(Workaround, ACureOfOneCollectiveSaysWhatStillGivesWrongData) {
  Evidence job = searched(failedJob(2, 2, 0, Outcome::Corrupt), badRingLink(false));
  job.search->culprits = {{.kind = CulpritKind::GpuPair, .links = {{1, 2}}}};
  const Workaround advice = adviceOf(job);
  EXPECT_EQ(advice.change.settings, (Settings{{"NCCL_ALGO", "allreduce:tree"}}));
  EXPECT_EQ(advice.confidence, Confidence::Likely);
  EXPECT_TRUE(contains(advice.caveats.at(0), "allgather gives wrong data"));
  EXPECT_TRUE(contains(advice.caveats.at(1), "the link between ranks 1 and 2"));
}

TEST(Workaround, WrongDataIsNotCalledCuredForCollectivesThatNeverRan) {
  Evidence job = searched(failedJob(2, 2, 0, Outcome::Corrupt), badRingLink(true));
  std::erase_if(job.trials, [](const Trial& trial) { return trial.spec.workload != Workload{}; });
  EXPECT_TRUE(contains(adviceOf(job).caveats.at(0), "may still give wrong data"));
}

TEST(Workaround, TheCostIsMeasuredWhereARunWithoutItFinished) {
  int runs = 0;
  const Evidence job = searched(failedJob(2, 2), [&](const RankFacts& rank, const TrialSpec& spec) {
    return hangsUnless(has(rank, "NCCL_IB_DISABLE") || (spec.change.empty() && ++runs == 2));
  });
  EXPECT_EQ(adviceOf(job).cost, "75% slower than with your own settings");
}

TEST(Workaround, TwoFaultsThatEachNeedASettingGetBoth) {
  const Evidence job = searched(failedJob(2, 2), [](const RankFacts& rank, const TrialSpec&) {
    return hangsUnless(has(rank, "NCCL_IB_DISABLE") && has(rank, "NCCL_P2P_DISABLE"));
  });
  EXPECT_EQ(adviceOf(job).change.settings, (Settings{{"NCCL_IB_DISABLE", "1"}, {"NCCL_P2P_DISABLE", "1"}}));
}

/// Counts the proven workarounds in 100 searches, in each of which a fault that nothing cures strikes every other run.
int provenDespiteARareFault(const Evidence& job, const Faults& steady) {
  int proven = 0;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    std::mt19937_64 random(seed);
    const auto faults = [&](const RankFacts& rank, const TrialSpec& spec) {
      return random() % 2 == 0 ? Outcome::Hang : steady(rank, spec);
    };
    const auto workaround = searched(job, faults).search->workaround;
    proven += workaround && workaround->confidence == Confidence::Proven ? 1 : 0;
  }
  return proven;
}

TEST(Workaround, ARareFaultBehindACuredOneLeavesNothingProven) {
  Evidence job = failedJob(2, 2);
  job.trials[0].warnings = {{.signs = {"in-ib"}}};
  EXPECT_EQ(provenDespiteARareFault(job, badCard("mlx5_0")), 0);
}

TEST(Workaround, ProofWaitsForMorePassesUnlessTheFaultWasSeen) {
  const auto passesAtProof = [](const Evidence& job) {
    const repro::RunTrials run = [](const std::vector<TrialSpec>& specs) {
      const bool cured = specs[0].change.settings.contains("NCCL_P2P_DISABLE");
      return std::vector{cured ? Trial{.spec = specs[0], .transports = {"SHM/direct"}} : failedTrial(specs[0])};
    };
    SearchResult result{.unchanged = {1, 1}};
    std::vector<int> passes;
    repro::WorkaroundSearch search(job, run, job.trials[0], result, [&] {
      if (result.workaround && result.workaround->confidence == Confidence::Proven)
        passes.push_back(result.workaround->passes);
    });
    search.tryTheRest();
    return passes.at(0);
  };
  Evidence job = failedJob(1, 2);
  EXPECT_EQ(passesAtProof(job), 12);
  job.links = {{{0, 1}, Outcome::Corrupt}};
  EXPECT_EQ(passesAtProof(job), 2);
}

TEST(Workaround, ASwitchIsNotKeptForOneUnluckyRunWithoutIt) {
  int runs = 0;
  const Evidence job = searched(failedJob(2, 2), [&](const RankFacts& rank, const TrialSpec&) {
    if (!has(rank, "NCCL_P2P_DISABLE")) return Outcome::Hang;
    return ++runs == 1 ? Outcome::Corrupt : Outcome::Pass;
  });
  EXPECT_EQ(adviceOf(job).change.settings, (Settings{{"NCCL_P2P_DISABLE", "1"}}));
  EXPECT_EQ(adviceOf(job).passes, 40);
}

TEST(Workaround, AHarmlessDifferenceIsNotBlamedForARareFault) {
  Evidence job = failedJob(2, 2);
  job.ranks[1].settings = {{"NCCL_IB_TIMEOUT", "22"}};
  EXPECT_EQ(provenDespiteARareFault(job, [](const RankFacts&, const TrialSpec&) { return Outcome::Pass; }), 0);
}

TEST(Workaround, HardwareIsJudgedWithOneVersionAndEqualSettings) {
  Evidence job = failedJob(2, 2);
  job.ranks[1].settings = {{"NCCL_BUFFSIZE", "1024"}};
  job.ranks[2].identity = {.nccl_version = 22105};
  job.ranks[2].identity.nccl_path = "/old/libnccl.so.2";
  const repro::RunTrials run = [](const std::vector<TrialSpec>& specs) { return std::vector{failedTrial(specs[0])}; };
  SearchResult result{.unchanged = {1, 1}};
  repro::WorkaroundSearch search(job, run, job.trials[0], result, [] {});
  search.tryCorroborated(true);
  const Change& change = search.failureWithEqualSettings().spec.change;
  EXPECT_EQ(change.settings, (Settings{{"NCCL_BUFFSIZE", std::nullopt}}));
  EXPECT_TRUE(change.nccl_lib);
}

TEST(Workaround, ACheapCureIsFoundAmongSettingsThatRanTogether) {
  for (const auto& [key, value] :
       Environment{{"NCCL_PROTO", "^LL128"}, {"NCCL_ALGO", "Ring"}, {"NCCL_PXN_DISABLE", "1"}}) {
    const Evidence job = searched(failedJob(2, 2), [&, key = key](const RankFacts& rank, const TrialSpec&) {
      return hangsUnless(has(rank, key));
    });
    EXPECT_EQ(adviceOf(job).change.settings, (Settings{{key, value}}));
    EXPECT_GT(job.trials[1].spec.change.settings.size(), 2U);
  }
}

TEST(Workaround, TwoTuningsThatCureOnlyTogetherAreFound) {
  const Evidence job = searched(failedJob(2, 2), [](const RankFacts& rank, const TrialSpec&) {
    return hangsUnless(has(rank, "NCCL_PXN_DISABLE") && rank.setting("NCCL_PROTO") == "Simple");
  });
  EXPECT_EQ(adviceOf(job).change.settings, (Settings{{"NCCL_PROTO", "Simple"}, {"NCCL_PXN_DISABLE", "1"}}));
}

TEST(Workaround, TheTreeNeverRunsWithLl) {
  const Evidence job = searched(failedJob(2, 2), [](const RankFacts&, const TrialSpec&) { return Outcome::Hang; });
  for (const Trial& trial : job.trials) {
    const RankFacts rank = changed(job.ranks[0], trial.spec.change);
    EXPECT_FALSE(rank.setting("NCCL_PROTO") == "LL" && rank.setting("NCCL_ALGO") == "allreduce:tree");
  }
}

/// Counts the searches, of 400, that show or prove a cure for a fault which strikes at this rate whatever is set.
std::pair<int, int> shownAndProvenByLuck(const Evidence& job, double rate, int passesBefore) {
  std::pair<int, int> counts;
  for (uint64_t seed = 0; seed < 400; ++seed) {
    std::mt19937_64 random(seed);
    const repro::RunTrials run = [&](const std::vector<TrialSpec>& specs) {
      Trial trial = std::bernoulli_distribution(rate)(random) ? failedTrial(specs[0]) : Trial{.spec = specs[0]};
      trial.transports = {specs[0].change.settings.contains("NCCL_P2P_DISABLE") ? "SHM/direct" : "P2P/CUMEM"};
      return std::vector{trial};
    };
    SearchResult result{.unchanged = {passesBefore + 1, 1}};
    bool shown = false;
    repro::WorkaroundSearch search(
        job, run, job.trials[0], result, [&] { shown = shown || result.workaround; }, !job.command);
    search.tryCorroborated(false);
    search.tryTheRest();
    counts.first += shown ? 1 : 0;
    counts.second += result.workaround && result.workaround->confidence == Confidence::Proven ? 1 : 0;
  }
  return counts;
}

TEST(Workaround, UnderARareFaultLuckIsNotEvenTheBestSoFar) {
  EXPECT_LE(shownAndProvenByLuck(failedJob(1, 4), 0.15, 6).first, 4);
}

TEST(Workaround, TheFewRunsOfACommandSeldomProveLuck) {
  Evidence job = failedJob(1, 4);
  job.trials[0].transports = {"P2P/CUMEM"};
  job.command = {.stalled_in = "in-p2p"};
  for (const double rate : {0.25, 0.5, 0.75}) EXPECT_LE(shownAndProvenByLuck(job, rate, 0).second, 8) << rate;
  job.trials[0].warnings = {{.signs = {"in-p2p"}}};
  EXPECT_LE(shownAndProvenByLuck(job, 0.25, 0).second, 8);
}

TEST(Workaround, TheRunsToSeeARareFaultFollowItsRate) {
  EXPECT_EQ(repro::runsToSee({3, 3}, 0.99), 1);
  // After one failure in two runs, n more all pass with odds of 6 / ((n + 2)(n + 3)).
  EXPECT_EQ(repro::runsToSee({2, 1}, 0.98), 15);
  EXPECT_EQ(repro::runsToSee({10000, 1000}, 0.95), 29);
}

Finding findingOf(const Evidence& job, const std::string& id) {
  const std::vector<Finding> findings = diagnosis::diagnose(job).findings;
  return findings.at(std::ranges::find(findings, id, &Finding::id) - findings.begin());
}

TEST(Workaround, ATransportIsProvenBrokenOnlyIfAFailureWasSeenToUseIt) {
  Evidence job = searched(failedJob(2, 2), [](const RankFacts& rank, const TrialSpec&) {
    return hangsUnless(has(rank, "NCCL_P2P_DISABLE"));
  });
  EXPECT_EQ(findingOf(job, "p2p-transport-broken").confidence, Confidence::Proven);
  for (Trial& trial : job.trials) trial.transports.clear();
  EXPECT_EQ(findingOf(job, "p2p-transport-broken").confidence, Confidence::Likely);
}

TEST(Workaround, NoSwitchSendsAnyoneToTheHardware) {
  for (const knowledge::Setting& setting : knowledge::settings()) {
    for (const knowledge::Switch& row : setting.switches) {
      const std::string fix = row.means ? lowerCase((*row.means)->fix) : "";
      for (const char* word : {"bios", "acs", "iommu", "reseat", "replace", "reset", "reboot"})
        EXPECT_FALSE(contains(fix, word)) << row.name << ": " << fix;
    }
  }
}

TEST(Workaround, TheVerdictSaysWhenTheUsersSettingsLeftNothingToTry) {
  const Evidence job = searched(
      withSettings(failedJob(2, 2), {{"NCCL_PROTO", "Simple"}}),
      [](const RankFacts& rank, const TrialSpec&) { return hangsUnless(rank.setting("NCCL_PROTO") != "Simple"); });
  EXPECT_FALSE(job.search->workaround);
  EXPECT_TRUE(contains(findingOf(job, "setting-limits-search").title, "NCCL_PROTO"));
}

}  // namespace
}  // namespace ncclprobe::test
