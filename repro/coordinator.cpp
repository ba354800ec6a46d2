#include <fmt/core.h>

#include <algorithm>

#include "base/console.hpp"
#include "diagnosis/diagnosis.hpp"
#include "diagnosis/fabric_faults.hpp"
#include "repro/burn_in_clock.hpp"
#include "repro/replay/source.hpp"
#include "repro/search/search.hpp"
#include "repro/stages/preflight/gpu_queries.hpp"
#include "repro/supervisor.hpp"
#include "repro/worst_cycle.hpp"

namespace ncclprobe::repro {
namespace {

/// Runs the stages in order and then, after a failure, the search. Throws RunEnded.
class Probe : public Experiments {
 public:
  Probe(ProbeRun& probe, const Stages& stages, Observer& observer, const std::function<void(Status)>& onStatus)
      : context_{probe}, stages_(stages), evidence_(probe.evidence()), observer_(observer), onStatus_(onStatus) {}

  void runAll() {
    try {
      context_.probe.plan().duration ? runBurnIn() : runCycles();
    } catch (const RunEnded&) {
      worst_.keep(evidence_);
      throw;
    }
    if (context_.probe.plan().bisect && worthSearching()) runSearch();
    stopIdleWorkers();
  }

 private:
  void runCycles() {
    runStages();
    for (int cycle = 1; cycle < context_.probe.plan().repeat && !sawFailure(); ++cycle) runStagesAgain();
  }

  void runBurnIn() {
    BurnInClock clock(evidence_, observer_);
    try {
      runStages();
      const bool worthRepeating = testedAnything() && diagnosis::diagnose(evidence_).status != Status::Untested;
      if (!worthRepeating) observer_.note("The stages cannot test what was asked for, so they are not repeated.");
      quiet_ = true;
      while (clock.endCycle() && worthRepeating && !sawFailure() && !sawIncident()) {
        evidence_.burn_in.value().runs_left_out += worst_.dropRoutineTrials(evidence_.trials);
        runStagesAgain();
      }
    } catch (const RunEnded&) {
      clock.showProgress();
      throw;
    }
    clock.showProgress();
  }

  void runStagesAgain() {
    ProbeRun& probe = context_.probe;
    context_.trials.stopIdleWorkers();
    if (!probe.plan().onlyFabric()) context_.workers = probe.openWorkers(probe.allRanks(), Stage::Preflight);
    runStages();
  }

  void runSearch() {
    context_.probe.pool().endFirstRun();
    // The search gets a copy, because its own trials are added to the evidence. It starts from the last trial.
    Evidence known = evidence_;
    const Trial worst = *worstTrial(known.trials);
    std::erase_if(known.trials, [&](const Trial& trial) {
      return trial.spec.purpose != Purpose::Baseline || trial.spec.workload != worst.spec.workload;
    });
    std::iter_swap(worstTrial(known.trials), known.trials.end() - 1);
    try {
      search(known, *this);
    } catch (const RunEnded& ended) {
      // After a pass the search only compares speeds, and the pass stands without that.
      if (ended.end().reason != Interruption::Budget || evidence_.firstFailure() != nullptr) throw;
      if (!evidence_.search) evidence_.search.emplace();
    }
  }

  /// Every result is in by now, so the end of the budget takes nothing from it.
  void stopIdleWorkers() {
    try {
      context_.trials.stopIdleWorkers();
    } catch (const RunEnded& ended) {
      if (ended.end().reason != Interruption::Budget) throw;
    }
  }

  void runStages() {
    Stages ran;
    for (const auto& stage : stages_) {
      if (!stage->applies(context_)) continue;
      record(stage->key(), stage->run(context_));
      ran.insert(ran.begin(), stage);
    }
    for (const auto& stage : ran) {
      if (const auto result = stage->finish(context_)) record(stage->key(), *result);
    }
    context_.probe.stop(std::exchange(context_.workers, {}));
  }

