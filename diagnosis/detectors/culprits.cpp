// What experiments on subsets of the ranks show.
#include <fmt/core.h>

#include <algorithm>

#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/host/tested_host.hpp"
#include "diagnosis/failure.hpp"
#include "diagnosis/link_faults.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace {

std::string describeGpu(const Evidence& evidence, int rank) {
  const RankFacts& facts = *findRank(evidence.ranks, rank);
  return fmt::format("rank {} (GPU {} on {})", rank, facts.identity.pci, facts.host);
}

std::string describeCondition(const Evidence& evidence, const Culprit& culprit) {
  switch (culprit.kind) {
    case CulpritKind::Gpu:
      return describeGpu(evidence, culprit.ranks.front()) + " takes part";
    case CulpritKind::Host:
      return culprit.hosts.front() + " takes part";
    case CulpritKind::GpuPair:
      return fmt::format(fmt::runtime(culprit.links.size() == 1 ? "{} sends to {}" : "{} talks to {}"),
                         describeGpu(evidence, culprit.links[0][0]), describeGpu(evidence, culprit.links[0][1]));
    default:
      return describeMembers(culprit) + " take part together";
  }
}

/// Leaving the culprits out is a workaround too, so it says how that went.
std::optional<std::string> describePassingRest(const Evidence& evidence) {
  const Trial* trial = passWithoutCulprits(evidence);
  if (trial == nullptr) return std::nullopt;
  std::vector<int> out;
  for (const RankFacts& rank : evidence.ranks) {
    if (!std::ranges::binary_search(trial->spec.ranks, rank.rank)) out.push_back(rank.rank);
  }
  return fmt::format("without {}, the rest passed{}", describeRanks(out), atItsRate(evidence, *trial));
}

std::string nameOfCulprit(const Culprit& culprit) {
  if (culprit.kind == CulpritKind::Host) return culprit.hosts.front();
  if (culprit.kind == CulpritKind::Gpu) return describeRanks(culprit.ranks);
  return culprit.kind == CulpritKind::Group ? "this group" : "this pair";
}

/// Gives the first failure of a group with the culprit, if every such failure was the death of a worker.
const Incident* onlyCrash(const Evidence& evidence, const Culprit& culprit) {
  const Incident* crash = nullptr;
  for (const Trial& trial : evidence.trials) {
    if (!trial.incident || !takesPart(culprit, evidence.ranks, trial.spec.ranks)) continue;
    if (trial.outcome != Outcome::Crash) return nullptr;
    if (crash == nullptr) crash = &*trial.incident;
  }
  return crash;
}

std::string repairOfSlowPart(const Culprit& culprit) {
  if (culprit.kind == CulpritKind::Gpu) return "check that GPU's PCIe width, NVLinks, clocks and network card";
  if (culprit.kind == CulpritKind::Host) return {};
  return culprit.hosts.size() == 1 ? "check the NVLinks and PCIe switches between these GPUs"
                                   : "check the cables, switch ports and routes between these hosts";
}

/// The setting that cures the failure shows which path of the culprit is bad. It gives nothing where the cause's own
/// fix fits.
std::string repairOf(const Evidence& evidence, const Culprit& culprit) {
  if (culprit.confidence != Confidence::Proven)
    return "this is not proven, so replace nothing yet: run again with more GPUs or hosts, or a larger --budget";
  if (culprit.usual_busbw > 0) return repairOfSlowPart(culprit);
  if (onlyCrash(evidence, culprit) != nullptr) {
    return "software can cause a crash too, so replace nothing unless dmesg has Xid lines for it; otherwise, send "
           "this report with the crashed worker's log";
  }
  if (culprit.hosts.size() != 1) return {};
  const std::string& host = culprit.hosts.front();
  if (curedAs(evidence, "ib-transport-broken") != nullptr) {
    return fmt::format(
        "it fails only over InfiniBand or RoCE, so check the network cards of {}, their cables and their switch ports "
        "(ibstat, dmesg)",
        host);
  }
  if (std::string repair = peerCopyRepair(evidence, culprit); !repair.empty()) return repair;
  if (culprit.kind == CulpritKind::Gpu)
    return "look for that GPU's Xid lines in dmesg; then reset, reseat or replace it";
  return culprit.kind == CulpritKind::Host
             ? fmt::format("check the network cards, cables, driver and dmesg of {}, and reboot it", host)
             : "";
}

