#include "repro/search/subset_trials.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/text.hpp"
#include "model/topology.hpp"

namespace ncclprobe::repro {
namespace {

constexpr double kMissAllowed = 0.02;
constexpr int kMostRepeats = 30;
constexpr double kSlowBelowPeers = 0.5;
constexpr double kFarBelowFastest = 0.2;

/// Gives "NET/IB P2P/CUMEM". It leaves out GPUDirect, so that a host without it is compared with the others.
std::string pathsOf(const Trial& trial) {
  std::set<std::string> paths;
  for (const std::string& transport : trial.transports)
    paths.insert(transport.substr(0, transport.find('/', transport.find('/') + 1)));
  return join({paths.begin(), paths.end()}, " ");
}

}  // namespace

std::set<std::string> transportKinds(const Trial& trial) {
  std::set<std::string> kinds;
  for (const std::string& transport : trial.transports) kinds.insert(transport.substr(0, transport.find('/')));
  return kinds;
}

Ranks ranksWithout(const Ranks& ranks, const Ranks& out) {
  Ranks rest;
  std::ranges::set_difference(ranks, out, std::back_inserter(rest));
  return rest;
}

double luckOf(Tally failing) {
  // At any failure rate, one side alone fails a pair of runs with odds of 1/4 at most, and does so before the other
  // side fails with odds of 1/2 at most. Either count may end a test, hence the factor of two.
  return std::min(1.0, 2 * std::pow(failing.failures == failing.runs ? 0.25 : 0.5, failing.failures));
}

bool failsAlike(const Trial& trial, const Trial& reference) {
  if (trial.outcome != reference.outcome || !trial.incident || !reference.incident) return false;
  if (trial.incident->stage != reference.incident->stage) return false;
  // A reference that failed while it was connecting has not logged all its transports; NVLS stands on P2P.
  std::set<std::string> allowed = transportKinds(reference);
  if (allowed.contains("NVLS")) allowed.insert("P2P");
  return !connected(reference) || std::ranges::includes(allowed, transportKinds(trial));
}

SubsetTrials::SubsetTrials(const Evidence& known, const RunTrials& run, const Trial& reference, Tally reruns)
    : known_(known),
      topology_(known),
      run_(run),
      reference_(reference),
      reruns_(reruns),
      intermittent_(reruns.failures < reruns.runs) {
  note(reference);
}

void SubsetTrials::adopt(const std::vector<Trial>& trials) {
  for (const Trial& trial : trials) {
    if (!records_.contains(trial.spec.ranks)) note(trial);
  }
  findUsualRates();
}

std::vector<Answer> SubsetTrials::ask(const std::vector<Ranks>& sets) {
  for (auto open = undecided(sets); !open.empty(); open = undecided(sets)) runOnce(open);
  std::vector<Answer> answers;
  answers.reserve(sets.size());
  for (const Ranks& set : sets) answers.push_back(soFar(set).value_or(Answer::Unclear));
  return answers;
}

std::optional<size_t> SubsetTrials::findFailing(const std::vector<Ranks>& sets) {
  while (true) {
    const auto failing =
        std::ranges::find_if(sets, [&](const Ranks& set) { return decided(set) && soFar(set) == Answer::Fails; });
    if (failing != sets.end()) return failing - sets.begin();
    const std::vector<Ranks> open = undecided(sets);
    if (open.empty()) return std::nullopt;
    runOnce(open);
  }
}

void SubsetTrials::runOnce(const std::vector<Ranks>& sets) {
  for (std::vector<Ranks> waiting = sets; !waiting.empty();) waiting = runRound(std::move(waiting));
}

std::vector<Ranks> SubsetTrials::runRound(std::vector<Ranks> sets) {
  std::vector<bool> taken(known_.ranks.back().rank + 1);
  std::vector<TrialSpec> round;
  std::erase_if(sets, [&](const Ranks& set) {
    if (std::ranges::any_of(set, [&](int rank) { return taken[rank]; })) return false;
    for (int rank : set) taken[rank] = true;
    round.push_back(specOf(set));
    return true;
  });
  for (const Trial& trial : run_(round)) note(trial);
  findUsualRates();
  return sets;
}

void SubsetTrials::findUsualRates() {
  if (!seeksSlowness()) return;
  std::map<std::string, std::vector<double>> rates;
  for (const auto& [set, record] : records_) {
    if (record.best_rate > 0) rates[record.shape].push_back(record.best_rate);
  }
  for (auto& [shape, alike] : rates) {
    std::ranges::sort(alike);
    // Where nearly all sets are far slower than the fastest, that one shows what is usual.
    const double quartile = alike[alike.size() * 3 / 4];
    usualRates_[shape] = quartile < kFarBelowFastest * alike.back() ? alike.back() : quartile;
  }
}

bool SubsetTrials::failsSending(const Ranks& set, const Ranks& senders) {
  const Trial& failed = trialOf(set);
  if (!failed.incident || failed.incident->at.activity != Activity::Collective) return false;
  // A broadcast starts at the communicator's first rank, and never returns to it.
  TrialSpec spec = failed.spec;
  spec.purpose = Purpose::Subset;
  spec.ranks = senders;
  std::ranges::copy(ranksWithout(set, senders), std::back_inserter(spec.ranks));
  spec.workload.script.reset();
  spec.workload.calls.clear();
  spec.workload.collectives = {Collective::Broadcast};
  spec.workload.min_bytes = spec.workload.max_bytes = failed.incident->at.bytes;
  for (int run = 0; run < 2 * repeats() - 1; ++run) {
    if (failsAlike(run_({spec}).front(), failed)) return true;
  }
  return false;
}

void SubsetTrials::note(const Trial& trial) {
  Record& record = records_[trial.spec.ranks];
  const bool failed = failsAlike(trial, reference_);
  const bool passed = trial.outcome == Outcome::Pass || trial.outcome == Outcome::Slow;
  // A worker's death is evidence about that process alone, unless it comes again.
  if (!failed && trial.outcome == Outcome::Crash && !std::exchange(record.died, true)) return;
  if (!failed && trial.incident) record.other_failure = trial;
  if (record.tally.failures > 0) {
    ++reruns_.runs;
    reruns_.failures += failed ? 1 : 0;
  }
  if (failed || record.tally.failures == 0) record.trial = trial;
  ++record.tally.runs;
  record.tally.failures += failed ? 1 : 0;
  record.unclear = record.unclear || (!failed && !passed);
  intermittent_ = intermittent_ || (record.tally.failures > 0 && record.tally.failures < record.tally.runs);
  if (!seeksSlowness() || !passed) return;
  record.best_rate = std::max(record.best_rate, trial.busbw.value_or(0));
  record.shape = topology_.shapeOf(trial.spec.ranks) + pathsOf(trial);
}

std::optional<Answer> SubsetTrials::soFar(const Ranks& set) const {
  const auto found = records_.find(set);
  if (found == records_.end() || found->second.tally.runs == 0) return std::nullopt;
  const Record& record = found->second;
  if (record.tally.failures > 0 || slow(record)) return Answer::Fails;
  return record.unclear ? Answer::Unclear : Answer::Passes;
}

bool SubsetTrials::passedWithin(const Ranks& set) const {
  return !seeksSlowness() && soFar(set) != Answer::Fails && std::ranges::any_of(records_, [&](const auto& entry) {
    return std::ranges::includes(entry.first, set) && soFar(entry.first) == Answer::Passes && decided(entry.first);
  });
}

Tally SubsetTrials::tally(const Ranks& set) const {
  const auto found = records_.find(set);
  if (found == records_.end()) return {};
  const Record& record = found->second;
  return slow(record) ? Tally{record.tally.runs, record.tally.runs} : record.tally;
}

const Trial* SubsetTrials::otherFailureOf(const Ranks& set) const {
  const std::optional<Trial>& other = records_.at(set).other_failure;
  return other ? &*other : nullptr;
}

bool SubsetTrials::comparable(const Ranks& passed, const Ranks& failed) const {
  if (seeksSlowness()) return records_.at(passed).shape == records_.at(failed).shape;
  return passed.size() >= failed.size() &&
         std::ranges::includes(trialOf(passed).transports, trialOf(failed).transports);
}

TrialSpec SubsetTrials::specOf(const Ranks& set) const {
  return {Purpose::Subset, reference_.spec.change, set, reference_.spec.workload};
}

std::vector<TrialSpec> SubsetTrials::specsToDecide(const std::vector<Ranks>& sets) const {
  std::vector<TrialSpec> specs;
  for (const Ranks& set : undecided(sets))
    specs.insert(specs.end(), std::max(0, repeats() - tally(set).runs), specOf(set));
  return specs;
}

std::vector<Trial> SubsetTrials::trials() const {
  std::vector<Trial> trials;
  for (const auto& [set, record] : records_) {
    if (record.tally.runs > 0) trials.push_back(record.other_failure.value_or(record.trial));
  }
  return trials;
}

std::vector<Ranks> SubsetTrials::slowSets() const {
  std::vector<Ranks> sets;
  for (const auto& [set, record] : records_) {
    if (slow(record)) sets.push_back(set);
  }
  return sets;
}

std::pair<double, double> SubsetTrials::rates(const Ranks& set) const {
  const Record& record = records_.at(set);
  const auto usual = usualRates_.find(record.shape);
  return {record.best_rate, usual == usualRates_.end() ? 0 : usual->second};
}

int SubsetTrials::repeats() const {
  if (!intermittent_) return 1;
  const double rate =
      std::min(0.5, (reruns_.failures + 1.0) / (reruns_.runs + 4.0));  // This errs towards a rare fault.
  return std::min(kMostRepeats, static_cast<int>(std::ceil(std::log(kMissAllowed) / std::log(1 - rate))));
}

/// A set is judged by its best run, because noise only ever makes a run slower.
bool SubsetTrials::slow(const Record& record) const {
  const auto usual = usualRates_.find(record.shape);
  return usual != usualRates_.end() && record.best_rate > 0 && record.best_rate < kSlowBelowPeers * usual->second;
}

bool SubsetTrials::decided(const Ranks& set) const {
  const auto answer = soFar(set);
  // One slow run may be noise, and one death may have come from outside unless every failure so far has come again.
  const bool deathsRecur = reruns_.failures > 0 && !intermittent_;
  if (answer == Answer::Fails)
    return tally(set).runs > (seeksSlowness() || (reference_.outcome == Outcome::Crash && !deathsRecur) ? 1 : 0);
  return answer == Answer::Unclear || (answer && tally(set).runs >= repeats());
}

std::vector<Ranks> SubsetTrials::undecided(const std::vector<Ranks>& sets) const {
  std::set<Ranks> seen;
  std::vector<Ranks> open;
  for (const Ranks& set : sets) {
    if (!decided(set) && seen.insert(set).second) open.push_back(set);
  }
  return open;
}

}  // namespace ncclprobe::repro