  void record(Stage stage, const StageResult& result) {
    evidence_.stages[name(stage)] = result.outcome;
    if (!result.encoded.empty()) evidence_.stage_results[name(stage)] = result.encoded;
    // The observer writes to a disk, which can block for good.
    if (isFailure(result.outcome) && diagnosis::diagnose(evidence_).status == Status::Failed) onStatus_(Status::Failed);
    if (!quiet_ || worst_.isWorse(stage, result.outcome))
      onStatus_(observer_.stageEnded(stage, result.summary, since(stageStart_), evidence_));
    worst_.keep(evidence_);  // The progress line has shown this cycle's own result.
    stageStart_ = now();
  }

  std::vector<Trial> run(const std::vector<TrialSpec>& specs) override {
    std::vector<Trial> trials = context_.trials.runRound(specs);
    onStatus_(observer_.roundEnded(trials, evidence_, context_.probe.pool().budgetLeft()));
    return trials;
  }

  void improved(const SearchResult& result) override {
    const bool shrunk = result.smallest && !(evidence_.search && evidence_.search->smallest);
    if (shrunk && result.smallest->spec.workload.script)
      attachScript(evidence_, kShrunkScriptFile, result.smallest->spec);
    evidence_.search = result;
    observer_.searchImproved(evidence_);
  }

  [[nodiscard]] bool sawFailure() const {
    return std::ranges::any_of(evidence_.stages, [](const auto& stage) { return isFailure(stage.second); });
  }

  [[nodiscard]] bool testedAnything() const {
    return sawFailure() || std::ranges::any_of(evidence_.stages, [](const auto& stage) {
             return stage.first != name(Stage::Preflight) && stage.second != Outcome::NotApplicable;
           });
  }

  /// These fail no stage, but a burn-in that went on would meet them again and again.
  [[nodiscard]] bool sawIncident() const {
    const auto ofTest = [](const Incident& incident) { return incident.at.activity != Activity::Inspect; };
    return std::ranges::any_of(evidence_.incidents, ofTest) || !evidence_.unkillable_ranks.empty() ||
           std::ranges::any_of(evidence_.trials, isFailure, &Trial::outcome);
  }

  /// No setting cures a frozen process, and a GPU that holds an unkillable one is not fit for more trials. Where the
  /// budget cut the wait short, trials would blame whatever is slow to start.
  [[nodiscard]] bool worthSearching() const {
    const Trial* failure = evidence_.firstFailure();
    if (failure != nullptr) {
      const bool doubtful = failure->incident->wanted_seconds > 0 && evidence_.network.blocked.empty();
      return !doubtful && failure->incident->ranksIn(Role::Frozen).empty() && evidence_.unkillable_ranks.empty();
    }
    if (evidence_.replay) return false;  // A replay measures no speed.
    // Groups that are timed would only run into a fault that has been named already.
    if (!diagnosis::fabricErrors(evidence_).empty()) return false;
    // A run that passed is searched for slow parts, where groups can be compared and their speed means something.
    const auto outcome = evidence_.outcomeOf(Stage::Collective);
    return outcome == Outcome::Slow ||
           (outcome == Outcome::Pass && evidence_.ranks.size() > 2 && ranksSharingGpus(evidence_.ranks).empty());
  }

