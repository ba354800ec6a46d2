// What went wrong, where no cause was found.
#include <fmt/core.h>

#include "diagnosis/catalogue.hpp"
#include "diagnosis/trial_facts.hpp"
#include "model/text.hpp"

namespace ncclprobe::diagnosis {
namespace {

const Trial* trialOf(const Evidence& evidence, const Incident& incident) {
  return incident.stage >= Stage::Init ? evidence.firstFailure() : nullptr;
}

bool explained(const Case& seen) { return seen.evidence.search && seen.evidence.search->workaround; }

bool neverCameBack(const Evidence& evidence) {
  const auto failures =
      std::ranges::count_if(evidence.trials, [](const Trial& trial) { return isFailure(trial.outcome); });
  return evidence.search && evidence.search->finished && evidence.search->unchanged.runs > 1 && failures == 1;
}

/// A finding for each incident that is led by ranks in this role.
Findings ranksInRole(const Case& seen, Role role, std::string_view verb) {
  Findings findings;
  for (const Incident* incident : ownIncidents(seen.evidence)) {
    if (incident->groups.front().role != role || incident->at.activity == Activity::Inspect) continue;
    if (incident->stage >= Stage::Init && (explained(seen) || (role == Role::Absent && neverCameBack(seen.evidence))))
      continue;
    const std::vector<int> ranks = incident->ranksIn(role);
    findings.push_back({.confidence = Confidence::Proven,
                        .title = fmt::format("{} {} ({})", describeRanks(ranks), verb, describe(incident->at)),
                        .evidence = describeFailure(*incident, trialOf(seen.evidence, *incident)),
                        .ranks = ranks});
  }
  return findings;
}

Findings rankFrozen(const Case& seen) { return ranksInRole(seen, Role::Frozen, "froze"); }
Findings rankCrashed(const Case& seen) { return ranksInRole(seen, Role::Crashed, "crashed"); }
Findings rankAbsent(const Case& seen) {
  return ranksInRole(seen, Role::Absent, "never made the call that the others wait in");
}

/// Failures of one worker on its own, which involve no other rank.
Findings gpuFailed(const Case& seen) {
  Findings findings;
  for (const Incident& incident : seen.evidence.incidents) {
    const RankGroup& group = incident.groups.front();
    const bool onLink = incident.stage == Stage::P2p && seen.found("p2p-broken");
    if (group.role == Role::Frozen || group.role == Role::Crashed || incident.at.activity == Activity::Inspect ||
        onLink)
      continue;
    findings.push_back({.confidence = Confidence::Proven,
                        .title = fmt::format("{} on {}", describeSymptom(incident), describeRanks(group.ranks)),
                        .evidence = describeFailure(incident, nullptr),
                        .ranks = group.ranks});
  }
  return findings;
}

Findings inspectionFailed(const Case& seen) {
  const auto& incidents = seen.evidence.incidents;
  const auto incident =
      std::ranges::find(incidents, Activity::Inspect, [](const Incident& one) { return one.at.activity; });
  if (incident == incidents.end()) return {};
  const std::vector<std::string> hosts = seen.evidence.hostsOf(incident->groups.front().ranks);
  return {{.severity = Severity::Warning,
           .confidence = Confidence::Proven,
           .title = fmt::format("{} on {}", describeSymptom(*incident), describeList(hosts)),
           .evidence = describeFailure(*incident, nullptr),
           .hosts = hosts}};
}

Findings unexplained(const Case& seen, Outcome outcome) {
  const Evidence& evidence = seen.evidence;
  const Trial* failure = evidence.firstFailure();
  if (failure == nullptr || failure->outcome != outcome || explained(seen)) return {};
  const Incident& incident = *failure->incident;
  const Role leader = incident.groups.front().role;
  if (leader == Role::Frozen || leader == Role::Absent || seen.found("shm-too-small") ||
      seen.found("stall-not-repeated"))
    return {};
  Finding finding{.confidence = Confidence::Proven,
                  .title = describeSymptom(incident),
                  .evidence = describeFailureAndCure(evidence)};
  // The rank that sees wrong data or loses a peer need not be the one at fault.
  const std::vector<int> failed = incident.ranksIn(Role::Failed);
  if (!failed.empty() && failed.size() < failure->spec.ranks.size()) {
    finding.ranks = failed;
    finding.title += " on " + describeRanks(failed);
  }
  if (evidence.search && evidence.search->finished && !neverCameBack(evidence))
    finding.title += ", and no setting cures it";
  return {finding};
}

Findings stallNotRepeated(const Case& seen) {
  const Trial* failure = seen.evidence.firstFailure();
  if (failure == nullptr || failure->outcome != Outcome::Hang || !neverCameBack(seen.evidence)) return {};
  return {{.severity = Severity::Warning,
           .confidence = Confidence::Suspect,
           .title = fmt::format("a stall came once and never again ({})", describeSymptom(*failure->incident)),
           .evidence = describeFailureAndCure(seen.evidence)}};
}

Findings ncclHang(const Case& seen) { return unexplained(seen, Outcome::Hang); }
Findings ncclError(const Case& seen) { return unexplained(seen, Outcome::Error); }
Findings dataCorrupt(const Case& seen) { return unexplained(seen, Outcome::Corrupt); }

}  // namespace

std::vector<Cause> symptomCauses() {
  return {
      {"rank-frozen", Scope::Host, "A rank's process stopped running",
       "The process was stopped by a signal, or none of its threads ran any more. The other ranks only wait for it.",
       "find what stopped it: a debugger, a signal, a frozen cgroup, or a host that is out of memory", rankFrozen},
      {"rank-crashed", Scope::Host, "A rank's process died",
       "The process ended by a signal or exited. The other ranks only lost their peer.",
       "read that rank's log, and dmesg on its host for the OOM killer and Xid lines", rankCrashed},
      {"rank-absent", Scope::Application, "A rank never joined a collective",
       "The other ranks wait in a call that this rank has not made.",
       "look at that rank's stack: it is busy or blocked elsewhere", rankAbsent},
      {"gpu-failed", Scope::Gpu, "A GPU fails on its own",
       "Opening the GPU or using its own memory failed or hung, with no other rank involved.",
       "look for Xid lines in dmesg, then reset the GPU or reboot; if it stays, replace the GPU", gpuFailed},
      {"inspection-failed", Scope::Host, "A host's facts could not be read",
       "NVML hung or crashed, as it does when a GPU has fallen off the bus. NCCL uses NVML too.",
       "see whether nvidia-smi answers on that host, and look for Xid lines in dmesg", inspectionFailed},
      {"stall-not-repeated", Scope::Fabric, "A stall that did not come back",
       "One run stalled and all later ones passed: a rare fault, or a host that was very busy for a moment.",
       "run again with --repeat 50, and a --budget to match", stallNotRepeated},
      {"nccl-hang", Scope::Fabric, "NCCL hangs", "Ranks wait inside NCCL and make no progress. No workaround is known.",
       "send this report to NVIDIA or your vendor", ncclHang},
      {"nccl-error", Scope::Fabric, "NCCL reports an error", "A call failed, and no workaround is known.",
       "start from the first warning in the evidence; send this report to NVIDIA or your vendor", ncclError},
      {"data-corrupt", Scope::Fabric, "A collective gives wrong data",
       "NCCL reported success, but the result is wrong. No workaround is known.",
       "do not train on these ranks; send this report to NVIDIA or your vendor", dataCorrupt},
  };
}

}  // namespace ncclprobe::diagnosis
