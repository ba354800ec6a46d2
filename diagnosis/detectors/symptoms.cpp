// What went wrong, where no cause was found.
#include <fmt/core.h>

#include <set>

#include "diagnosis/detector.hpp"
#include "diagnosis/failure.hpp"
#include "diagnosis/link_faults.hpp"
#include "diagnosis/missing_kernels.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace {

const Trial* trialOf(const Evidence& evidence, const Incident& incident) {
  return usesNccl(incident.stage) ? evidence.firstFailure() : nullptr;
}

bool explained(const Evidence& evidence) { return evidence.search && evidence.search->explainsFailure(); }

/// Makes a finding for each incident that is led by ranks in this role.
Candidates ranksInRole(const Evidence& evidence, Role role, std::string_view verb) {
  Candidates findings;
  for (const Incident* incident : ownIncidents(evidence)) {
    if (incident->groups.front().role != role || incident->at.activity == Activity::Inspect) continue;
    if (usesNccl(incident->stage) && (explained(evidence) || (role == Role::Absent && neverCameBack(evidence))))
      continue;
    const std::vector<int> ranks = incident->ranksIn(role);
    findings.push_back({.confidence = Confidence::Proven,
                        .title = fmt::format("{} {} ({})", describeRanks(ranks), verb, describe(incident->at)),
                        .evidence = describeFailure(*incident, trialOf(evidence, *incident)),
                        .ranks = ranks,
                        .basis = Basis::Outcome});
  }
  return findings;
}

Candidates rankFrozen(const Evidence& evidence) { return ranksInRole(evidence, Role::Frozen, "froze"); }
Candidates rankCrashed(const Evidence& evidence) { return ranksInRole(evidence, Role::Crashed, "crashed"); }
Candidates rankAbsent(const Evidence& evidence) {
  Candidates findings = ranksInRole(evidence, Role::Absent, "never made the call that the others wait in");
  for (Candidate& finding : findings) finding.ruled_out_by = {"hang-unconfirmed"};
  return findings;
}

/// Counts the GPUs of the incident's ranks, and says whether a like GPU on one of their hosts could be opened.
std::pair<size_t, bool> compareGpus(const Evidence& evidence, const Incident& incident) {
  std::set<int> troubled;
  for (const Incident& other : evidence.incidents) {
    if (other.at.activity <= Activity::OpenDevice && other.at.activity != Activity::Inspect)
      troubled.insert(other.groups.front().ranks.begin(), other.groups.front().ranks.end());
  }
  std::set<std::string> gpus;
  std::set<std::pair<std::string, std::string>> models;
  for (int rank : incident.groups.front().ranks) {
    const RankFacts* facts = findRank(evidence.ranks, rank);
    if (facts == nullptr) continue;
    gpus.insert(facts->identity.gpu_uuid);
    models.emplace(facts->host, facts->identity.gpu_name);
  }
  return {gpus.size(), std::ranges::any_of(evidence.ranks, [&](const RankFacts& rank) {
            return !troubled.contains(rank.rank) && !gpus.contains(rank.identity.gpu_uuid) &&
                   models.contains({rank.host, rank.identity.gpu_name});
          })};
}

/// Says how surely the failure of a worker on its own lies in its GPU. It gives nothing if nothing points there.
std::optional<Confidence> gpuAtFault(const Evidence& evidence, const Incident& incident) {
  const std::vector<std::string>& signs = incident.groups.front().signs;
  if (knowledge::shows(signs, {"ecc", "gpu-lost", "nvlink-down"})) return Confidence::Proven;
  if (incident.at.activity != Activity::OpenDevice || lacksKernels(incident) ||
      knowledge::shows(signs, {"out-of-memory", "device-busy"}))
    return std::nullopt;
  const auto [gpus, othersWork] = compareGpus(evidence, incident);
  // Several GPUs that all give wrong data more likely share a bad driver, build or host memory.
  if (incident.outcome == Outcome::Corrupt) return othersWork || gpus == 1 ? Confidence::Proven : Confidence::Suspect;
  if (!othersWork) return std::nullopt;
  return incident.outcome == Outcome::Hang ? Confidence::Suspect : Confidence::Likely;
}

