#include "repro/search/remedy_trials.hpp"

#include <algorithm>

#include "diagnosis/failure.hpp"
#include "repro/search/luck.hpp"
#include "repro/search/subset_trials.hpp"

namespace ncclprobe::repro {

bool isSteady(const SearchResult& result) {
  const auto always = [](Tally tally) { return tally.failures == tally.runs; };
  return always(result.unchanged) && std::ranges::all_of(result.culprits, always, &Culprit::with);
}

RemedyTrials::RemedyTrials(const RunTrials& run, const Trial& failure, const std::vector<Remedy>& remedies,
                           SearchResult& result, bool divisible)
    : run_(run),
      failure_(failure),
      remedies_(remedies),
      result_(result),
      divisible_(divisible),
      before_(result.unchanged) {}

TrialSpec RemedyTrials::specWith(const Selection& selection, Purpose purpose) const {
  TrialSpec spec = failure_.spec;
  spec.purpose = purpose;
  // A remedy that includes another comes last, so that its value stands.
  for (const bool wide : {false, true}) {
    for (size_t index : selection) {
      if (remedies_[index].includes.empty() != wide) spec.change = combined(spec.change, remedies_[index].change);
    }
  }
  return spec;
}

Trial RemedyTrials::run(const Selection& selection, Purpose purpose) {
  Trial trial = run_({specWith(selection, purpose)}).front();
  // A job can fail for a reason of its own, such as a port that is still in use.
  if (!divisible_ && trial.outcome == Outcome::NotApplicable) trial = run_({specWith(selection, purpose)}).front();
  Tally& record = records_[selection];
  const bool alike = failsAlike(trial, failure_) && !moved(failure_, trial);
  record.runs += alike || trial.outcome == Outcome::Pass ? 1 : 0;
  record.failures += alike ? 1 : 0;
  return trial;
}

Trial RemedyTrials::runUntilTrusted(const Selection& selection) {
  Trial trial = run(selection, Purpose::Candidate);
  for (int runs = 1; trial.outcome == Outcome::Pass && runs < runsToTrust(); ++runs)
    trial = run(selection, Purpose::Candidate);
  return trial;
}

/// A worker that was killed or stopped is not the failure come back, unless the failure was just that. Nor is another
/// failure of the user's command. Neither is a pass, so such a run is repeated once.
bool RemedyTrials::runUnchanged() {
  const auto stopped = [](const Trial& one) { return one.incident && diagnosis::workerStopped(*one.incident); };
  const auto unrelated = [&](const Trial& one) {
    return divisible_ ? stopped(one) && !stopped(failure_) : one.outcome != Outcome::Pass && moved(failure_, one);
  };
  Trial trial = run_({specWith({}, Purpose::Confirm)}).front();
  if (unrelated(trial)) trial = run_({specWith({}, Purpose::Confirm)}).front();
  const bool failed = (isFailure(trial.outcome) || trial.outcome == failure_.outcome) && !unrelated(trial);
  ++result_.unchanged.runs;
  result_.unchanged.failures += failed ? 1 : 0;
  return failed;
}

bool RemedyTrials::hasPassed(const Selection& selection) const {
  return tried(selection) && records_.at(selection).runs > records_.at(selection).failures;
}

bool RemedyTrials::all(const Selection& selection, bool Remedy::*property) const {
  return std::ranges::all_of(selection, [&](size_t index) { return remedies_[index].*property; });
}

bool RemedyTrials::cures(const Selection& selection, const Trial& trial) const {
  return trial.outcome == Outcome::Pass &&
         std::ranges::all_of(selection, [&](size_t index) { return remedies_[index].tookEffect(trial); });
}

bool RemedyTrials::moved(const Trial& from, const Trial& to) const {
  const auto place = [&](const Trial& trial) {
    Step at = trial.incident ? trial.incident->at : Step{};
    if (!divisible_) at = {.activity = at.activity};  // One fault may stop a job in any of its calls.
    return std::tuple(trial.outcome, at.activity, at.collective, at.bytes);
  };
  return place(from) != place(to);
}

bool RemedyTrials::vanished() const {
  return result_.unchanged.failures == 1 && result_.unchanged.runs - before_.runs >= kRunsBeforeGivingUp;
}

int RemedyTrials::runsToTrust() const {
  constexpr double kOdds = 0.9;
  constexpr int kMost = 12;
  Tally seen{result_.unchanged.runs - 1, result_.unchanged.failures - 1};  // The first failure was waited for.
  for (const Culprit& culprit : result_.culprits)
    seen = {seen.runs + culprit.with.runs, seen.failures + culprit.with.failures};
  return std::min(kMost, runsToSee(seen, kOdds));
}

Cost RemedyTrials::costOf(const Selection& selection) const {
  Cost cost = Cost::None;
  for (size_t index : selection) cost = std::max(cost, remedies_[index].cost);
  return cost;
}

Tally RemedyTrials::without(const Selection& selection) const {
  Tally sum{result_.unchanged.runs - before_.runs, result_.unchanged.failures - before_.failures};
  for (const auto& [other, record] : records_) {
    if (costOf(other) < costOf(selection)) sum = {sum.runs + record.runs, sum.failures + record.failures};
  }
  return sum;
}

}  // namespace ncclprobe::repro
