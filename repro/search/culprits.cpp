#include "repro/search/culprits.hpp"

#include <algorithm>
#include <set>

#include "repro/search/isolation.hpp"
#include "repro/search/lookahead.hpp"

namespace ncclprobe::repro {
namespace {

constexpr size_t kMostCulprits = 16;
constexpr size_t kMostRemainders = 12;

/// Hands out the sets of ranks that hold no whole culprit. Leaving out one end of a bad link would hide that end's
/// other links, so each end is left out in turn.
class Remainders {
 public:
  explicit Remainders(const Evidence& known) : known_(known) {}

  void add(const Ranks& ranks) { waiting_.push_back(ranks); }

  std::optional<Ranks> next(const std::vector<Culprit>& culprits) {
    while (!waiting_.empty()) {
      const Ranks ranks = std::move(waiting_.back());
      waiting_.pop_back();
      const auto culprit =
          std::ranges::find_if(culprits, [&](const Culprit& one) { return takesPart(one, known_.ranks, ranks); });
      if (culprit == culprits.end()) {
        if (!ranks.empty() && given_.insert(ranks).second) return ranks;
        continue;
      }
      const size_t ends = culprit->ranks.empty() ? culprit->hosts.size() : culprit->ranks.size();
      const bool room = given_.size() + waiting_.size() + ends <= kMostRemainders;
      for (size_t end = room ? 0 : ends - 1; end < ends; ++end) add(withoutEnd(ranks, *culprit, end));
    }
    return std::nullopt;
  }

 private:
  [[nodiscard]] Ranks withoutEnd(Ranks ranks, const Culprit& culprit, size_t end) const {
    std::erase_if(ranks, [&](int rank) {
      return culprit.ranks.empty() ? findRank(known_.ranks, rank)->host == culprit.hosts[end]
                                   : rank == culprit.ranks[end];
    });
    return ranks;
  }

  const Evidence& known_;
  std::vector<Ranks> waiting_;
  std::set<Ranks> given_;
};

class FailureSearch {
 public:
  FailureSearch(const Evidence& known, const RunTrials& run, const Trial& failure, SearchResult& result,
                const std::function<void()>& onImproved)
      : known_(known),
        lookahead_(run),
        run_(std::bind_front(&Lookahead::run, &lookahead_)),
        first_(failure),
        smallest_(failure),
        result_(result),
        onImproved_(onImproved),
        remainders_(known),
        // Runs that passed before the first failure show that the fault is a rare one.
        reruns_{static_cast<int>(known.trials.size()) - 1, 0} {}

  Trial run() {
    std::optional<Trial> failure = first_;
    while (failure && culprits_.size() < kMostCulprits) failure = explain(*failure);
    if (failure) result_.remainders.push_back({*failure});
    result_.remainders_pending = false;
    publish(culprits_);
    return smallest_;
  }

 private:
  /// Searches one failure, and returns the next.
  std::optional<Trial> explain(const Trial& failure) {
    const Ranks& ranks = failure.spec.ranks;
    SubsetTrials subsets(known_, run_, failure, reruns_);
    std::erase_if(earlier_, [&](const Trial& trial) { return !std::ranges::includes(ranks, trial.spec.ranks); });
    subsets.adopt(earlier_);
    const auto found = isolateFault(known_, subsets, ranks, [&](const Culprit& hypothesis) {
      std::vector<Culprit> soFar = culprits_;
      if (hypothesis.named()) soFar.push_back(hypothesis);
      publish(soFar);
    });
    earlier_ = subsets.trials();
    const bool isFirst = culprits_.empty();
    if (isFirst) countReruns(subsets.tally(ranks));
    // A worker may have been killed once, on ranks that have a lasting fault of another kind.
    const Trial* other = subsets.otherFailureOf(ranks);
    if (!found && other != nullptr && tookUp_.insert(ranks).second) return *other;
    reruns_ = subsets.reruns();
    const bool named = found && found->culprit.named();
    if (!named && !isFirst) result_.remainders.push_back({failure});
    if (!found) return std::nullopt;
    culprits_.push_back(found->culprit);
    publish(culprits_);
    // The culprit can be tried alone while the rest runs without it.
    const std::vector<Ranks> singles = isFirst ? singlesOf(subsets, found->smallest) : std::vector<Ranks>{};
    lookahead_.expect(subsets.specsToDecide(singles));
    if (named) remainders_.add(ranks);
    std::optional<Trial> next = named ? findFailingRemainder(subsets.repeats()) : std::nullopt;
    const auto alone = subsets.findFailing(singles);
    if (isFirst) smallest_ = subsets.trialOf(alone ? singles[*alone] : found->smallest);
    lookahead_.expect({});
    return next;
  }

