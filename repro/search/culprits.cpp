#include "repro/search/culprits.hpp"

#include <algorithm>

#include "model/topology.hpp"
#include "repro/search/group_testing.hpp"

namespace ncclprobe::repro {
namespace {

constexpr size_t kMostCulprits = 16;
constexpr int kMostAttempts = 8;
constexpr int kMostCulpritRuns = 60;
constexpr int kRunsThatShowSteadiness = 3;
constexpr size_t kMostHostsToNarrow = 4;

/// A claim about a culprit, with the small set of ranks that fails and the similar sets that pass.
struct Hypothesis {
  Culprit culprit;
  Ranks reproducer;
  std::vector<Ranks> controls;
};

/// Isolates one fault among the reference's ranks.
class CulpritSearch {
 public:
  CulpritSearch(const Evidence& known, const RunTrials& run, const Trial& reference, Tally reruns,
                std::function<void(const Culprit&)> onHypothesis)
      : known_(known),
        run_(run),
        subsets_(known, run, reference, reruns),
        all_(reference.spec.ranks),
        onHypothesis_(std::move(onHypothesis)) {}

  /// Returns nothing if the failure did not come back, or if nothing is slow.
  std::optional<Hypothesis> run() {
    std::optional<Hypothesis> hypothesis;
    // A control that fails after all has refuted the hypothesis. That run is remembered, so the next attempt goes
    // elsewhere.
    for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
      hypothesis = isolate();
      if (!hypothesis) return hypothesis;
      onHypothesis_(hypothesis->culprit);
      if (!confirm(*hypothesis)) continue;
      if (hypothesis->culprit.kind == CulpritKind::GpuPair) findDirection(*hypothesis);
      return hypothesis;
    }
    return Hypothesis{.culprit = {.kind = CulpritKind::Nobody}, .reproducer = hypothesis->reproducer};
  }

  [[nodiscard]] SubsetTrials& subsets() { return subsets_; }
  [[nodiscard]] const Ranks& smallest(const Hypothesis& hypothesis) const {
    return !smallest_.empty() && smallest_.size() < hypothesis.reproducer.size() ? smallest_ : hypothesis.reproducer;
  }

 private:
  std::optional<Hypothesis> isolate() {
    const std::vector<Ranks> hosts = splitByHost(known_, all_);
    std::optional<Hypothesis> hypothesis = isolateAmong(hosts);
    const bool fewWideHosts =
        hosts.size() > 1 && hosts.size() < kMostHostsToNarrow && std::ranges::min(hosts, {}, &Ranks::size).size() >= 4;
    if (!hypothesis || hypothesis->culprit.named() || !fewWideHosts || subsets_.seeksSlowness()) return hypothesis;
    // Two faults can leave no healthy host to compare with. Half of each host may hold only one of them.
    const Ranks smallestOfAll = smallest_;
    for (bool upper : {true, false}) {
      std::vector<Ranks> halves;
      Ranks together;
      for (const Ranks& host : hosts) {
        const auto middle = host.begin() + std::ssize(host) / 2;
        halves.push_back(upper ? Ranks(middle, host.end()) : Ranks(host.begin(), middle));
        together.insert(together.end(), halves.back().begin(), halves.back().end());
      }
      std::ranges::sort(together);
      auto within = subsets_.findFailing({together}) ? isolateAmong(halves) : std::nullopt;
      if (within && within->culprit.named()) return within;
    }
    smallest_ = smallestOfAll;
    return hypothesis;
  }

  std::optional<Hypothesis> isolateAmong(const std::vector<Ranks>& hosts) {
    if (hosts.size() == 1)
      return narrowToRanks(Hypothesis{.culprit = {.kind = CulpritKind::Inseparable}, .reproducer = all_}, {});
    GroupTesting testing(subsets_, hosts, std::vector<size_t>(hosts.size()));
    const auto failing = findSmallFailure(testing, testing.all(), hosts.size() == 2 ? 1 : 2);
    if (!failing) return std::nullopt;
    const Attribution found = testing.attribute(*failing);
    Hypothesis hypothesis{.reproducer = testing.ranksOf(found.reproducer), .controls = found.controls};
    const Ranks needed = testing.ranksOf(found.needed);
    hypothesis.culprit = {.kind = kindOf(found, CulpritKind::Host, CulpritKind::HostPair),
                          .hosts = known_.hostsOf(needed)};
    if (hypothesis.culprit.kind == CulpritKind::Host && needed.size() == 1) hypothesis.culprit.ranks = needed;
    if (!needed.empty()) onHypothesis_(hypothesis.culprit);
    return found.reproducer.size() > kMostHostsToNarrow ? settle(hypothesis) : narrowToRanks(hypothesis, needed);
  }

