#include "repro/worst_cycle.hpp"

#include <algorithm>

#include "schema/fabric.hpp"
#include "schema/host_copies.hpp"

namespace ncclprobe::repro {
namespace {

/// What was not tested in one cycle takes nothing away from another.
int gravity(Outcome outcome) {
  if (isFailure(outcome)) return 3;
  if (outcome == Outcome::Slow) return 2;
  return outcome == Outcome::Pass ? 1 : 0;
}

/// A rate of 0 was not measured.
double lowerRate(double gbps, double other) {
  return gbps > 0 && other > 0 ? std::min(gbps, other) : std::max(gbps, other);
}

bool sameRow(const Measurement& row, const Measurement& other) {
  return std::tie(row.collective, row.type, row.op, row.bytes) ==
         std::tie(other.collective, other.type, other.op, other.bytes);
}

}  // namespace

void WorstCycle::keep(Evidence& evidence) {
  // The first two calls note this cycle's rates, which the stage's worst result may then replace.
  keepCards(evidence);
  keepHostCopies(evidence);
  keepStages(evidence);
  keepCards(evidence);
  keepHostCopies(evidence);
  keepLinks(evidence);
  keepMeasurements(evidence);
}

bool WorstCycle::isWorse(Stage stage, Outcome outcome) const {
  const auto earlier = stages_.find(name(stage));
  return earlier == stages_.end() || gravity(outcome) > gravity(earlier->second);
}

int WorstCycle::dropRoutineTrials(std::vector<Trial>& trials) {
  constexpr size_t kFirstTrials = 16;
  if (trials.size() <= kFirstTrials) return 0;
  const auto ofWholeJob = [](const Trial& trial) { return trial.spec.purpose == Purpose::Baseline; };
  const auto worst = worstTrial(trials);
  const auto fastest = std::ranges::max_element(
      trials, {}, [&](const Trial& trial) { return std::pair(ofWholeJob(trial), trial.busbw); });
  std::vector<Trial> kept;
  int dropped = 0;
  for (auto trial = trials.begin(); trial != trials.end(); ++trial) {
    if (kept.size() < kFirstTrials || trial == worst || trial == fastest) {
      kept.push_back(std::move(*trial));
    } else if (ofWholeJob(*trial) && trial->outcome == Outcome::Pass) {
      ++dropped;
    }
  }
  trials = std::move(kept);
  trialsSeen_ = trials.size();
  return dropped;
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

void WorstCycle::keepCards(Evidence& evidence) {
  std::optional<FabricResult> result = stageResult<FabricResult>(evidence);
  if (!result) return;
  for (CardResult& card : result->cards) {
    CardResult& worst = cards_.try_emplace(card.nic, card).first->second;
    const double gbps = lowerRate(card.gbps, worst.gbps);
    for (const auto& [counter, growth] : worst.counters)
      card.counters[counter] = std::max(card.counters[counter], growth);
    if (gravity(card.outcome) >= gravity(worst.outcome)) worst = card;
    worst.counters = card.counters;
    worst.gbps = gbps;
    card = worst;
  }
  evidence.stage_results[name(Stage::Fabric)] = encode(*result);
}

void WorstCycle::keepHostCopies(Evidence& evidence) {
  std::optional<HostCopies> copies = stageResult<HostCopies>(evidence);
  if (!copies) return;
  for (HostCopy& copy : copies->gpus) {
    HostCopy& worst = hostCopies_.try_emplace(copy.rank, copy).first->second;
    copy.to_host_gbps = lowerRate(copy.to_host_gbps, worst.to_host_gbps);
    copy.from_host_gbps = lowerRate(copy.from_host_gbps, worst.from_host_gbps);
    worst = copy;
  }
  evidence.stage_results[name(Stage::P2p)] = encode(*copies);
}

/// The worst trial says which rows there are, since a failed one has only those that passed.
void WorstCycle::keepMeasurements(Evidence& evidence) {
  std::vector<Trial>& trials = evidence.trials;
  if (std::exchange(trialsSeen_, trials.size()) < trials.size()) {
    std::vector<Measurement> other = evidence.measurements;
    if (worstTrial(trials) == trials.end() - 1) std::swap(other, measurements_);
    for (size_t i = 0; i < std::min(other.size(), measurements_.size()); ++i) {
      if (sameRow(other[i], measurements_[i]) && other[i].seconds > measurements_[i].seconds)
        measurements_[i] = other[i];
    }
  }
  if (!trials.empty()) evidence.measurements = measurements_;
}

std::vector<Trial>::iterator worstTrial(std::vector<Trial>& trials) {
  return std::ranges::max_element(trials, {}, [](const Trial& trial) {
    return std::tuple(trial.spec.purpose == Purpose::Baseline, gravity(trial.outcome), -trial.busbw.value_or(0));
  });
}

}  // namespace ncclprobe::repro
