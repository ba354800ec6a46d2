#include "diagnosis/outcome.hpp"

#include <algorithm>

#include "diagnosis/detectors/calls/waits.hpp"
#include "diagnosis/detectors/host/startup.hpp"
#include "diagnosis/detectors/logs/reading.hpp"
#include "diagnosis/fabric_faults.hpp"
#include "diagnosis/failure.hpp"
#include "diagnosis/link_faults.hpp"
#include "diagnosis/missing_kernels.hpp"

namespace ncclprobe::diagnosis {
namespace {

bool anyGpuLost(const Evidence& evidence) {
  return std::ranges::any_of(evidence.hosts, [](const HostFacts& host) {
    return std::ranges::any_of(host.gpus, [](const GpuFacts& gpu) { return !gpu.lost.empty(); });
  });
}

bool runFailed(const Evidence& evidence) {
  const bool passed = collectivesPassed(evidence);
  // A worker that only reads the host is not under test, and NCCL may do without a link whose raw copies fail.
  const auto counts = [&](const Incident& incident) {
    return incident.at.activity != Activity::Inspect && !isAboutLinks(evidence, incident) && !lacksKernels(incident);
  };
  const auto stageFailed = [](const auto& stage) {
    return !testsGpus(Stage(stage.first)) && stage.first != name(Stage::Fabric) && isFailure(stage.second);
  };
  const bool stalledOnce =
      neverCameBack(evidence) && evidence.firstFailure()->outcome == Outcome::Hang && evidence.network.blocked.empty();
  return (evidence.firstFailure() != nullptr && !stalledOnce) || std::ranges::any_of(evidence.incidents, counts) ||
         std::ranges::any_of(evidence.stages, stageFailed) || !fabricErrors(evidence).empty() ||
         std::ranges::count(evidence.trials, Outcome::Corrupt, &Trial::outcome) > 0 ||
         (!passed && (usedCopyFailed(evidence) || anyGpuLost(evidence))) || usedCopyWasWrong(evidence) ||
         startupFailed(evidence) || !evidence.unkillable_ranks.empty() ||
         (evidence.replay && !evidence.replay->faults.empty());
}

Status statusOfRun(const Evidence& evidence) {
  if (runFailed(evidence)) return Status::Failed;
  if (evidence.early_end || evidence.outcomeOf(Stage::Preflight).value_or(Outcome::Pass) != Outcome::Pass ||
      !ranksWithoutNccl(evidence).empty() ||
      (!evidence.trials.empty() && evidence.trials.front().outcome == Outcome::NotApplicable))
    return Status::Untested;
  // Slow raw copies and the fabric's flaws count only through their findings, since NCCL may not use those links.
  const auto flawed = [](const auto& stage) {
    if (stage.first == name(Stage::Fabric)) return false;
    return isFailure(stage.second) || (stage.second == Outcome::Slow && stage.first != name(Stage::P2p));
  };
  return std::ranges::any_of(evidence.stages, flawed) ? Status::Degraded : Status::Healthy;
}

Status statusOfJob(const Evidence& evidence) {
  const auto anyProcess = [&](auto test) {
    return evidence.calls && std::ranges::any_of(evidence.calls->processes, test);
  };
  if (evidence.logs && logs::showsFailure(*evidence.logs)) return Status::Failed;
  const auto hung = [](const ProcessCalls& one) {
    return one.source <= CallSource::Profiler && calls::waitedInVain(one) &&
           std::ranges::any_of(one.calls, &Call::outstanding);
  };
  if (anyProcess(hung) && !calls::waitsForFiles(evidence)) return Status::Failed;
  // If an attached job neither moved nor worked, a finding says so.
  const bool seen = evidence.calls && (evidence.calls->sawNccl() || !evidence.calls->samples.empty());
  const bool worked = evidence.logs ? logs::showsSuccess(evidence) : seen;
  return worked ? Status::Healthy : Status::Untested;
}

Status statusOfCommand(const Evidence& evidence) {
  if (evidence.firstFailure() != nullptr) return Status::Failed;
  return evidence.early_end || evidence.trials.empty() ? Status::Untested : Status::Healthy;
}

}  // namespace

Status statusOfOutcomes(const Evidence& evidence) {
  if (evidence.command) return statusOfCommand(evidence);
  return evidence.plan || !evidence.ranks.empty() ? statusOfRun(evidence) : statusOfJob(evidence);
}

Candidate unexplainedFailure(const Evidence& evidence) {
  Candidate failure{.title = "something failed, and ncclprobe does not know why", .basis = Basis::Outcome};
  if (const Trial* trial = evidence.firstFailure()) {
    failure.id = symptomOf(trial->outcome);
    failure.title = describeSymptom(*trial->incident);
    failure.evidence = describeFailureAndCure(evidence);
  } else if (!evidence.incidents.empty()) {
    if (evidence.incidents.front().outcome != Outcome::Crash)
      failure.id = symptomOf(evidence.incidents.front().outcome);
    failure.title = describeSymptom(evidence.incidents.front());
    failure.evidence = describeFailure(evidence.incidents.front(), nullptr);
  } else if (const Sighting* line = evidence.logs ? logs::firstError(*evidence.logs) : nullptr) {
    failure.evidence = {describe(line->first)};
  }
  for (const auto& [stage, outcome] : evidence.stages) {
    if (isFailure(outcome) && failure.evidence.empty()) failure.evidence = {stage + ": " + name(outcome)};
  }
  // It names no part, so that no node is drained or excluded for it.
  failure.scope = Scope::Fabric;
  return failure;
}

}  // namespace ncclprobe::diagnosis
