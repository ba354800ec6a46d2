#include "repro/search/workaround.hpp"

#include <algorithm>
#include <utility>

#include "diagnosis/failure.hpp"

namespace ncclprobe::repro {
namespace {

constexpr size_t kMostRemedies = 4;
constexpr size_t kMostRanksInAllToAll = 64;  // It connects every pair of ranks.

/// Between them, these use the ring in every way, and the links that no ring uses.
std::vector<Collective> collectivesMissingFrom(const TrialSpec& spec) {
  using enum Collective;
  std::vector missing{AllReduce, AllGather, ReduceScatter, Broadcast,
                      spec.ranks.size() <= kMostRanksInAllToAll ? AllToAll : SendRecv};
  std::erase_if(missing, [&](Collective one) { return std::ranges::count(spec.workload.collectives, one) > 0; });
  return missing;
}

/// It leaves NCCL's transports and library as they are, so it can share a run with others of its kind.
bool isTuning(const Remedy& remedy) {
  return remedy.cost > Cost::None && remedy.cost < Cost::Transport && !remedy.change.nccl_lib && remedy.card.empty();
}

bool clash(const Remedy& one, const Remedy& other) {
  return one.topic == other.topic || one.clashes_with == other.name || other.clashes_with == one.name;
}

bool canShareRun(const Remedy& one, const Remedy& other) {
  return !clash(one, other) || one.includes == other.name || other.includes == one.name;
}

}  // namespace

WorkaroundSearch::WorkaroundSearch(const Evidence& known, const RunTrials& run, const Trial& failure,
                                   SearchResult& result, std::function<void()> onImproved, bool divisible)
    : run_(run),
      failure_(failure),
      withEqualSettings_(failure),
      remedies_(remediesFor(known, failure)),
      result_(result),
      divisible_(divisible),
      trials_(run, failure, remedies_, result, divisible),
      proof_(trials_, failure_, remedies_, suspected_, result, divisible,
             {std::move(onImproved), std::bind_front(&WorkaroundSearch::noteRefutation, this)}),
      plainest_{{}, failure} {
  for (bool Remedy::*evidence : {&Remedy::avoids_seen_fault, &Remedy::ends_stall}) {
    const auto fits = [&](const Remedy& one) { return one.*evidence && one.matters(failure); };
    const auto suspect = std::ranges::find_if(remedies_, fits);
    if (!divisible && suspected_.empty() && suspect != remedies_.end())
      suspected_ = {static_cast<size_t>(suspect - remedies_.begin())};
  }
  // Settings that differ between ranks are made equal in every candidate, before any hardware is blamed.
  if (!remedies_.empty() && remedies_.front().name == knowledge::kEqualSettings) {
    queue_.push_back({*queued_.insert(Selection{0}).first, failure});
  } else {
    widen({}, failure);
  }
}

void WorkaroundSearch::tryEach(const std::vector<Remedy>& remedies) {
  for (const Remedy& remedy : remedies) {
    if (over()) return;
    // One that is listed already takes that place, so that it is not tried twice.
    auto listed = std::ranges::find(remedies_, remedy.change, &Remedy::change);
    if (listed == remedies_.end()) listed = remedies_.insert(listed, remedy);
    listed->avoids_seen_fault = remedy.avoids_seen_fault;
    const Selection selection{static_cast<size_t>(listed - remedies_.begin())};
    if (trials_.tried(selection)) continue;
    if (!divisible_ && !trials_.tried(suspected_)) suspected_ = selection;
    tryOut({selection, failure_});
  }
}

void WorkaroundSearch::tryCorroborated(bool settingsOnly) {
  tryWhile([&](const Candidate& candidate) {
    return std::ranges::all_of(candidate.selection, [&](size_t index) {
      return remedies_[index].corroborated && (!settingsOnly || remedies_[index].cost == Cost::None);
    });
  });
}

void WorkaroundSearch::tryTheRest() {
  bool plainestQueued = false;
  proof_.runFurther();
  if (!over() && !suspected_.empty()) trySuspectedTransport();
  // Leaving a culprit out is a way round already, so a few runs decide whether settings are worth a search.
  if (!over() && std::ranges::any_of(result_.culprits, &Culprit::named) && failsWithEverything()) {
    std::erase_if(queue_, [&](const Candidate& one) { return !remedies_[one.added].change.nccl_lib; });
    plainestQueued = true;
  }
  for (; !over(); proof_.runFurther()) {
    if (!queue_.empty()) {
      tryWhile([](const Candidate&) { return true; });
    } else if (!std::exchange(plainestQueued, true)) {
      // Two faults at the same place hide each other's cure. The plainest NCCL of all may avoid both.
      for (size_t index = 0; index < remedies_.size(); ++index) {
        const Remedy& each = remedies_[index];
        if (each.in_plainest && each.matters(plainest_.parent)) plainest_.selection.insert(index);
      }
      if (!plainest_.selection.empty()) queue_.push_back(plainest_);
    } else if (!partialCures_.empty()) {
      proof_.confirm(partialCures_.front().first, partialCures_.front().second, Confidence::Likely);
      partialCures_.pop_front();
    } else {
      return;
    }
  }
}

void WorkaroundSearch::learnFrom(const Trial& trial) {
  const auto named = [&](size_t index) {
    return !remedies_[index].card.empty() && namesCard(trial, remedies_[index].card);
  };
  std::stable_partition(queue_.begin(), queue_.end(),
                        [&](const Candidate& one) { return std::ranges::any_of(one.selection, named); });
}

void WorkaroundSearch::awaitSecondFailure() {
  while (result_.unchanged.failures == 1 && !trials_.vanished()) trials_.runUnchanged();
}

void WorkaroundSearch::tryWhile(const Wanted& wanted) {
  while (!over()) {
    const std::vector<Candidate> group = takeGroup(wanted);
    if (group.empty()) return;
    tryTogether(group, false);
  }
}

std::vector<WorkaroundSearch::Candidate> WorkaroundSearch::takeGroup(const Wanted& wanted) {
  std::vector<Candidate> group;
  const auto sociable = [&](const Candidate& one) {
    const Remedy& added = remedies_[one.added];
    return isTuning(added) && !added.corroborated && !added.tried_first && one.selection.contains(one.added);
  };
  std::erase_if(queue_, [&](const Candidate& one) { return trials_.tried(one.selection); });
  std::erase_if(queue_, [&](const Candidate& one) {
    const auto fits = [&](const Candidate& member) {
      return sociable(one) && sociable(member) && one.parent.spec.change == member.parent.spec.change &&
             canShareRun(remedies_[one.added], remedies_[member.added]);
    };
    if (!wanted(one) || !std::ranges::all_of(group, fits)) return false;
    group.push_back(one);
    return true;
  });
  return group;
}

bool WorkaroundSearch::tryTogether(std::span<const Candidate> group, bool knownToPass) {
  if (group.size() == 1) {
    tryOut(group.front());
    return failed_.contains(group.front().selection);
  }
  Candidate whole{.parent = group.front().parent};
  for (const Candidate& member : group) whole.selection.insert(member.selection.begin(), member.selection.end());
  const auto trial = knownToPass ? std::nullopt : std::optional(trials_.runUntilTrusted(whole.selection));
  if (trial && isFailure(trial->outcome) && !trials_.moved(whole.parent, *trial)) {
    for (const Candidate& member : group) failed_.insert(member.selection);
    return true;
  }
  const bool passed = !trial || trial->outcome == Outcome::Pass;
  const size_t half = group.size() / 2;
  const bool firstFailed = tryTogether(group.first(half), false);
  if (result_.workaround) {
    // They are tried after all if the workaround is withdrawn.
    queue_.insert(queue_.begin(), group.begin() + static_cast<ptrdiff_t>(half), group.end());
  } else if (!over() && tryTogether(group.subspan(half), passed && firstFailed) && firstFailed && passed) {
    // It takes something of each half, though nothing that NCCL has ignored.
    std::erase_if(whole.selection, [&](size_t index) { return trial && !remedies_[index].tookEffect(*trial); });
    if (!whole.selection.empty()) tryOut(whole);
    return failed_.contains(whole.selection);
  }
  return false;
}

/// The user gets a run that passes as early as can be. The runs that then look for a cheaper cure also show that the
/// failure comes back without this one.
void WorkaroundSearch::trySuspectedTransport() {
  const auto queued = std::ranges::find(queue_, suspected_, &Candidate::selection);
  if (queued == queue_.end() || trials_.tried(suspected_)) return;
  const Candidate candidate = *queued;
  const Trial trial = trials_.run(suspected_, Purpose::Candidate);
  if (trials_.cures(suspected_, trial))
    tryWhile([&](const Candidate& one) { return remedies_[one.added].cost < Cost::Transport; });
  if (!over()) follow(candidate, trial);
  proof_.runFurther();
}

/// Runs over sockets alone, with each group of tunings in turn. Returns whether all of these fail in a known way.
bool WorkaroundSearch::failsWithEverything() {
  Trial fallback = failure_;
  fallback.transports.emplace_back("NET/");
  if (failure_.uses("P2P/")) fallback.transports.emplace_back("SHM/");
  Trial overSockets = failure_;
  overSockets.transports = {"NET/Socket"};
  overSockets.networks = {"Socket"};
  Selection base = equalizing_;
  std::vector<Selection> tunings(1);
  for (size_t index = remedies_.size(); index-- > 0;) {  // The costliest fit with the fewest others.
    const Remedy& remedy = remedies_[index];
    if (remedy.cost >= Cost::Transport && remedy.matters(fallback)) base.insert(index);
    if (!isTuning(remedy) || !remedy.matters(failure_) || !remedy.matters(overSockets)) continue;
    const auto room = std::ranges::find_if(tunings, [&](const Selection& group) {
      return std::ranges::all_of(group, [&](size_t member) { return canShareRun(remedy, remedies_[member]); });
    });
    (room == tunings.end() ? tunings.emplace_back() : *room).insert(index);
  }
  return std::ranges::all_of(tunings, [&](Selection selection) {
    selection.insert(base.begin(), base.end());
    const Trial trial = trials_.runUntilTrusted(selection);
    return trial.incident &&
           (!trials_.moved(withEqualSettings_, trial) ||
            std::ranges::count(result_.culprits, describeSymptom(*trial.incident), &Culprit::symptom));
  });
}

/// Breadth first, so that smaller sets come before larger ones.
void WorkaroundSearch::widen(const Selection& selection, const Trial& failed, Cost cheapest) {
  for (size_t index = 0; index < remedies_.size() && selection.size() < kMostRemedies; ++index) {
    const Remedy& added = remedies_[index];
    const bool clashes = std::ranges::any_of(selection, [&](size_t chosen) { return clash(remedies_[chosen], added); });
    Selection wider = selection;
    wider.insert(index);
    if (!clashes && added.cost >= cheapest && added.matters(failed) && queued_.insert(wider).second)
      queue_.push_back({wider, failed, index});
  }
}

void WorkaroundSearch::tryOut(const Candidate& candidate) {
  follow(candidate, trials_.run(candidate.selection, Purpose::Candidate));
}

/// Goes on from a candidate's first run.
void WorkaroundSearch::follow(const Candidate& candidate, Trial trial) {
  Selection selection = candidate.selection;
  if (trials_.cures(selection, trial)) {
    for (size_t index : candidate.selection) {
      Selection smaller = selection;
      smaller.erase(index);
      // One that failed before is run again, because that may have been a rare fault which no remedy touches.
      if (smaller.empty() || (trials_.hasPassed(smaller) && !failed_.contains(smaller))) continue;
      const Trial again = trials_.runUntilTrusted(smaller);
      if (!trials_.cures(smaller, again)) continue;
      if (failed_.erase(smaller) > 0) proof_.noteRareFault();
      std::tie(selection, trial) = std::tie(smaller, again);
    }
    if (const auto other = failureOfOtherCollectives(selection)) {
      partialCures_.emplace_back(selection, trial);
      // Only what avoids a transport can help. The same links would fail under any other tuning.
      widen(selection, *other, Cost::Transport);
    } else {
      proof_.confirm(selection, trial, Confidence::Proven);
    }
    return;
  }
  if (!isFailure(trial.outcome)) return;
  failed_.insert(selection);
  noteFailure(selection, trial);
  widenAfter(candidate, trial);
}

void WorkaroundSearch::widenAfter(const Candidate& candidate, const Trial& trial) {
  const Selection& selection = candidate.selection;
  const auto isFallback = [&](size_t index) {
    return remedies_[index].cost >= Cost::Transport || remedies_[index].cost == Cost::None;
  };
  if (trials_.all(selection, &Remedy::equalizes) || trials_.moved(candidate.parent, trial)) {
    widen(selection, trial);
  } else if (std::ranges::all_of(selection, isFallback)) {
    widen(selection, trial, Cost::Transport);
  }
  if (std::ranges::all_of(selection, isFallback) && selection.size() > plainest_.selection.size())
    plainest_ = {selection, trial};
}

/// Keeps the failure whose set-up was the most equal.
void WorkaroundSearch::noteFailure(const Selection& selection, const Trial& failed) {
  const auto equalized = [](const Change& change) { return change.settings.size() + (change.nccl_lib ? 1 : 0); };
  if (failed.incident && trials_.all(selection, &Remedy::equalizes) &&
      equalized(failed.spec.change) > equalized(withEqualSettings_.spec.change))
    std::tie(equalizing_, withEqualSettings_) = std::tie(selection, failed);
}

std::optional<Trial> WorkaroundSearch::failureOfOtherCollectives(const Selection& selection) {
  const bool reroutes = std::ranges::any_of(selection, [&](size_t index) { return remedies_[index].reroutes; });
  const Workload& own = failure_.spec.workload;
  if (!divisible_ || own.script || own.collectives.empty() || (!reroutes && failure_.outcome != Outcome::Corrupt))
    return std::nullopt;
  TrialSpec spec = trials_.specWith(selection, Purpose::Confirm);
  spec.workload.collectives = collectivesMissingFrom(failure_.spec);
  spec.workload.iterations = 1;
  spec.workload.warmup_iterations = 0;
  if (spec.workload.collectives.empty()) return std::nullopt;
  const Trial trial = run_({spec}).front();
  // The user's own NCCL_ALGO may not serve these collectives at all, which is no fault of the selection.
  const bool failed = isFailure(trial.outcome) && diagnosis::warningWith(trial, {"bad-setting"}) == nullptr;
  return failed ? std::optional(trial) : std::nullopt;
}

void WorkaroundSearch::noteRefutation(const Selection& selection, const Trial& trial) {
  noteFailure(selection, trial);
  if (trial.outcome == Outcome::NotApplicable) return;
  if (isFailure(trial.outcome)) failed_.insert(selection);
  widenAfter({selection, failure_}, trial);
}

}  // namespace ncclprobe::repro