  static CulpritKind kindOf(const Attribution& found, CulpritKind one, CulpritKind two) {
    if (found.needed.empty()) return found.alternatives ? CulpritKind::Nobody : CulpritKind::Inseparable;
    return found.needed.size() == 1 ? one : found.needed.size() == 2 ? two : CulpritKind::Group;
  }

  /// Tries neighbouring groups of growing size, and at last the whole set.
  std::optional<Group> findSmallFailure(GroupTesting& testing, const Group& within, size_t firstSize) {
    if (auto tile = testing.findFailingTile(within, firstSize)) return tile;
    if (subsets_.seeksSlowness()) return std::nullopt;
    if (firstSize < within.size() && !comesBack()) return std::nullopt;
    for (size_t size = firstSize; size < within.size(); size *= 2) {
      if (auto tile = testing.findFailingTile(within, size)) return tile;
    }
    return within;
  }

  /// Checks that the whole set fails again. Only then does it mean something that no small set fails.
  bool comesBack() {
    const auto known = [&] {
      const Tally tally = subsets_.tally(all_);
      return tally.failures >= kRunsThatShowSteadiness || tally.runs > kRunsBeforeGivingUp;
    };
    while (!known()) subsets_.runOnce({all_});
    return subsets_.tally(all_).failures > 1;
  }

  /// Narrows a hypothesis about hosts to single ranks, if it can.
  std::optional<Hypothesis> narrowToRanks(Hypothesis hypothesis, const Ranks& neededRanks) {
    std::vector<Ranks> units;
    std::vector<size_t> kinds;
    std::vector<Group> hosts;
    Ranks involved = hypothesis.reproducer;
    // A host that fails alone gets a healthy partner, beside which its GPUs can be tried one by one.
    if (involved == neededRanks && known_.hostsOf(involved).size() == 1)
      involved.insert(involved.end(), hypothesis.controls[0].begin(), hypothesis.controls[0].end());
    std::ranges::sort(involved);
    for (const Ranks& host : splitByHost(known_, involved)) {
      hosts.emplace_back();
      for (int rank : host) {
        hosts.back().push_back(units.size());
        units.push_back({rank});
        kinds.push_back(hosts.size());
      }
    }
    GroupTesting testing(subsets_, units, kinds);
    const auto failing =
        hosts.size() == 1 ? findSmallFailure(testing, testing.all(), 2) : findAcross(testing, hosts, neededRanks);
    if (!failing) return hypothesis.culprit.hosts.empty() ? std::nullopt : std::optional(hypothesis);
    // Once the hosts at fault are known, trying ranks alone would cost rounds and show nothing new.
    Attribution found = testing.attribute(*failing, neededRanks.empty() || hosts.size() == 1);
    // A rank of a host that has been cleared can seem needed only by luck.
    for (size_t i = found.needed.size(); i-- > 0 && !neededRanks.empty();) {
      if (std::ranges::includes(neededRanks, units[found.needed[i]])) continue;
      found.needed.erase(found.needed.begin() + static_cast<ptrdiff_t>(i));
      found.controls.erase(found.controls.begin() + static_cast<ptrdiff_t>(i));
    }
    const Ranks ranks = testing.ranksOf(found.needed);
    if (ranks.empty()) {
      if (hypothesis.culprit.kind == CulpritKind::Inseparable && hosts.size() == 1 && found.alternatives)
        hypothesis.culprit.kind = CulpritKind::Nobody;
      if (hypothesis.controls.empty()) hypothesis.reproducer = testing.ranksOf(found.reproducer);
      smallest_ = testing.ranksOf(found.reproducer);
      return settle(hypothesis);
    }
    Hypothesis narrow{.reproducer = testing.ranksOf(found.reproducer), .controls = found.controls};
    narrow.culprit = {
        .kind = kindOf(found, CulpritKind::Gpu, CulpritKind::GpuPair), .ranks = ranks, .hosts = known_.hostsOf(ranks)};
    if (narrow.culprit.kind == CulpritKind::GpuPair)
      narrow.culprit.links = {{ranks[0], ranks[1]}, {ranks[1], ranks[0]}};
    smallest_ = narrow.reproducer;
    return narrow;
  }

