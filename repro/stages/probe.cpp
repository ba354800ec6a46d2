#include "repro/stages/probe.hpp"

#include <algorithm>

#include "repro/replay/source.hpp"
#include "repro/search/search.hpp"
#include "repro/stages/p2p_stage.hpp"
#include "repro/stages/preflight.hpp"
#include "repro/stages/trial_runner.hpp"

namespace ncclprobe::repro {
namespace {

class Probe {
 public:
  Probe(Workbench& bench, Observer& observer, const std::function<void(Status)>& onStatus)
      : bench_(bench), evidence_(bench.evidence()), observer_(observer), onStatus_(onStatus), runner_(bench) {}

  void run() {
    std::optional<Crew> crew = runPreflight(bench_);
    endStage(Stage::Preflight);
    if (!crew) return;
    runStages(*crew);
    for (int cycle = 1; cycle < bench_.plan().repeat && !sawFailure(); ++cycle) {
      crew = openCrew(bench_, bench_.allRanks(), Stage::Preflight);
      runStages(*crew);
    }
    if (bench_.plan().bisect && worthSearching()) bisect();
  }

 private:
  /// A healthy run keeps one worker a rank through all stages.
  void runStages(Crew& crew) {
    const Plan& plan = bench_.plan();
    if (plan.runs(Stage::P2p) && crew.size() == evidence_.ranks.size()) {
      runP2pStage(bench_, crew);
      endStage(Stage::P2p);
    }
    const bool haveNccl = std::ranges::none_of(
        evidence_.ranks, [](const RankFacts& rank) { return rank.identity.nccl_error.has_value(); });
    if (plan.needsNccl() && haveNccl && crew.size() == evidence_.ranks.size()) {
      runNcclStages(std::move(crew));
    } else {
      bench_.stop(crew);
    }
  }

  void runNcclStages(Crew crew) {
    TrialSpec spec{.ranks = bench_.allRanks(), .workload = bench_.plan().workload};
    if (!bench_.plan().runs(Stage::Collective)) spec.workload = {.collectives = {}};
    bool initPassed = false;
    const Trial trial = runner_.runBaseline(spec, std::move(crew), [&] {
      initPassed = true;
      evidence_.stages[name(Stage::Init)] = Outcome::Pass;
      endStage(Stage::Init);
    });
    const bool initFailed = trial.incident && trial.incident->stage == Stage::Init;  // teardown is part of it
    if (initPassed && !spec.workload.collectives.empty()) {
      evidence_.stages[name(Stage::Collective)] = initFailed ? Outcome::Pass : trial.outcome;
      endStage(Stage::Collective);
    }
    if (initFailed) {
      evidence_.stages[name(Stage::Init)] = trial.outcome;
      endStage(Stage::Init);
    }
  }

  void bisect() {
    const Evidence known = evidence_;
    const RunTrials run = [&](const std::vector<TrialSpec>& specs) {
      std::vector<Trial> trials = runner_.runRound(specs);
      onStatus_(observer_.roundEnded(trials, evidence_));
      return trials;
    };
    search(known, run, [&](const SearchResult& result) {
      const bool shrunk = result.smallest && !(evidence_.search && evidence_.search->smallest);
      if (shrunk && result.smallest->spec.workload.script)
        attachScript(evidence_, kShrunkScriptFile, result.smallest->spec);
      evidence_.search = result;
      observer_.searchImproved(evidence_);
    });
  }

  [[nodiscard]] bool sawFailure() const {
    return std::ranges::any_of(evidence_.stages, [](const auto& stage) { return isFailure(stage.second); });
  }

  /// No setting cures a frozen process, and a GPU that holds an unkillable one is not fit for more trials.
  [[nodiscard]] bool worthSearching() const {
    const Trial* failure = evidence_.firstFailure();
    if (failure != nullptr)
      return failure->incident->ranksIn(Role::Frozen).empty() && evidence_.unkillable_ranks.empty();
    if (evidence_.replay) return false;  // it measures no speed
    // A run that passed is searched for slow parts, where groups can be compared and their speed means something.
    const auto outcome = evidence_.outcomeOf(Stage::Collective);
    return outcome == Outcome::Slow ||
           (outcome == Outcome::Pass && evidence_.ranks.size() > 2 && ranksSharingGpus(evidence_.ranks).empty());
  }

  void endStage(Stage stage) {
    onStatus_(observer_.stageEnded(stage, since(stageStart_), evidence_));
    stageStart_ = now();
  }

  Workbench& bench_;
  Evidence& evidence_;
  Observer& observer_;
  const std::function<void(Status)>& onStatus_;
  TrialRunner runner_;
  Instant stageStart_ = now();
};

}  // namespace

void runProbe(Workbench& bench, Observer& observer, const std::function<void(Status)>& onStatus) {
  Probe(bench, observer, onStatus).run();
}

}  // namespace ncclprobe::repro
