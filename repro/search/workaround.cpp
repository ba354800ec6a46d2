#include "repro/search/workaround.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "diagnosis/failure.hpp"
#include "repro/search/subset_trials.hpp"

namespace ncclprobe::repro {
namespace {

constexpr int kMostConfirmations = 90;
constexpr size_t kMostRemedies = 4;
// A fault that the workaround cures can hide a rarer one that it does not, and only more passes show that. One that
// strikes every other run escapes 12 passes once in 4,000 times; one that strikes every fifth escapes 40 more seldom.
constexpr int kPassesWanted = 12;
constexpr int kPassesBesideRareFault = 40;
constexpr double kSecondsForFurtherPasses = 6;
constexpr size_t kMostRanksInAllToAll = 64;  // It connects every pair of ranks.

/// A change that moves the failure has done something, and may be half of the cure.
bool moved(const Trial& from, const Trial& to) {
  const auto place = [](const Trial& trial) {
    const Step at = trial.incident ? trial.incident->at : Step{};
    return std::tuple(trial.outcome, at.activity, at.collective, at.bytes);
  };
  return place(from) != place(to);
}

/// Between them, these use the ring in every way, and the links that no ring uses.
std::vector<Collective> collectivesMissingFrom(const TrialSpec& spec) {
  using enum Collective;
  std::vector missing{AllReduce, AllGather, ReduceScatter, Broadcast,
                      spec.ranks.size() <= kMostRanksInAllToAll ? AllToAll : SendRecv};
  std::erase_if(missing, [&](Collective one) { return std::ranges::count(spec.workload.collectives, one) > 0; });
  return missing;
}

}  // namespace

bool isSteady(const SearchResult& result) {
  const auto always = [](Tally tally) { return tally.failures == tally.runs; };
  return always(result.unchanged) && std::ranges::all_of(result.culprits, always, &Culprit::with);
}

WorkaroundSearch::WorkaroundSearch(const Evidence& known, const RunTrials& run, const Trial& failure,
                                   SearchResult& result, std::function<void()> onImproved, bool divisible)
    : run_(run),
      failure_(failure),
      withEqualSettings_(failure),
      remedies_(remediesFor(known, failure)),
      result_(result),
      onImproved_(std::move(onImproved)),
      divisible_(divisible),
      plainest_{{}, failure},
      runsBefore_(result.unchanged.runs) {
  // Settings that differ between ranks are made equal in every candidate, before any hardware is blamed.
  if (!remedies_.empty() && remedies_.front().name == knowledge::kEqualSettings) {
    queue_.push_back({*queued_.insert(Selection{0}).first, failure});
  } else {
    widen({}, failure);
  }
}

void WorkaroundSearch::tryEach(const std::vector<Remedy>& remedies) {
  for (const Remedy& remedy : remedies) {
    if (result_.workaround || vanished()) return;
    // One that is listed already takes that place, so that it is not tried twice.
    auto listed = std::ranges::find(remedies_, remedy.change, &Remedy::change);
    if (listed == remedies_.end()) listed = remedies_.insert(listed, remedy);
    listed->avoids_seen_fault = remedy.avoids_seen_fault;
    const Selection selection{static_cast<size_t>(listed - remedies_.begin())};
    if (!tried_.contains(selection)) tryOut({selection, failure_});
  }
}

void WorkaroundSearch::tryCorroborated(bool settingsOnly) {
  tryWhile([&](const Selection& selection) {
    return std::ranges::all_of(selection, [&](size_t index) {
      return remedies_[index].corroborated && (!settingsOnly || remedies_[index].cost == Cost::None);
    });
  });
}

void WorkaroundSearch::tryTheRest() {
  bool plainestQueued = false;
  for (runWorkaroundFurther(); !result_.workaround && !vanished(); runWorkaroundFurther()) {
    if (!queue_.empty()) {
      tryWhile([](const Selection&) { return true; });
    } else if (!std::exchange(plainestQueued, true)) {
      // Two faults at the same place hide each other's cure. The plainest NCCL of all may avoid both.
      for (size_t index = 0; index < remedies_.size(); ++index) {
        const Remedy& each = remedies_[index];
        if (each.in_plainest && each.matters(plainest_.parent)) plainest_.selection.insert(index);
      }
      if (!plainest_.selection.empty()) queue_.push_back(plainest_);
    } else if (!partialCures_.empty()) {
      confirm(partialCures_.front().first, partialCures_.front().second, Confidence::Likely);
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
  while (result_.unchanged.failures == 1 && !vanished()) runUnchanged();
}

bool WorkaroundSearch::vanished() const {
  return result_.unchanged.failures == 1 && result_.unchanged.runs - runsBefore_ >= kRunsBeforeGivingUp;
}

void WorkaroundSearch::tryWhile(const std::function<bool(const Selection&)>& wanted) {
  while (!result_.workaround && !vanished()) {
    const auto next = std::ranges::find_if(queue_, wanted, &Candidate::selection);
    if (next == queue_.end()) return;
    const Candidate candidate = *next;
    queue_.erase(next);
    if (!tried_.contains(candidate.selection)) tryOut(candidate);
  }
}

/// Breadth first, so that smaller sets come before larger ones.
void WorkaroundSearch::widen(const Selection& selection, const Trial& failed, Cost cheapest) {
  for (size_t index = 0; index < remedies_.size() && selection.size() < kMostRemedies; ++index) {
    const Remedy& added = remedies_[index];
    const bool clashes =
        std::ranges::any_of(selection, [&](size_t chosen) { return remedies_[chosen].topic == added.topic; });
    Selection wider = selection;
    wider.insert(index);
    if (!clashes && added.cost >= cheapest && added.matters(failed) && queued_.insert(wider).second)
      queue_.push_back({wider, failed});
  }
}

void WorkaroundSearch::tryOut(const Candidate& candidate) {
  Selection selection = candidate.selection;
  Trial trial = runWith(selection, Purpose::Candidate);
  if (cures(selection, trial)) {
    for (size_t index : candidate.selection) {
      Selection smaller = selection;
      smaller.erase(index);
      // One that failed before is run again, because that may have been a rare fault which no remedy touches.
      if (smaller.empty() || (tried_.contains(smaller) && !failed_.contains(smaller))) continue;
      const Trial again = runWith(smaller, Purpose::Candidate);
      if (!cures(smaller, again)) continue;
      rareFaultSeen_ = failed_.erase(smaller) > 0 || rareFaultSeen_;
      std::tie(selection, trial) = std::tie(smaller, again);
    }
    if (const auto other = failureOfOtherCollectives(selection)) {
      partialCures_.emplace_back(selection, trial);
      // Only what avoids a transport can help. The same links would fail under any other tuning.
      widen(selection, *other, Cost::Transport);
    } else {
      confirm(selection, trial, Confidence::Proven);
    }
    return;
  }
  if (!isFailure(trial.outcome)) return;
  failed_.insert(selection);
  noteFailure(selection, trial);
  const auto isFallback = [&](size_t index) {
    return remedies_[index].cost >= Cost::Transport || remedies_[index].cost == Cost::None;
  };
  if (all(selection, &Remedy::equalizes) || moved(candidate.parent, trial)) {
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
  if (failed.incident && all(selection, &Remedy::equalizes) &&
      equalized(failed.spec.change) > equalized(withEqualSettings_.spec.change))
    withEqualSettings_ = failed;
}

std::optional<Trial> WorkaroundSearch::failureOfOtherCollectives(const Selection& selection) {
  const bool reroutes = std::ranges::any_of(selection, [&](size_t index) { return remedies_[index].reroutes; });
  const Workload& own = failure_.spec.workload;
  if (!divisible_ || own.script || own.collectives.empty() || (!reroutes && failure_.outcome != Outcome::Corrupt))
    return std::nullopt;
  TrialSpec spec = specWith(selection, Purpose::Confirm);
  spec.workload.collectives = collectivesMissingFrom(failure_.spec);
  spec.workload.iterations = 1;
  spec.workload.warmup_iterations = 0;
  if (spec.workload.collectives.empty()) return std::nullopt;
  const Trial trial = run_({spec}).front();
  // The user's own NCCL_ALGO may not serve these collectives at all, which is no fault of the selection.
  const bool failed = isFailure(trial.outcome) && diagnosis::warningWith(trial, {"bad-setting"}) == nullptr;
  return failed ? std::optional(trial) : std::nullopt;
}

bool WorkaroundSearch::cures(const Selection& selection, const Trial& trial) const {
  return trial.outcome == Outcome::Pass &&
         std::ranges::all_of(selection, [&](size_t index) { return remedies_[index].tookEffect(trial); });
}

bool WorkaroundSearch::all(const Selection& selection, bool Remedy::*property) const {
  return std::ranges::all_of(selection, [&](size_t index) { return remedies_[index].*property; });
}

/// Alternates the unchanged set-up with the candidate, until luck is ruled out or the candidate fails.
void WorkaroundSearch::confirm(const Selection& selection, const Trial& passed, Confidence atMost) {
  Workaround workaround{
      .change = passed.spec.change, .transports = passed.transports, .busbw = passed.busbw, .passes = 1};
  for (size_t index : selection) {
    workaround.switches.emplace_back(remedies_[index].name);
    if (!remedies_[index].caveat.empty()) workaround.caveats.push_back(remedies_[index].caveat);
  }
  published_ = selection;
  bool settled = false;
  for (Tally beside; beside.runs < kMostConfirmations && !settled && !vanished();) {
    ++beside.runs;
    beside.failures += runUnchanged() ? 1 : 0;
    if (beside.failures > 0) publish(workaround);
    if (!passAgain(selection)) return;
    ++workaround.passes;
    // Under a rare fault many candidates pass by luck, so the nth gets only 1/(n(n+1)) of the odds allowed.
    const bool steady = isSteady(result_);
    const auto tried = static_cast<double>(tried_.size());
    workaround.luck =
        std::min(1.0, steady ? tried * luckOf(beside) : tried * (tried + 1) * std::pow(0.5, beside.failures));
    settled = (all(selection, &Remedy::avoids_seen_fault) && steady) || workaround.luck < kLuckAllowed;
    if (beside.failures > 0) publish(workaround);
  }
  earned_ = settled ? atMost : Confidence::Likely;
  gatherPasses();
}

int WorkaroundSearch::passesForProof() const {
  if (rareFaultSeen_ || !isSteady(result_)) return kPassesBesideRareFault;
  return all(published_, &Remedy::avoids_seen_fault) ? 0 : kPassesWanted;
}

void WorkaroundSearch::gatherPasses() {
  if (!result_.workaround || earned_ != Confidence::Proven) return;
  while (result_.workaround->passes < passesForProof()) {
    if (std::exchange(result_.workaround->confidence, Confidence::Likely) == Confidence::Proven) onImproved_();
    if (!passAgain(published_)) return;
    ++result_.workaround->passes;
  }
  if (std::exchange(result_.workaround->confidence, Confidence::Proven) != Confidence::Proven) onImproved_();
}

/// Runs of subsets may have shown a rare fault by now. A workaround that was proven quickly is also run for a while.
void WorkaroundSearch::runWorkaroundFurther() {
  gatherPasses();
  for (double seconds = 0; result_.workaround && result_.workaround->passes < kPassesWanted;) {
    const std::optional<Trial> again = passAgain(published_);
    if (!again) return;
    ++result_.workaround->passes;
    seconds += again->seconds;
    if (seconds + again->seconds > kSecondsForFurtherPasses) return;
  }
}

std::optional<Trial> WorkaroundSearch::passAgain(const Selection& selection) {
  const Trial again = runWith(selection, Purpose::Confirm);
  if (cures(selection, again)) return again;
  rareFaultSeen_ = rareFaultSeen_ || isFailure(again.outcome);
  publish(std::nullopt);
  noteFailure(selection, again);
  widen(selection, again);
  return std::nullopt;
}

/// A worker that was killed or stopped is not the failure come back, unless the failure was just that.
bool WorkaroundSearch::runUnchanged() {
  const auto stopped = [](const Trial& one) { return one.incident && diagnosis::workerStopped(*one.incident); };
  Trial trial = runWith({}, Purpose::Confirm);
  if (stopped(trial) && !stopped(failure_)) trial = runWith({}, Purpose::Confirm);  // It is no pass either.
  const bool failed =
      (isFailure(trial.outcome) || trial.outcome == failure_.outcome) && (!stopped(trial) || stopped(failure_));
  ++result_.unchanged.runs;
  result_.unchanged.failures += failed ? 1 : 0;
  return failed;
}

TrialSpec WorkaroundSearch::specWith(const Selection& selection, Purpose purpose) const {
  TrialSpec spec = failure_.spec;
  spec.purpose = purpose;
  for (size_t index : selection) spec.change = combined(spec.change, remedies_[index].change);
  return spec;
}

Trial WorkaroundSearch::runWith(const Selection& selection, Purpose purpose) {
  if (!selection.empty()) tried_.insert(selection);
  return run_({specWith(selection, purpose)}).front();
}

void WorkaroundSearch::publish(std::optional<Workaround> workaround) {
  result_.workaround = std::move(workaround);
  onImproved_();
}

}  // namespace ncclprobe::repro