  /// Tries one rank of each host together, then each suspect host alone, and at last all their ranks.
  std::optional<Group> findAcross(GroupTesting& testing, const std::vector<Group>& hosts, const Ranks& neededRanks) {
    std::vector<Group> rails(std::ranges::min(hosts, {}, &Group::size).size());
    for (size_t i = 0; i < rails.size(); ++i) {
      for (const Group& host : hosts) rails[i].push_back(host[i]);
    }
    if (auto rail = testing.findFailing(rails)) return rail;
    std::vector<Group> suspects = hosts;
    std::erase_if(suspects, [&](const Group& host) {
      return !neededRanks.empty() && !std::ranges::includes(neededRanks, testing.ranksOf(host));
    });
    if (const auto alone = testing.findFailing(suspects)) return testing.findFailingTile(*alone, 2).value_or(*alone);
    return subsets_.seeksSlowness() ? std::nullopt : std::optional(testing.all());
  }

  [[nodiscard]] Hypothesis settle(Hypothesis hypothesis) const {
    if (hypothesis.culprit.kind != CulpritKind::Inseparable) return hypothesis;
    // Two ranks cannot be told apart. If more are needed and no part of them fails, the fault depends on scale.
    const std::vector<std::string> hosts = known_.hostsOf(hypothesis.reproducer);
    if (hypothesis.reproducer.size() > 2) {
      hypothesis.culprit.kind = CulpritKind::Nobody;
      return hypothesis;
    }
    hypothesis.culprit.hosts = hosts;
    if (hypothesis.reproducer == all_) hypothesis.culprit.ranks = all_;
    hypothesis.culprit.confidence = Confidence::Suspect;
    return hypothesis;
  }

  /// Runs the reproducer beside the controls until luck is ruled out. Returns false if that refutes the hypothesis.
  bool confirm(Hypothesis& hypothesis) {
    Culprit& culprit = hypothesis.culprit;
    const int repeatsBefore = subsets_.repeats();
    const auto refuted = [&] {
      const auto fails = [&](const Ranks& control) { return subsets_.soFar(control) != Answer::Passes; };
      return std::ranges::any_of(hypothesis.controls, fails) ||
             subsets_.soFar(hypothesis.reproducer) != Answer::Fails ||
             (repeatsBefore == 1 && subsets_.repeats() > 1);  // The fault is rare, so earlier passes may be luck.
    };
    std::vector<Ranks> sets = hypothesis.controls;
    sets.push_back(hypothesis.reproducer);
    const auto controlsRan = [&] {
      return std::ranges::all_of(hypothesis.controls, [&](const Ranks& control) {
        return subsets_.tally(control).runs >= 2 * subsets_.repeats();
      });
    };
    const auto convincing = [&] {
      const Tally tally = subsets_.tally(hypothesis.reproducer);
      return hypothesis.controls.empty()
                 ? tally.failures >= kRunsThatShowSteadiness || tally.runs > kRunsBeforeGivingUp
                 : (luckOf(tally) < kLuckAllowed && controlsRan()) || tally.runs > kMostCulpritRuns;
    };
    while (!refuted() && !convincing()) subsets_.runOnce(sets);
    if (refuted()) return false;

    culprit.with = subsets_.tally(hypothesis.reproducer);
    for (const Ranks& control : hypothesis.controls) culprit.without.runs += subsets_.tally(control).runs;
    culprit.fewest_ranks = static_cast<int>(smallest(hypothesis).size());
    if (subsets_.seeksSlowness()) std::tie(culprit.busbw, culprit.usual_busbw) = subsets_.rates(hypothesis.reproducer);
    if (hypothesis.controls.empty()) return true;
    culprit.luck = luckOf(culprit.with);
    const Trial& failed = subsets_.trialOf(hypothesis.reproducer);
    culprit.symptom = failed.incident ? describeSymptom(*failed.incident) : "";
    const auto sameTransports = [&](const Ranks& control) {
      return subsets_.seeksSlowness() || std::ranges::includes(subsets_.trialOf(control).transports, failed.transports);
    };
    culprit.transport_changed = !std::ranges::all_of(hypothesis.controls, sameTransports);
    culprit.confidence = culprit.transport_changed     ? Confidence::Suspect
                         : culprit.luck < kLuckAllowed ? Confidence::Proven
                                                       : Confidence::Likely;
    return true;
  }

