// NCCL's speed, against the user's floor and against what the hardware is rated for.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/host/tested_host.hpp"
#include "diagnosis/failure.hpp"
#include "knowledge/settings.hpp"
#include "model/topology.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace {

constexpr double kShareOfRatingAllowed = 0.1;
constexpr uint64_t kFillsTheLinks = 64 << 20;
constexpr size_t kMostHostsRated = 4;  // Across more hosts, latency limits the rate at the usual sizes.
constexpr double kPcieSharing = 4;     // GPUs share uplinks, and data that goes through host memory crosses PCIe twice.

/// Says what a trial's bus bandwidth could be at best, from the links that NCCL's log shows in use.
class Ratings {
 public:
  explicit Ratings(const Evidence& evidence) : evidence_(evidence), topology_(evidence) {
    for (const TestedHost& tested : testedHosts(evidence)) {
      std::vector<double>& rates = portRates_[tested.name()];
      for (const IbPort* port : activePorts(tested)) rates.push_back(port->gbits / 8);
      std::ranges::sort(rates, std::greater());
    }
  }

  /// Gives GB/s, or 0 if some link has no rating or the trial cannot show the links' speed.
  [[nodiscard]] double of(const Trial& trial) const {
    const std::vector<std::vector<int>> hosts = splitByHost(evidence_, trial.spec.ranks);
    const Workload& workload = trial.spec.workload;
    if (!trial.busbw || trial.incident || !trial.spec.change.empty() || trial.spec.ranks.size() < 2 ||
        hosts.size() > kMostHostsRated || workload.sizes().back() < kFillsTheLinks || trial.uses("NET/Socket") ||
        !isRing(workload.collectives.front()) || std::ranges::any_of(trial.spec.ranks, isThrottled()))
      return 0;
    std::vector<double> limits;
    for (const std::vector<int>& own : hosts) {
      for (size_t i = 1; i < own.size(); ++i) limits.push_back(withinHost(trial, own[i - 1], own[i]));
      if (hosts.size() > 1) limits.push_back(trial.uses("NET/") ? toNetwork(own) : overNvlink(own.front()));
    }
    return std::ranges::min(limits);
  }

 private:
  static bool isRing(Collective collective) {
    return collective == Collective::AllReduce || collective == Collective::AllGather ||
           collective == Collective::ReduceScatter;
  }

  /// With these settings the user has asked NCCL for less than the links can do.
  [[nodiscard]] std::function<bool(int)> isThrottled() const {
    return [this](int rank) {
      const RankFacts& facts = *findRank(evidence_.ranks, rank);
      return facts.setting("NCCL_MAX_NCHANNELS") || facts.setting("NCCL_MAX_CTAS") ||
             facts.setting("NCCL_MAX_NRINGS") || facts.setting("NCCL_NTHREADS") || facts.setting("NCCL_BUFFSIZE") ||
             lowerCase(facts.setting("NCCL_PROTO").value_or("")) == "ll";
    };
  }

  [[nodiscard]] double withinHost(const Trial& trial, int rank, int other) const {
    if (topology_.distanceBetween(rank, other) == Distance::Nvl && !trial.uses("SHM/"))
      return topology_.ratedGbps(rank, other);
    return std::min(topology_.ratedPcieGbps(rank), topology_.ratedPcieGbps(other)) / kPcieSharing;
  }

  [[nodiscard]] double overNvlink(int rank) const {
    const GpuFacts* gpu = topology_.gpuOf(rank);
    return gpu == nullptr ? 0 : gpu->nvlinks.gbps;
  }

  /// Each GPU is counted with one port, the fastest that is left, and can feed it no faster than its PCIe link.
  [[nodiscard]] double toNetwork(const std::vector<int>& own) const {
    const std::vector<double>& rates = portRates_.at(findRank(evidence_.ranks, own.front())->host);
    double sum = 0;
    for (size_t i = 0; i < std::min(own.size(), rates.size()); ++i) {
      const double pcie = topology_.ratedPcieGbps(own[i]);
      sum += pcie > 0 ? std::min(pcie, rates[i]) : rates[i];
    }
    return sum;
  }

