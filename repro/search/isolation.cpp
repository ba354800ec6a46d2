#include "repro/search/isolation.hpp"

#include <algorithm>

#include "model/topology.hpp"
#include "repro/search/group_testing.hpp"
#include "repro/search/partners.hpp"

namespace ncclprobe::repro {
namespace {

constexpr int kMostAttempts = 8;
constexpr size_t kMostHostsToNarrow = 4;

class Isolation {
 public:
  Isolation(const Evidence& known, SubsetTrials& subsets, const Ranks& all,
            const std::function<void(const Culprit&)>& onHypothesis)
      : known_(known), subsets_(subsets), all_(all), onHypothesis_(onHypothesis) {}

  std::optional<Isolated> run() {
    Hypothesis hypothesis;
    // The run that refutes a hypothesis is remembered, so the next attempt goes elsewhere.
    for (int attempt = 1; attempt <= kMostAttempts; ++attempt) {
      smallest_.clear();
      const auto found = isolate();
      if (!found) return std::nullopt;
      hypothesis = *found;
      if (stands(hypothesis, attempt)) return finished(hypothesis);
    }
    return Isolated{{.kind = CulpritKind::Nobody}, hypothesis.reproducer};
  }

 private:
  bool stands(Hypothesis& hypothesis, int attempt) {
    onHypothesis_(hypothesis.culprit);
    const Proof proof = prove(known_, all_, subsets_, hypothesis, attempt);
    if (proof == Proof::Refuted) onHypothesis_({});
    if (proof != Proof::Replaced) return proof == Proof::Stands;
    if (hypothesis.culprit.kind == CulpritKind::HostPair)
      hypothesis = narrowToRanks(hypothesis, hypothesis.reproducer).value_or(hypothesis);
    onHypothesis_(hypothesis.culprit);
    if (prove(known_, all_, subsets_, hypothesis, attempt) == Proof::Stands) return true;
    onHypothesis_({});
    return false;
  }

  Isolated finished(Hypothesis& hypothesis) {
    if (hypothesis.culprit.kind == CulpritKind::GpuPair) findDirection(hypothesis);
    const bool smaller =
        !smallest_.empty() && smallest_.size() < hypothesis.reproducer.size() && !subsets_.seeksSlowness();
    Isolated isolated{hypothesis.culprit, smaller ? smallest_ : hypothesis.reproducer};
    isolated.culprit.fewest_ranks = static_cast<int>(isolated.smallest.size());
    if (const auto& incident = subsets_.trialOf(hypothesis.reproducer).incident)
      isolated.culprit.symptom = describeSymptom(*incident);
    return isolated;
  }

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
    GroupTesting testing(subsets_, hosts, nvlinkDomainsOf(known_, hosts));
    auto failing = findSmallFailure(testing, testing.all(), hosts.size() == 2 ? 1 : 2);
    // Behind a slower network, slow links within a host show only when that host runs alone.
    if (!failing && subsets_.seeksSlowness() && hosts.size() < all_.size())
      failing = testing.findFailingTile(testing.all(), 1);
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
    // If every other part is slow, all neighbours are equally slow.
    if (subsets_.seeksSlowness()) return firstSize == 2 ? testing.findFailingPairApart(within) : std::nullopt;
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
    Group cleared = testing.all();
    std::erase_if(cleared,
                  [&](size_t unit) { return neededRanks.empty() || std::ranges::includes(neededRanks, units[unit]); });
    // Once the hosts at fault are known, trying ranks alone would cost rounds and show nothing new.
    const Attribution found = testing.attribute(*failing, neededRanks.empty() || hosts.size() == 1, cleared);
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
    // A host that is known to be at fault need not run alone if a part of it fails.
    for (size_t size = 2; suspects.size() == 1 && !subsets_.seeksSlowness() && size < suspects[0].size(); size *= 2) {
      if (auto tile = testing.findFailingTile(suspects[0], size)) return tile;
    }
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

  void findDirection(Hypothesis& hypothesis) {
    if (hypothesis.reproducer != hypothesis.culprit.ranks) return;
    std::vector<Link> failing = hypothesis.culprit.links;
    std::erase_if(failing, [&](const Link& link) { return !subsets_.failsSending(hypothesis.reproducer, {link[0]}); });
    if (failing.size() == 1) hypothesis.culprit.links = failing;
  }

  const Evidence& known_;
  SubsetTrials& subsets_;
  const Ranks& all_;
  const std::function<void(const Culprit&)>& onHypothesis_;
  Ranks smallest_;
};

}  // namespace

std::optional<Isolated> isolateFault(const Evidence& known, SubsetTrials& subsets, const Ranks& all,
                                     const std::function<void(const Culprit&)>& onHypothesis) {
  return Isolation(known, subsets, all, onHypothesis).run();
}

}  // namespace ncclprobe::repro