  /// A broadcast between two ranks moves data one way only.
  void findDirection(Hypothesis& hypothesis) {
    const Trial& failed = subsets_.trialOf(hypothesis.reproducer);
    if (!failed.incident || failed.incident->at.activity != Activity::Collective) return;
    TrialSpec spec = failed.spec;
    spec.workload.script.reset();
    spec.workload.calls.clear();
    spec.workload.collectives = {Collective::Broadcast};
    spec.workload.min_bytes = spec.workload.max_bytes = failed.incident->at.bytes;
    std::vector<Link> failing;
    for (const Link& link : hypothesis.culprit.links) {
      spec.ranks = {link[0], link[1]};
      bool fails = false;
      for (int run = 0; run < 2 * subsets_.repeats() - 1 && !fails; ++run)
        fails = failsAlike(run_({spec}).front(), failed);
      if (fails) failing.push_back(link);
    }
    if (failing.size() == 1) hypothesis.culprit.links = failing;
  }

  const Evidence& known_;
  const RunTrials& run_;
  SubsetTrials subsets_;
  Ranks all_;
  Ranks smallest_;
  std::function<void(const Culprit&)> onHypothesis_;
};

/// The ranks that are left when a culprit is taken out; of a link or a pair, one end is enough.
Ranks remainder(const Evidence& known, Ranks ranks, const Culprit& culprit) {
  std::erase_if(ranks, [&](int rank) {
    return culprit.ranks.empty() ? findRank(known.ranks, rank)->host == culprit.hosts.back()
                                 : rank == culprit.ranks.back();
  });
  return ranks;
}

/// Returns the failed trial with the fewest ranks. The two ranks of a pair are also tried alone.
Trial fewestRanks(SubsetTrials& subsets, const Ranks& failing) {
  const auto alone = failing.size() == 2 ? subsets.findFailing({{failing[0]}, {failing[1]}}) : std::nullopt;
  return subsets.trialOf(alone ? Ranks{failing[*alone]} : failing);
}

/// Runs these ranks until they fail in any way, at most `repeats` times.
std::optional<Trial> findFailure(const RunTrials& run, TrialSpec spec, int repeats) {
  spec.purpose = Purpose::Subset;
  for (int attempt = 0; attempt < repeats && !spec.ranks.empty(); ++attempt) {
    Trial trial = run({spec}).front();
    if (trial.incident) return trial;
  }
  return std::nullopt;
}

}  // namespace

CulpritSearchResult findCulprits(const Evidence& known, const RunTrials& run, const Trial& reference,
                                 const std::function<void(const std::vector<Culprit>&)>& onImproved) {
  CulpritSearchResult result{.smallest_failure = reference};
  std::vector<Culprit>& culprits = result.culprits;
  // Runs that passed before the first failure show that the fault is a rare one.
  Tally reruns{reference.incident ? static_cast<int>(known.trials.size()) - 1 : 0, 0};
  for (std::optional<Trial> next = reference; next && culprits.size() < kMostCulprits;) {
    CulpritSearch search(known, run, *next, reruns, [&](const Culprit& hypothesis) {
      std::vector<Culprit> soFar = culprits;
      soFar.push_back(hypothesis);
      // A slow hypothesis is not shown before it has been measured again.
      if (next->incident && hypothesis.named()) onImproved(soFar);
    });
    const std::optional<Hypothesis> hypothesis = search.run();
    SubsetTrials& subsets = search.subsets();
    reruns = subsets.reruns();
    if (culprits.empty()) {
      const Tally whole = subsets.tally(reference.spec.ranks);
      result.unchanged = {whole.runs - 1, std::max(whole.failures - 1, 0)};
    }
    if (!hypothesis || (subsets.seeksSlowness() && !hypothesis->culprit.named())) break;
    culprits.push_back(hypothesis->culprit);
    onImproved(culprits);
    if (culprits.size() == 1 && reference.incident)
      result.smallest_failure = fewestRanks(subsets, search.smallest(*hypothesis));
    if (!hypothesis->culprit.named()) break;
    next->spec.ranks = remainder(known, next->spec.ranks, hypothesis->culprit);
    if (next->incident) next = findFailure(run, next->spec, subsets.repeats());
    if (next && !next->incident) next->busbw.reset();
  }
  onImproved(culprits);
  return result;
}

}  // namespace ncclprobe::repro
