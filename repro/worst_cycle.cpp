#include "repro/worst_cycle.hpp"

#include <algorithm>

namespace ncclprobe::repro {
namespace {

/// What was not tested in one cycle takes nothing away from another.
int gravity(Outcome outcome) {
  if (isFailure(outcome)) return 3;
  if (outcome == Outcome::Slow) return 2;
  return outcome == Outcome::Pass ? 1 : 0;
}

}  // namespace

void WorstCycle::keep(Evidence& evidence) {
  keepStages(evidence);
  keepLinks(evidence);
  keepMeasurements(evidence);
}

void WorstCycle::keepStages(Evidence& evidence) {
  for (const auto& [stage, earlier] : stages_) {
    if (gravity(earlier) <= gravity(evidence.stages[stage])) continue;
    evidence.stages[stage] = earlier;
    if (results_.contains(stage)) evidence.stage_results[stage] = results_[stage];
  }
  stages_ = evidence.stages;
  results_ = evidence.stage_results;
}

void WorstCycle::keepLinks(Evidence& evidence) {
  const auto badness = [](const LinkResult& link) { return std::pair(gravity(link.outcome), -link.bestGbps()); };
  for (const LinkResult& link : evidence.links) {
    LinkResult& worst = links_.try_emplace(link.link, link).first->second;
    if (badness(link) > badness(worst)) worst = link;
  }
  evidence.links.clear();
  for (const auto& [ends, link] : links_) evidence.links.push_back(link);
}

void WorstCycle::keepMeasurements(Evidence& evidence) {
  std::vector<Trial>& trials = evidence.trials;
  const bool added = std::exchange(trialsSeen_, trials.size()) < trials.size();
  if (added && worstTrial(trials) == trials.end() - 1) measurements_ = evidence.measurements;
  if (!trials.empty()) evidence.measurements = measurements_;
}

std::vector<Trial>::iterator worstTrial(std::vector<Trial>& trials) {
  return std::ranges::max_element(trials, {}, [](const Trial& trial) {
    return std::tuple(trial.spec.purpose == Purpose::Baseline, gravity(trial.outcome), -trial.busbw.value_or(0));
  });
}

}  // namespace ncclprobe::repro