  const Evidence& evidence_;
  Topology topology_;
  std::map<std::string, std::vector<double>> portRates_;  ///< In GB/s, the fastest first.
};

struct RatedGroup {
  const Trial* best = nullptr;  ///< Noise only ever makes a run slower.
  double rated = 0;

  [[nodiscard]] bool slow() const { return best->busbw < kShareOfRatingAllowed * rated; }
};

bool speedMeansSomething(const Evidence& evidence) {
  return evidence.plan && !evidence.replay && !evidence.plan->allow_busy && ranksSharingGpus(evidence.ranks).empty();
}

/// Lists the sets of ranks whose speed can be held against a rating.
std::vector<RatedGroup> ratedGroups(const Evidence& evidence) {
  if (!speedMeansSomething(evidence)) return {};
  const Ratings ratings(evidence);
  std::map<std::vector<int>, RatedGroup> byRanks;
  for (const Trial& trial : evidence.trials) {
    const double rated = ratings.of(trial);
    if (rated <= 0) continue;
    RatedGroup& group = byRanks[trial.spec.ranks];
    if (group.best == nullptr || trial.busbw > group.best->busbw) group = {&trial, rated};
  }
  std::vector<RatedGroup> groups;
  groups.reserve(byRanks.size());
  for (const auto& [ranks, group] : byRanks) groups.push_back(group);
  return groups;
}

bool holdsSlowCulprit(const Evidence& evidence, const std::vector<int>& ranks) {
  return evidence.search && std::ranges::any_of(evidence.search->culprits, [&](const Culprit& culprit) {
           return culprit.usual_busbw > 0 && takesPart(culprit, evidence.ranks, ranks);
         });
}

Candidates belowRating(const Evidence& evidence) {
  const std::vector<RatedGroup> groups = ratedGroups(evidence);
  const RatedGroup* example = nullptr;
  std::set<int> ranks;
  for (const RatedGroup& group : groups) {
    if (!group.slow() || holdsSlowCulprit(evidence, group.best->spec.ranks)) continue;
    ranks.insert(group.best->spec.ranks.begin(), group.best->spec.ranks.end());
    if (example == nullptr || group.best->spec.ranks.size() > example->best->spec.ranks.size()) example = &group;
  }
  if (example == nullptr) return {};
  const Trial& trial = *example->best;
  Candidate finding =
      warning(fmt::format("NCCL reaches {:.2f} GB/s on hardware that is rated for {:.0f} GB/s", trial.busbw.value_or(0),
                          example->rated),
              {fmt::format("{} at {}, via {}", describeRanks(trial.spec.ranks),
                           formatSize(trial.spec.workload.sizes().back()), describeList(trial.transports)),
               fmt::format("the slow groups cover {}; no experiment singled out a part",
                           describeRanks({ranks.begin(), ranks.end()}))});
  finding.confidence = Confidence::Likely;
  return {finding};
}

/// Groups can be slow beside their peers although no swap settles which part is to blame.
Candidates slowGroups(const Evidence& evidence) {
  Candidates findings;
  for (const Culprit& culprit : evidence.search ? evidence.search->culprits : std::vector<Culprit>{}) {
    if (culprit.named() || culprit.usual_busbw <= 0) continue;
    findings.push_back(
        {.severity = Severity::Warning,
         .confidence = Confidence::Suspect,
         .scope = Scope::Fabric,
         .title = fmt::format("NCCL is slow on {}, and no experiment singled out a part", describeRanks(culprit.ranks)),
         .fix = "run them again beside more GPUs or hosts that are known to be fast",
         .evidence = {fmt::format("they reached at most {}, and other groups of that size {}",
                                  formatRate(culprit.busbw), formatRate(culprit.usual_busbw))},
         .ranks = culprit.ranks,
         .basis = Basis::Subsets});
  }
  return findings;
}