Candidate blameCulprit(const Evidence& evidence, const Culprit& culprit) {
  const bool slow = culprit.usual_busbw > 0;
  const Trial* failure = evidence.firstFailure();
  const std::string symptom = slow                                             ? "NCCL is slow"
                              : !culprit.symptom.empty() || failure == nullptr ? culprit.symptom
                                                                               : describeSymptom(*failure->incident);
  Candidate finding{.severity = slow ? Severity::Warning : Severity::Error,
                    .confidence = culprit.confidence,
                    .title = fmt::format("{} when {}", symptom, describeCondition(evidence, culprit)),
                    .ranks = culprit.kind == CulpritKind::GpuPair ? std::vector<int>{} : culprit.ranks,
                    .hosts = culprit.hosts,
                    .links = culprit.links,
                    .basis = Basis::Subsets};
  const std::string who = nameOfCulprit(culprit);
  if (slow) {
    finding.evidence.push_back(fmt::format("groups with {} reached at most {} in {}, and other groups of that size {}",
                                           who, formatRate(culprit.busbw), counted(culprit.with.runs, "run"),
                                           formatRate(culprit.usual_busbw)));
  } else if (culprit.with.runs > 0) {
    finding.evidence.push_back(
        fmt::format("with {}, {}; with another {} instead, {} (the odds of that by luck are under {:.1f}%)", who,
                    describeFailures(culprit.with), culprit.ranks.empty() && culprit.links.empty() ? "host" : "GPU",
                    describeFailures({culprit.without.runs, 0}), 100 * culprit.luck + 0.05));
  } else if (failure != nullptr) {  // The search ended before the proof began.
    const auto groups = [&](bool with) {
      return countRuns(evidence, failure->outcome, [&](const Trial& trial) {
        return trial.spec.purpose == Purpose::Subset && takesPart(culprit, evidence.ranks, trial.spec.ranks) == with;
      });
    };
    if (const Tally with = groups(true), without = groups(false); with.runs > 0 && without.runs > 0) {
      finding.evidence.push_back(fmt::format("in smaller groups with {}, {}; without it, {}", who,
                                             describeFailures(with), describeFailures(without)));
    }
  }
  if (const Incident* crash = slow ? nullptr : onlyCrash(evidence, culprit); crash != nullptr && !crash->groups.empty())
    finding.evidence.push_back(describe(crash->groups.front()));
  if (culprit.transport_changed)
    finding.evidence.emplace_back("but the groups that passed used other transports, so they do not settle it");
  if (culprit.partners > 0) {
    finding.evidence.push_back(fmt::format("NCCL {} with {}, each of which {} without {}", slow ? "was slow" : "failed",
                                           counted(culprit.partners, "different partner"), slow ? "was fast" : "passed",
                                           who));
  }
  finding.fix = repairOf(evidence, culprit);
  if (slow) return finding;
  if (culprit.fewest_ranks > 2)
    finding.evidence.push_back(fmt::format("no group of fewer than {} ranks was seen to fail", culprit.fewest_ranks));
  for (std::string& line : describeFailureAndCure(evidence)) {
    if (std::ranges::count(finding.evidence, line) == 0) finding.evidence.push_back(std::move(line));
  }
  return finding;
}

CauseId causeOf(const Culprit& culprit) {
  if (culprit.usual_busbw > 0) return "slower-than-peers";
  if (culprit.kind == CulpritKind::Gpu) return "gpu-at-fault";
  if (culprit.kind == CulpritKind::Host) return "host-at-fault";
  if (culprit.kind == CulpritKind::Group) return "group-at-fault";
  return "link-at-fault";
}

Candidates namedCulprits(const Evidence& evidence) {
  Candidates findings;
  if (!evidence.search) return findings;
  const auto rest = describePassingRest(evidence);
  for (const Culprit& culprit : evidence.search->culprits) {
    if (!culprit.named()) continue;
    Candidate& finding = findings.emplace_back(blameCulprit(evidence, culprit));
    finding.id = causeOf(culprit);
    if (rest && culprit.usual_busbw <= 0) finding.evidence.push_back(*rest);
    if (culprit.usual_busbw > 0 && culprit.kind != CulpritKind::Host)
      finding.scope = culprit.kind == CulpritKind::Gpu ? Scope::Gpu : Scope::Link;
  }
  return findings;
}

const Culprit* unnamed(const Evidence& evidence, CulpritKind kind) {
  if (!evidence.search) return nullptr;
  const auto found = std::ranges::find_if(evidence.search->culprits, [&](const Culprit& culprit) {
    return culprit.kind == kind && culprit.usual_busbw <= 0;
  });
  return found == evidence.search->culprits.end() ? nullptr : &*found;
}

bool failureHasCulprit(const Evidence& evidence) {
  return evidence.search && std::ranges::any_of(evidence.search->culprits, [](const Culprit& culprit) {
           return culprit.named() && culprit.usual_busbw <= 0;
         });
}

