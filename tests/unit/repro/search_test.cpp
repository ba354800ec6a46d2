#include "repro/search/search.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "benchmarks/search/scenario.hpp"

namespace ncclprobe {
namespace {

using benchmark::ModelCluster;

TEST(Search, TheReproducerAndTheWorkaroundAreMinimal) {
  EXPECT_TRUE(rc::check([](uint32_t seed) {
    const auto scenario = benchmark::randomScenario(seed, 1, 64);
    RC_PRE(scenario.faults.size() == 1U);
    ModelCluster cluster(scenario.hosts, scenario.ranks_per_host, scenario.faults, seed);
    const Evidence known = cluster.afterFirstFailure();
    const SearchResult result = repro::search(known, cluster);

    const TrialSpec smallest = result.smallest.value().spec;
    RC_ASSERT(cluster.exposed(smallest));
    // Across more than four hosts, the search stops at whole hosts.
    for (size_t i = 0; i < smallest.ranks.size() && known.hostsOf(smallest.ranks).size() <= 4; ++i) {
      TrialSpec fewer = smallest;
      fewer.ranks.erase(fewer.ranks.begin() + static_cast<ptrdiff_t>(i));
      RC_ASSERT_FALSE(cluster.exposed(fewer));
    }
    RC_ASSERT(result.smallest->incident->at.bytes == std::max<uint64_t>(8, scenario.faults[0].min_bytes));
    if (!result.workaround) return;
    const TrialSpec cured{.change = result.workaround->change, .ranks = known.trials[0].spec.ranks};
    RC_ASSERT_FALSE(cluster.exposed(cured));
    for (const auto& [key, value] : cured.change.settings) {
      TrialSpec less = cured;
      less.change.settings.erase(key);
      RC_ASSERT(cluster.exposed(less));
    }
  }));
}

TEST(Search, NamesExactlyTheCulpritOfOneSteadyFault) {
  for (uint64_t seed = 0; seed < 150; ++seed) {
    const auto scenario = benchmark::randomScenario(seed, 1, 64);
    if (scenario.faults.size() > 1) continue;
    ModelCluster cluster(scenario.hosts, scenario.ranks_per_host, scenario.faults, seed);
    std::set<std::string> named;
    for (const Culprit& culprit : repro::search(cluster.afterFirstFailure(), cluster).culprits)
      named.insert(benchmark::nameOf(culprit));
    named.erase("");
    EXPECT_EQ(named, scenario.culprits) << "seed " << seed;
  }
}

TEST(Search, FourPartnersAndTheirControlsTakeFourRounds) {
  ModelCluster cluster(32, 1, {{.hosts = {9}}}, 1);
  int provenAt = 0;
  cluster.on_improved = [&](const SearchResult& result) {
    if (provenAt == 0 && !result.culprits.empty() && result.culprits[0].confidence == Confidence::Proven)
      provenAt = cluster.rounds();
  };
  const Culprit culprit = repro::search(cluster.afterFirstFailure(), cluster).culprits.at(0);
  EXPECT_EQ(provenAt, 2 + 4);
  EXPECT_EQ(culprit.partners, 4);
}

TEST(Search, EachRunOfAProvenCulpritHasAControlRunOfItsOwn) {
  for (const double chance : {1.0, 0.4}) {
    // Among few hosts, two partners have the same control.
    for (int hosts = 3; hosts < 9; ++hosts) {
      ModelCluster cluster(hosts, 1, {{.hosts = {2}, .chance = chance}}, hosts);
      for (const Culprit& culprit : repro::search(cluster.afterFirstFailure(), cluster).culprits) {
        if (culprit.confidence != Confidence::Proven) continue;
        EXPECT_GE(culprit.without.runs, culprit.with.runs) << hosts << " hosts";
        EXPECT_GE(culprit.with.failures, culprit.with.failures == culprit.with.runs ? 4 : 10) << hosts << " hosts";
      }
    }
  }
}

TEST(Search, TimesTheRestDuringTheProofAndEachGroupOnce) {
  ModelCluster cluster(32, 2, {{.hosts = {9}}}, 1);
  std::map<std::vector<int>, int> timed;
  size_t afterRest = 0;
  bool restRan = false;
  cluster.on_round = [&](std::vector<Trial>& trials) {
    for (const Trial& trial : trials) {
      restRan = restRan || trial.spec.ranks.size() == 62;
      if (trial.spec.workload.min_bytes < trial.spec.workload.max_bytes) continue;
      EXPECT_EQ(++timed[trial.spec.ranks], 1);
      afterRest += restRan ? 1 : 0;
    }
  };
  EXPECT_TRUE(repro::search(cluster.afterFirstFailure(), cluster).speeds_compared);
  EXPECT_EQ(timed.size(), 31U + 15U + 31U);  // These are the neighbours, the pairs two apart, and each host alone.
  EXPECT_LT(afterRest, timed.size() / 4);
}

TEST(Search, ASecondCulpritIsProvenBesideAHostThatHasLostAGpu) {
  ModelCluster cluster(7, 4, {{.rank = 3, .min_bytes = 8}, {.effect = Outcome::Error, .hosts = {1}, .min_bytes = 64}},
                       1);
  std::set<std::string> proven;
  for (const Culprit& culprit : repro::search(cluster.afterFirstFailure(), cluster).culprits) {
    if (culprit.confidence == Confidence::Proven) proven.insert(benchmark::nameOf(culprit));
  }
  EXPECT_EQ(proven, (std::set<std::string>{"gpu 3", "host host1"}));
}

TEST(Search, AFailureThatNeverComesBackProvesNothing) {
  const Evidence known = ModelCluster(1, 4, {{}}, 1).afterFirstFailure();
  ModelCluster healthy(1, 4, {}, 1);
  const SearchResult result = repro::search(known, healthy);
  EXPECT_FALSE(result.workaround);
  EXPECT_TRUE(result.culprits.empty());
  EXPECT_EQ(result.unchanged.failures, 1);
  EXPECT_GT(result.unchanged.runs, 10);
}

TEST(Search, StopsWhenAHangHasWedgedAGpu) {
  ModelCluster cluster(1, 4, {{}}, 1);
  const Evidence known = cluster.afterFirstFailure();
  cluster.on_round = [](std::vector<Trial>& trials) {
    trials.back().outcome = Outcome::Error;
    trials.back().incident = Incident{.at = {.activity = Activity::OpenDevice}};
  };
  const SearchResult result = repro::search(known, cluster);
  EXPECT_EQ(result.wedged_ranks, std::vector{3});
  EXPECT_EQ(cluster.rounds(), 1);
}

TEST(Search, KeepsP2pWhereTheRawCopiesShowThatItWorks) {
  ModelCluster cluster(1, 4, {{.transport = "P2P"}}, 1);
  Evidence known = cluster.afterFirstFailure();
  HostFacts host{.name = "host0"};
  for (RankFacts& rank : known.ranks) {
    const std::string side = std::to_string(rank.rank / 2);
    rank.identity.pci = "gpu" + std::to_string(rank.rank);
    host.pci.push_back(
        {.address = rank.identity.pci, .kind = PciKind::Gpu, .parent = "switch" + side, .numa = rank.rank / 2});
    for (int owner = 0; owner < 4; ++owner) {
      if (owner != rank.rank)
        known.links.push_back({{rank.rank, owner}, owner / 2 == rank.rank / 2 ? Outcome::Pass : Outcome::Corrupt});
    }
  }
  host.pci.insert(host.pci.end(), {{.address = "switch0"}, {.address = "switch1"}});
  known.hosts = {host};
  std::vector<Settings> tried;
  cluster.on_round = [&](std::vector<Trial>& trials) { tried.push_back(trials.front().spec.change.settings); };
  repro::search(known, cluster);
  EXPECT_EQ(tried.at(0), (Settings{{"NCCL_P2P_LEVEL", "PIX"}}));
  EXPECT_EQ(tried.at(1), (Settings{{"NCCL_P2P_DISABLE", "1"}}));
}

TEST(Search, AnotherLibraryThatPassesOverAnotherTransportIsNoCure) {
  for (const bool fallsBack : {true, false}) {
    ModelCluster cluster(1, 4, {{}}, 1);
    Evidence known = cluster.afterFirstFailure();
    known.plan = Plan{.nccl_libs = {"tested.so", "other.so"}};
    cluster.on_round = [&](std::vector<Trial>& trials) {
      Trial& trial = trials.front();
      if (trial.spec.change != Change{.nccl_lib = "other.so"}) return;
      trial = {.spec = trial.spec, .transports = {fallsBack ? "NET/Socket" : "P2P/IPC"}};
    };
    EXPECT_EQ(repro::search(known, cluster).workaround.has_value(), !fallsBack);
  }
}

/// Stands for a user's command, which can only be run whole.
class WholeCommand : public repro::Experiments {
 public:
  std::vector<Trial> run(const std::vector<TrialSpec>& specs) override {
    asked.insert(asked.end(), specs.begin(), specs.end());
    return cluster.run(specs);
  }
  [[nodiscard]] bool divisible() const override { return false; }

  ModelCluster cluster{3, 4, {{.transport = "P2P"}}, 1};
  std::vector<TrialSpec> asked;
};

TEST(Search, VariesOnlyTheSettingsOfWhatCannotBeDivided) {
  WholeCommand command;
  const Evidence known = command.cluster.afterFirstFailure();
  const SearchResult result = repro::search(known, command);
  EXPECT_EQ(result.workaround.value().change.settings, (Settings{{"NCCL_P2P_DISABLE", "1"}}));
  EXPECT_EQ(result.workaround.value().confidence, Confidence::Proven);
  for (const TrialSpec& spec : command.asked) {
    EXPECT_EQ(spec.ranks, known.trials[0].spec.ranks);
    EXPECT_EQ(spec.workload, known.trials[0].spec.workload);
  }
}

}  // namespace
}  // namespace ncclprobe