Candidates speedNotJudged(const Evidence& evidence) {
  if (!collectivesPassed(evidence) || evidence.ranks.size() < 2 || evidence.replay || !evidence.plan) return {};
  if (!ranksSharingGpus(evidence.ranks).empty()) return {note("speed was not judged, because ranks share a GPU")};
  if (evidence.plan->min_busbw > 0) return {};
  // A group on one host says nothing about the network.
  const bool cluster = ranksByHost(evidence.ranks).size() > 1;
  std::set<int> rated;
  for (const RatedGroup& group : ratedGroups(evidence)) {
    const std::vector<int>& ranks = group.best->spec.ranks;
    if (!cluster || evidence.hostsOf(ranks).size() > 1) rated.insert(ranks.begin(), ranks.end());
  }
  if (rated.size() == evidence.ranks.size()) return {};
  const size_t parts = cluster ? ranksByHost(evidence.ranks).size() : evidence.ranks.size();
  const bool compared = evidence.search && evidence.search->speeds_compared && parts > 2;
  const char* why = evidence.plan->workload.sizes().back() < kFillsTheLinks
                        ? "the sizes are too small to fill the links"
                    : evidence.plan->allow_busy ? "other jobs may be using the GPUs"
                                                : "no rating applies to this run";
  return {note(compared ? fmt::format("the {} were compared with each other, but not with an expected speed",
                                      cluster ? "hosts" : "GPUs")
                        : fmt::format("the speed of {} was not judged", cluster ? "the network" : "NCCL"),
               {why})};
}

/// Groups are compared by their best runs, so only the range of a burn-in shows a part that is slow now and then.
Candidates speedUnsteady(const Evidence& evidence) {
  if (!evidence.burn_in || !speedMeansSomething(evidence) || evidence.ranks.size() < 2) return {};
  const double lowest = evidence.ownBusbw().value_or(0);
  const double best = evidence.burn_in->best_busbw.value_or(0);
  if (lowest <= 0 || 2 * lowest >= best) return {};
  return {note(fmt::format("the slowest cycle of the burn-in ran at {}, {:.0f}% of the fastest", formatRate(lowest),
                           100 * lowest / best))};
}

Candidates belowFloor(const Evidence& evidence) {
  if (evidence.outcomeOf(Stage::Collective) != Outcome::Slow || !evidence.plan) return {};
  const auto slow = std::ranges::find(evidence.trials, Outcome::Slow, &Trial::outcome);
  if (slow == evidence.trials.end()) return {};
  return {warning(
      fmt::format("the bus bandwidth is {:.2f} GB/s, below --min-busbw {:g}", slow->busbw.value_or(0),
                  evidence.plan->min_busbw),
      {fmt::format("at {}, via {}", formatSize(slow->spec.workload.sizes().back()), describeList(slow->transports))})};
}

/// NCCL chose a slow transport within a host, although the raw copies show a fast one and nobody asked for it.
Candidates slowTransport(const Evidence& evidence) {
  constexpr double kFasterThanPcie = 4;  // This is relative to a staged copy.
  if (!collectivesPassed(evidence) || evidence.trials.empty() || !ranksSharingGpus(evidence.ranks).empty()) return {};
  const auto chose = [](const RankFacts& rank) {
    return std::ranges::any_of(knowledge::settings(), [&](const knowledge::Setting& row) {
      return row.picks_transport && rank.setting(std::string(row.variable));
    });
  };
  if (std::ranges::any_of(evidence.ranks, chose)) return {};
  const Trial& trial = evidence.trials.front();
  const bool allFast = !evidence.links.empty() && std::ranges::all_of(evidence.links, [](const LinkResult& link) {
    return link.outcome == Outcome::Pass && link.bestGbps() > kFasterThanPcie * link.staged_gbps;
  });
  const bool sockets = trial.uses("NET/Socket") && ranksByHost(evidence.ranks).size() == 1;
  if (!sockets && !(allFast && trial.uses("SHM/"))) return {};
  return {warning(sockets ? "NCCL uses sockets between GPUs of one host"
                          : "NCCL goes through host memory although direct copies are far faster",
                  {"NCCL's log shows " + describeList(trial.transports)})};
}

}  // namespace

Detectors speedDetectors() {
  return {{"slower-than-rated", belowRating}, {"slower-than-peers", slowGroups}, {"speed-not-judged", speedNotJudged},
          {"speed-unsteady", speedUnsteady},  {"busbw-low", belowFloor},         {"slow-transport", slowTransport}};
}

}  // namespace ncclprobe::diagnosis
