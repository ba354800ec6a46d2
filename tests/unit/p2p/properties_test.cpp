#include <gtest/gtest.h>

#include <random>

#include "tests/unit/p2p/model_gpus.hpp"

namespace ncclprobe::repro {
namespace {

constexpr int kScenarios = 2000;

/// One to three faults of mixed kinds, each on a link, a pair or a GPU, and up to three deaths.
struct Scenario {
  explicit Scenario(unsigned seed) : random(seed) {
    const int ranks = static_cast<int>(model.evidence.ranks.size());
    for (int left = 1 + below(3); left > 0; --left) {
      const Outcome kind = std::array{Outcome::Corrupt, Outcome::Hang, Outcome::Error, Outcome::Slow}.at(below(4));
      const int one = below(ranks);
      const int other = one / gpus * gpus + (one + 1 + below(gpus - 1)) % gpus;
      const int shape = below(6);
      strike(model, kind, [&](int from, int to) {
        if (shape < 3) return (from == one && to == other) || (shape == 2 && from == other && to == one);
        return (shape != 3 && from == one) || (shape != 4 && to == one);
      });
      story += fmt::format("{} of shape {} at {},{}; ", name(kind), shape, one, other);
      if (shape == 5) bad_gpus.insert(one);
    }
    for (int left = below(2) * (1 + below(3)); left > 0; --left)
      model.deaths.insert({below(5 * gpus), {below(ranks), below(3) == 0 ? Role::Frozen : Role::Crashed}});
  }

  int below(int count) { return static_cast<int>(random() % count); }

  std::mt19937 random;
  int gpus = std::array{2, 3, 4, 4, 5, 8}.at(below(6));
  int hosts = below(4) == 0 ? 2 : 1;
  ModelWorkers model{cluster(hosts, gpus, static_cast<Board>(below(3)))};
  std::string story = fmt::format("{} GPUs a host: ", gpus);
  std::set<int> bad_gpus;  ///< These fail in both directions.
};

/// A GPU may be named only if all that it sends, or all that it receives, is really bad.
bool reallyBad(const Scenario& scenario, int rank) {
  return std::ranges::any_of(std::array{0, 1}, [&](int end) {
    return std::ranges::count_if(scenario.model.faults,
                                 [&](const auto& fault) { return fault.first.at(end) == rank; }) == scenario.gpus - 1;
  });
}

void checkClaims(const Scenario& scenario, const Verdict& verdict) {
  const ModelWorkers& model = scenario.model;
  std::set<Link> named;
  for (const Finding& finding : verdict.findings) {
    SCOPED_TRACE(finding.title);
    named.insert(finding.links.begin(), finding.links.end());
    if (finding.id == "rank-crashed" || finding.id == "rank-frozen") {
      for (int rank : finding.ranks)
        EXPECT_TRUE(std::ranges::any_of(model.deaths, [&](const auto& death) { return death.second.first == rank; }));
    } else if (finding.id == "p2p-broken" || finding.id == "p2p-slow") {
      for (const Link& link : finding.links) {
        ASSERT_TRUE(model.faults.contains(link));
        EXPECT_EQ(model.faults.at(link) == Outcome::Slow, finding.id == "p2p-slow");
      }
      for (int rank : finding.ranks) EXPECT_TRUE(reallyBad(scenario, rank)) << "rank " << rank;
    } else {
      EXPECT_EQ(finding.severity, Severity::Info);
    }
  }
  for (const auto& [link, kind] : model.faults) EXPECT_TRUE(named.contains(link)) << link[0] << "->" << link[1];
}

TEST(PeerCopyProperties, NoClaimIsWrongAndEveryBadLinkIsNamedAsBadOrUntested) {
  int gpusToFind = 0;
  for (unsigned seed = 0; seed < kScenarios && !HasFailure(); ++seed) {
    Scenario scenario(seed);
    SCOPED_TRACE(fmt::format("seed {}, {}", seed, scenario.story));
    const Verdict verdict = scenario.model.run();
    checkClaims(scenario, verdict);
    if (!scenario.model.deaths.empty()) continue;

    // Without deaths, only the links of a GPU that always fails may go untested, unless few GPUs are left.
    for (const LinkResult& link : scenario.model.evidence.links) {
      const bool excused = reallyBad(scenario, link.link[0]) || reallyBad(scenario, link.link[1]) || scenario.gpus < 8;
      EXPECT_TRUE(!link.untested() || excused) << link.link[0] << "->" << link.link[1];
    }
    for (int rank : scenario.gpus == 8 ? scenario.bad_gpus : std::set<int>{}) {
      ++gpusToFind;
      EXPECT_TRUE(std::ranges::any_of(
          verdict.findings, [&](const Finding& finding) { return std::ranges::count(finding.ranks, rank) > 0; }))
          << "rank " << rank << " is not named";
    }
  }
  EXPECT_GT(gpusToFind, 20);
}

TEST(PeerCopyProperties, ADeathAtAnyMomentIsAboutThatProcessAloneAndCostsNoLink) {
  for (Role role : {Role::Crashed, Role::Frozen}) {
    for (int rank = 0; rank < 4; ++rank) {
      for (int batch = 0; batch <= 13; ++batch) {
        SCOPED_TRACE(fmt::format("rank {} {} before batch {}", rank, name(role), batch));
        ModelWorkers model(cluster(1, 4, Board::NvSwitch));
        model.deaths = {{batch, {rank, role}}};
        const Verdict verdict = model.run();
        ASSERT_EQ(verdict.findings.size(), 1);
        EXPECT_EQ(verdict.findings[0].id, role == Role::Crashed ? "rank-crashed" : "rank-frozen");
        EXPECT_EQ(verdict.findings[0].ranks, std::vector{rank});
        EXPECT_EQ(std::ranges::count(model.evidence.links, Outcome::Pass, &LinkResult::outcome), 12);
      }
    }
  }
}

TEST(PeerCopyProperties, ARunThatEndsAtAnyMomentStillListsEveryLink) {
  for (int batch = 0; batch <= 12; ++batch) {
    ModelWorkers model(cluster(1, 4, Board::NvSwitch));
    model.last_batch = batch;
    const Finding untested = findingAbout(model.run(), "p2p-unavailable");
    const int left = 12 - std::max(batch - 1, 0) / 2 * 2;
    EXPECT_TRUE(untested.title.starts_with(fmt::format("{} of 12 links could not be tested", left))) << untested.title;
  }
}

}  // namespace
}  // namespace ncclprobe::repro