/// Whatever still fails without the culprits is a fault of its own.
Candidates restFails(const Evidence& evidence) {
  if (!evidence.search || !(failureHasCulprit(evidence) || usedCopyFailed(evidence))) return {};
  const std::vector<Remainder>& remainders = evidence.search->remainders;
  const auto rest =
      std::ranges::find_if(remainders, [](const Remainder& one) { return one.trial.incident.has_value(); });
  if (rest == remainders.end() || !rest->trial.incident) return {};
  const Incident& incident = *rest->trial.incident;
  const std::vector<int>& ranks = rest->trial.spec.ranks;
  Candidate finding{
      .id = incident.outcome == Outcome::Crash ? "nccl-error" : symptomOf(incident.outcome),
      .scope = Scope::Fabric,
      .title = fmt::format("the rest fails too: {} on {}", describeSymptom(incident), describeRanks(ranks)),
      .evidence = describeFailure(incident, &rest->trial),
      .settle = fmt::format("ncclprobe ... --ranks {}  # launched as before", formatRanges(ranks)),
      .basis = Basis::Outcome};
  finding.fix = "leaving the culprits out is not enough; search the rest with --ranks " + formatRanges(ranks);
  if (const auto& cure = rest->workaround) {
    finding.fix = fmt::format("leave the culprits out and set {}: the rest then passed {}, at an unknown cost in speed",
                              describe(cure->change), counted(cure->passes, "run"));
    finding.evidence.insert(finding.evidence.end(), cure->caveats.begin(), cure->caveats.end());
  }
  return {finding};
}

Candidates restUntested(const Evidence& evidence) {
  if (!evidence.search || !evidence.search->remainders_pending || !failureHasCulprit(evidence)) return {};
  return {note("the search ended before all the rest had run without the culprits, so there may be more faults")};
}

Candidates inseparable(const Evidence& evidence) {
  const Culprit* culprit = unnamed(evidence, CulpritKind::Inseparable);
  if (culprit == nullptr) return {};
  return {
      {.confidence = Confidence::Suspect,
       .title = fmt::format("no experiment here can tell {} apart, or from the link between them",
                            culprit->hosts.size() > 1 ? describeList(culprit->hosts) : describeRanks(culprit->ranks)),
       .ranks = culprit->ranks,
       .hosts = culprit->hosts}};
}

Candidates nobodyAtFault(const Evidence& evidence) {
  const Culprit* culprit = unnamed(evidence, CulpritKind::Nobody);
  if (culprit == nullptr || failureHasCulprit(evidence)) return {};
  const std::string how = culprit->fewest_ranks > 2
                              ? fmt::format("the smallest group that failed has {} ranks", culprit->fewest_ranks)
                              : "other ranks fail in the same way";
  return {{.severity = Severity::Info,
           .confidence = Confidence::Likely,
           .title = "no single GPU, link or host stands out: " + how}};
}

Candidates gpuWedged(const Evidence& evidence) {
  if (!evidence.search || evidence.search->wedged_ranks.empty()) return {};
  const std::vector<int>& ranks = evidence.search->wedged_ranks;
  return {{.confidence = Confidence::Proven,
           .title = fmt::format("after the hang, the GPU of {} no longer works, so the search stopped",
                                describeRanks(ranks)),
           .evidence = describeFailureAndCure(evidence),
           .ranks = ranks,
           .basis = Basis::Subsets}};
}

/// The whole job passed, but a group that was only meant to be timed did not.
Candidates groupFails(const Evidence& evidence) {
  const std::vector<Trial>& trials = evidence.trials;
  // A worker's death says nothing about its group, unless it comes again.
  const auto diedOnce = [&](const Trial& trial) {
    return trial.outcome == Outcome::Crash && std::ranges::count_if(trials, [&](const Trial& other) {
                                                return other.incident && other.spec.ranks == trial.spec.ranks;
                                              }) == 1;
  };
  const auto groupFailed = [](const Trial& trial) { return trial.spec.purpose == Purpose::Subset && trial.incident; };
  auto failed =
      std::ranges::find_if(trials, [&](const Trial& trial) { return groupFailed(trial) && !diedOnce(trial); });
  if (failed == trials.end()) failed = std::ranges::find_if(trials, groupFailed);
  if (failed == trials.end() || !failed->incident || evidence.firstFailure() != nullptr) return {};
  if (diedOnce(*failed)) {
    return {{.id = "rank-crashed"_cause,
             .severity = Severity::Warning,
             .confidence = Confidence::Suspect,
             .title = fmt::format("all ranks together passed, but the worker of {} died once afterwards",
                                  describeRanks(failed->incident->ranksIn(Role::Crashed))),
             .evidence = describeFailure(*failed->incident, &*failed)}};
  }
  return {{.severity = failed->outcome == Outcome::Corrupt ? Severity::Error : Severity::Warning,
           .confidence = Confidence::Suspect,
           .title = fmt::format("all ranks together passed, but {} on {} alone", describeSymptom(*failed->incident),
                                describeRanks(failed->spec.ranks)),
           .evidence = describeFailure(*failed->incident, &*failed),
           .settle = fmt::format("ncclprobe ... --ranks {} --repeat 10  # launched as before",
                                 formatRanges(failed->spec.ranks))}};
}

}  // namespace

Detectors culpritDetectors() {
  return {{"gpu-wedged", gpuWedged},       {"group-fails", groupFails},
          {"gpu-at-fault", namedCulprits}, {"culprits-inseparable", inseparable},
          {"no-culprit", nobodyAtFault},   {"nccl-error", restFails},
          {"rest-untested", restUntested}};
}

}  // namespace ncclprobe::diagnosis