/// Finds the failures of one worker on its own, which involve no other rank.
Candidates failedAlone(const Evidence& evidence) {
  Candidates findings;
  for (const Incident& incident : evidence.incidents) {
    if (!testsGpus(incident.stage) || workerStopped(incident) || incident.at.activity == Activity::Inspect ||
        isAboutLinks(evidence, incident))
      continue;
    const std::vector<int>& ranks = incident.groups.front().ranks;
    const std::optional<Confidence> inGpu = gpuAtFault(evidence, incident);
    Candidate finding{.id = inGpu ? "gpu-failed"_cause : "worker-failed"_cause,
                      .confidence = inGpu.value_or(Confidence::Proven),
                      .title = fmt::format("{} on {}", describeSymptom(incident), describeRanks(ranks)),
                      .evidence = describeFailure(incident, nullptr),
                      .ranks = ranks,
                      .basis = Basis::Outcome};
    if (inGpu && inGpu != Confidence::Proven) finding.fix = "look for Xid lines in dmesg, and run again";
    if (incident.wanted_seconds > 0) {
      finding.confidence = Confidence::Suspect;
      finding.fix = "run again with a larger --budget, which cut this wait short";
    }
    if (lacksKernels(incident)) {
      finding.scope = Scope::Config;
      finding.title = fmt::format("this build of ncclprobe has no code for the GPU of {}", describeRanks(ranks));
      finding.fix = "build ncclprobe with a CUDA toolkit that knows this GPU";
      finding.untested = true;
    }
    findings.push_back(std::move(finding));
  }
  return findings;
}

Candidates inspectionFailed(const Evidence& evidence) {
  const auto& incidents = evidence.incidents;
  const auto incident =
      std::ranges::find(incidents, Activity::Inspect, [](const Incident& one) { return one.at.activity; });
  if (incident == incidents.end()) return {};
  const std::vector<std::string> hosts = evidence.hostsOf(incident->groups.front().ranks);
  return {{.severity = Severity::Warning,
           .confidence = Confidence::Proven,
           .title = fmt::format("{} on {}", describeSymptom(*incident), describeList(hosts)),
           .evidence = describeFailure(*incident, nullptr),
           .hosts = hosts}};
}

Candidates unexplained(const Evidence& evidence) {
  const Trial* failure = evidence.firstFailure();
  if (failure == nullptr || failure->outcome == Outcome::Crash || explained(evidence)) return {};
  const Incident& incident = *failure->incident;
  const Role leader = incident.groups.front().role;
  if (leader == Role::Frozen || leader == Role::Absent) return {};
  Candidate finding{.id = symptomOf(failure->outcome),
                    .confidence = Confidence::Proven,
                    .title = describeSymptom(incident),
                    .evidence = describeFailureAndCure(evidence),
                    .ruled_out_by = {"shm-too-small", "stall-not-repeated", "hang-unconfirmed"},
                    .basis = Basis::Outcome};
  // The rank that sees wrong data or loses a peer need not be the one at fault.
  const std::vector<int> failed = incident.ranksIn(Role::Failed);
  if (!failed.empty() && failed.size() < failure->spec.ranks.size()) {
    finding.ranks = failed;
    finding.title += " on " + describeRanks(failed);
  }
  if (evidence.search && evidence.search->finished && !neverCameBack(evidence))
    finding.title += ", and no setting that was tried cures it";
  if (evidence.plan && evidence.plan->bisect && evidence.early_end) {
    finding.fix = evidence.early_end->reason == Interruption::Budget
                      ? "run it again with a larger --budget, so that the search for the cause can finish"
                      : "run it again, and let the search for the cause finish";
  } else if (evidence.plan && !evidence.plan->bisect) {
    finding.fix = "run it again without --no-bisect, to search for the cause";
  }
  return {finding};
}

Candidates stallNotRepeated(const Evidence& evidence) {
  const Trial* failure = evidence.firstFailure();
  if (!neverCameBack(evidence) || failure->outcome != Outcome::Hang) return {};
  return {{.severity = Severity::Warning,
           .confidence = Confidence::Suspect,
           .title = fmt::format("a stall came once and never again ({})", describeSymptom(*failure->incident)),
           .evidence = describeFailureAndCure(evidence)}};
}

}  // namespace

Detectors symptomDetectors() {
  return {
      {"rank-frozen", rankFrozen}, {"rank-crashed", rankCrashed},           {"rank-absent", rankAbsent},
      {"gpu-failed", failedAlone}, {"inspection-failed", inspectionFailed}, {"stall-not-repeated", stallNotRepeated},
      {"nccl-error", unexplained}};
}

}  // namespace ncclprobe::diagnosis