  void countReruns(Tally whole) {
    if (!first_.spec.change.empty()) return;
    result_.unchanged.runs += whole.runs - 1;
    result_.unchanged.failures += whole.failures - 1;
  }

  /// A rank of a failing pair that has never passed may fail alone.
  static std::vector<Ranks> singlesOf(const SubsetTrials& subsets, const Ranks& failing) {
    std::vector<Ranks> singles;
    for (int rank : failing) {
      if (failing.size() == 2 && !subsets.passedWithin({rank})) singles.push_back({rank});
    }
    return singles;
  }

  /// Runs each remainder until it fails in any way, at most `repeats` times.
  std::optional<Trial> findFailingRemainder(int repeats) {
    TrialSpec spec = first_.spec;
    spec.purpose = Purpose::Subset;
    while (const auto ranks = remainders_.next(culprits_)) {
      spec.ranks = *ranks;
      Trial trial = run_({spec}).front();
      for (int run = 1; run < repeats && !trial.incident; ++run) trial = run_({spec}).front();
      if (trial.incident) return trial;
      if (trial.outcome != Outcome::NotApplicable) result_.remainders.push_back({trial});
    }
    return std::nullopt;
  }

  void publish(const std::vector<Culprit>& culprits) {
    result_.culprits = culprits;
    onImproved_();
  }

  const Evidence& known_;
  Lookahead lookahead_;
  RunTrials run_;
  const Trial& first_;
  Trial smallest_;
  SearchResult& result_;
  const std::function<void()>& onImproved_;
  std::vector<Culprit> culprits_;
  Remainders remainders_;
  std::set<Ranks> tookUp_;      ///< The sets whose other failure has been searched.
  std::vector<Trial> earlier_;  ///< What the search of the previous failure has run.
  Tally reruns_;
};

}  // namespace

Trial findCulprits(const Evidence& known, const RunTrials& run, const Trial& failure, SearchResult& result,
                   const std::function<void()>& onImproved) {
  result.remainders_pending = true;
  return FailureSearch(known, run, failure, result, onImproved).run();
}

void findSlowParts(const Evidence& known, const RunTrials& run, const Trial& passed, SearchResult& result,
                   const std::function<void()>& onImproved) {
  SubsetTrials subsets(known, run, passed, {});
  Remainders remainders(known);
  std::vector<Culprit> slow;
  const auto add = [&](Culprit culprit, const Ranks& measured) {
    std::tie(culprit.busbw, culprit.usual_busbw) = subsets.rates(measured);
    slow.push_back(culprit);
    result.culprits.push_back(std::move(culprit));
    onImproved();
  };
  remainders.add(passed.spec.ranks);
  for (auto ranks = remainders.next(slow); ranks && slow.size() < kMostCulprits; ranks = remainders.next(slow)) {
    // A slow suspect is not shown before it has been measured again.
    const auto found = isolateFault(known, subsets, *ranks, [](const Culprit&) {});
    if (!found || !found->culprit.named()) continue;
    add(found->culprit, found->smallest);
    remainders.add(*ranks);
  }
  // A slow group that holds no culprit is still slow.
  for (const Ranks& set : subsets.slowSets()) {
    if (std::ranges::any_of(slow, [&](const Culprit& one) { return takesPart(one, known.ranks, set); })) continue;
    subsets.runOnce({set});
    if (subsets.ask({set}).front() != Answer::Fails) continue;
    add({.kind = CulpritKind::Nobody, .ranks = set, .confidence = Confidence::Suspect}, set);
    break;
  }
  result.speeds_compared = true;
  onImproved();
}

Ranks ranksLeft(const Evidence& known, const Ranks& ranks, const std::vector<Culprit>& culprits) {
  Remainders remainders(known);
  remainders.add(ranks);
  return remainders.next(culprits).value_or(Ranks{});
}

std::vector<TrialSpec> groupsToTime(const Evidence& known, const TrialSpec& whole) {
  std::vector<TrialSpec> groups;
  const RunTrials allPass = [&](const std::vector<TrialSpec>& specs) {
    std::vector<Trial> trials;
    trials.reserve(specs.size());
    for (const TrialSpec& spec : specs) trials.push_back({.spec = groups.emplace_back(spec)});
    return trials;
  };
  SearchResult unused;
  findSlowParts(known, allPass, {.spec = whole}, unused, [] {});
  return groups;
}

}  // namespace ncclprobe::repro