  StageContext context_;
  const Stages& stages_;
  Evidence& evidence_;
  Observer& observer_;
  const std::function<void(Status)>& onStatus_;
  WorstCycle worst_;
  bool quiet_ = false;  ///< After a burn-in's first cycle, a stage is shown only if it does worse than before.
  Instant stageStart_ = now();
};

std::vector<SimulatedRank> simulatedRanks(const ProbeSetup& setup, const std::vector<RankInfo>& infos) {
  std::vector<SimulatedRank> simulated(infos.size());
  if (!setup.simulate) return simulated;
  std::map<std::string, int> ranksOnHost;
  for (const RankInfo& info : infos) ++ranksOnHost[info.host];
  std::map<std::string, int> placed;
  const auto size = static_cast<int>(infos.size());
  for (int rank = 0; rank < size; ++rank) {
    const std::string& host = infos[rank].host;
    simulated[rank] = setup.simulate({rank, size, placed[host]++, ranksOnHost[host]});
  }
  return simulated;
}

std::vector<RankFacts> ranksUnderTest(const Plan& plan, const std::vector<RankInfo>& infos,
                                      const std::vector<SimulatedRank>& simulated) {
  const auto size = static_cast<int>(infos.size());
  if (!plan.ranks.empty() && plan.ranks.back() >= size) {
    throw Error(ErrorKind::Usage,
                fmt::format("--ranks: there is no rank {} in a launch of {}", plan.ranks.back(), size));
  }
  std::map<std::string, int> placed;
  std::vector<RankFacts> ranks;
  for (int rank = 0; rank < size; ++rank) {
    const std::string host = simulated[rank].host.value_or(infos[rank].host);
    const RankFacts facts{rank, host, placed[host]++, infos[rank].settings};
    if (plan.ranks.empty() || std::ranges::binary_search(plan.ranks, rank)) ranks.push_back(facts);
  }
  return ranks;
}

/// Returns the report's folder, or nothing if the run was refused before it began.
std::optional<std::string> runOrRefuse(const ProbeSetup& setup, WorkerPool& pool, Observer& observer,
                                       Evidence& evidence) {
  std::vector<SimulatedRank> simulated;
  std::optional<EarlyEnd> endedEarly;
  std::string folder;
  try {
    try {
      const std::vector<RankInfo> infos = pool.awaitRanks();
      simulated = simulatedRanks(setup, infos);
      evidence.ranks = ranksUnderTest(setup.plan, infos, simulated);
      if (setup.prepare) setup.prepare(evidence);
    } catch (const RunEnded& ended) {
      endedEarly = ended.end();
    }
    folder = observer.begin(evidence);
  } catch (const Error& error) {
    observer.refused(error);
    return std::nullopt;
  }
  evidence.early_end = endedEarly;
  if (endedEarly) return folder;

  const auto onStatus = [&](Status status) { pool.setFallback(exitCode(status), folder); };
  onStatus(Status::Untested);
  ProbeRun probe(pool, evidence, [&](int rank) { return simulated[rank].settings; });
  try {
    Probe(probe, setup.stages, observer, onStatus).runAll();
  } catch (const RunEnded& ended) {
    evidence.early_end = ended.end();
  } catch (const std::exception& error) {
    evidence.early_end = {Interruption::InternalError, error.what()};
  }
  probe.searchLogs().moveTo(evidence);
  return folder;
}

}  // namespace

Instant testsEnd(const ProbeSetup& setup) {
  const double forReport = 2 + 0.0005 * setup.launch.size.value_or(1);
  return setup.started + Seconds(setup.plan.budget - std::min(forReport, setup.plan.budget / 4));
}

void coordinate(const ProbeSetup& setup, Router& router, Observer& observer) {
  WorkerPool pool(
      router, deadlinesFor(setup.plan, router.world().size), testsEnd(setup),
      [&](const std::string& what, Seconds waited, Seconds limit) { observer.waiting(what, waited, limit); });
  Evidence evidence{.plan = setup.plan};
  Status status = Status::Untested;
  try {
    if (const auto folder = runOrRefuse(setup, pool, observer, evidence)) {
      // Every rank learns the exit code before anything is written, since a disk or a pipe can block for good.
      status = diagnosis::diagnose(evidence).status;
      pool.setFallback(exitCode(status), *folder);
      observer.offerHosts(
          [&](const std::vector<int>& ranks) { return queryGpus(pool, ranks, Seconds(setup.plan.budget)); });
      status = observer.finish(evidence);
    }
  } catch (const std::exception& error) {
    complain(fmt::format("the status is {}, but its report could not be made: {}", name(status), error.what()));
  }
  pool.shutDown(exitCode(status), !evidence.early_end || evidence.early_end->reason != Interruption::ContactLost,
                observer.shownVerdict());
}

}  // namespace ncclprobe::repro
