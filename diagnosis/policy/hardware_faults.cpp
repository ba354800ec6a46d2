// The one list of causes that may drain a node. Most of these ids also cover faults of software and slow starts, so
// each row says what in the evidence shows hardware.
#include "diagnosis/policy/hardware_faults.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.hpp"
#include "knowledge/causes.hpp"
#include "model/topology.hpp"
#include "schema/fabric.hpp"

namespace ncclprobe::diagnosis {
namespace {

constexpr int kCudaShowsNoDevice = 100;

/// A finding, as far as it concerns one host.
struct Charge {
  const Report& report;
  const Finding& finding;
  const std::string& host;

  [[nodiscard]] bool isHere(int rank) const {
    const RankFacts* facts = findRank(report.evidence.ranks, rank);
    return facts != nullptr && facts->host == host;
  }

  /// A finding that names no ranks is about the ends of its links, or else about the whole host.
  [[nodiscard]] bool blames(int rank) const {
    const auto isEnd = [&](const Link& link) { return link[0] == rank || link[1] == rank; };
    if (!isHere(rank)) return false;
    if (!finding.ranks.empty()) return std::ranges::count(finding.ranks, rank) > 0;
    return finding.links.empty() || std::ranges::any_of(finding.links, isEnd);
  }

  [[nodiscard]] bool names(const Link& link) const {
    return isHere(link[0]) && std::ranges::count(finding.links, link) > 0;
  }

  [[nodiscard]] bool blamesAny(const std::vector<int>& ranks) const {
    return std::ranges::any_of(ranks, [&](int rank) { return blames(rank); });
  }
};

/// Whether the GPU got wrong data, or failed in work that it had accepted. A crash is the process's own. A hang or an
/// error in any earlier phase can be a slow start, a full memory or a build without code for the GPU.
bool failedOnGpu(const Incident& incident) {
  if (incident.outcome == Outcome::Corrupt) return true;
  if (incident.outcome == Outcome::Crash || incident.at.phase != Phase::Enqueued) return false;
  return incident.ranksIn(Role::Frozen).empty() && incident.ranksIn(Role::Absent).empty();
}

/// Whether the driver reports a fault, such as an ECC error or an Xid, in one of the blamed GPUs.
bool driverAgrees(const Charge& charge) {
  return std::ranges::any_of(charge.report.verdict.findings, [&](const Finding& other) {
    return knowledge::isAbout(other, "gpu-hardware") && other.severity != Severity::Info &&
           other.confidence != Confidence::Suspect && charge.blamesAny(other.ranks);
  });
}

/// A worker's message ends in CUDA's name for the error. These two can come from any call.
bool cudaBlamesHardware(const RankGroup& group) {
  return contains(group.message, "cudaErrorECCUncorrectable") ||
         contains(group.message, "cudaErrorNvlinkUncorrectable");
}

/// One timeout of a lone GPU shows nothing.
bool gpuFailedAlone(const Charge& charge) {
  const auto showsIt = [&](const Incident& incident) {
    if (incident.groups.empty() || !charge.blamesAny(incident.groups.front().ranks)) return false;
    return cudaBlamesHardware(incident.groups.front()) ||
           (incident.at.activity == Activity::OpenDevice && incident.outcome != Outcome::Hang && failedOnGpu(incident));
  };
  const Evidence& evidence = charge.report.evidence;
  return driverAgrees(charge) || std::ranges::any_of(evidence.incidents, showsIt) ||
         std::ranges::any_of(evidence.trials,
                             [&](const Trial& trial) { return trial.incident && showsIt(*trial.incident); });
}

/// Larger groups may have failed for another reason, so the smallest that failed with the culprit speaks for it.
bool failedInGroups(const Charge& charge) {
  const Trial* smallest = nullptr;
  for (const Trial& trial : charge.report.evidence.trials) {
    if (!trial.incident || !charge.blamesAny(trial.spec.ranks)) continue;
    if (smallest == nullptr || trial.spec.ranks.size() < smallest->spec.ranks.size()) smallest = &trial;
  }
  return driverAgrees(charge) || (smallest != nullptr && failedOnGpu(*smallest->incident));
}

/// Whether NCCL would have to send over one of the GPU's bad links. It needs a way out of each GPU and a way in, and by
/// default it takes no peer path through a CPU.
bool cutsOffGpu(const Charge& charge, int rank, size_t end) {
  const Topology topology(charge.report.evidence);
  size_t failed = 0;
  bool untested = false;
  bool nearLinkFails = false;
  for (const LinkResult& result : charge.report.evidence.links) {
    if (result.link.at(end) != rank) continue;
    untested = untested || result.untested();
    if (result.untested() || result.outcome == Outcome::NotApplicable) continue;
    if (result.outcome != Outcome::Corrupt) return false;
    ++failed;
    const Distance distance = topology.distanceBetween(result.link[0], result.link[1]);
    nearLinkFails =
        nearLinkFails || (charge.names(result.link) && distance != Distance::Phb && distance != Distance::Sys);
  }
  return nearLinkFails && (!untested || failed > 1);
}

bool linksFailed(const Charge& charge) {
  const Evidence& evidence = charge.report.evidence;
  const auto anyLink = [&](Outcome outcome) {
    return std::ranges::any_of(evidence.links, [&](const LinkResult& result) {
      return result.outcome == outcome && charge.names(result.link);
    });
  };
  const Trial* failure = evidence.firstFailure();
  if (failure != nullptr && failedOnGpu(*failure->incident))
    return anyLink(Outcome::Corrupt) || anyLink(Outcome::Hang) || anyLink(Outcome::Error);
  // A site that runs the copies alone asks that every link works, whether or not NCCL uses it.
  if (evidence.plan && !evidence.plan->needsNccl() && anyLink(Outcome::Corrupt)) return true;
  return driverAgrees(charge) || std::ranges::any_of(evidence.ranks, [&](const RankFacts& rank) {
           return rank.host == charge.host && (cutsOffGpu(charge, rank.rank, 0) || cutsOffGpu(charge, rank.rank, 1));
         });
}

/// CUDA also shows too few GPUs when it cannot start, under MIG, and for a wrong CUDA_VISIBLE_DEVICES.
bool gpusAreGone(const Charge& charge) {
  const Evidence& evidence = charge.report.evidence;
  const HostFacts* host = evidence.findHost(charge.host);
  if (host == nullptr || !evidence.plan) return false;
  const auto expected = static_cast<size_t>(evidence.plan->expect_gpus.value_or(0));
  if (!host->nvidia_pci.empty() && host->nvidia_pci.size() < expected) return true;
  const bool cudaFails = std::ranges::any_of(evidence.ranks, [&](const RankFacts& rank) {
    return rank.host == charge.host && rank.identity.gpu_error && rank.identity.gpu_error->code != kCudaShowsNoDevice;
  });
  if (cudaFails || host->gpus.empty() || !host->nvml_error.empty()) return false;
  const auto answering = std::ranges::count_if(host->gpus, [](const GpuFacts& gpu) { return gpu.lost.empty(); });
  // A job's cgroup hides the other jobs' GPUs from NVML too, so the bus is no measure of how many should answer.
  return std::cmp_less(answering, std::max(expected, host->gpus.size()));
}

/// A host whose cards are all silent may only be in the wrong partition or VLAN. Cards of several hosts that go silent
/// on one rail may share a switch that is down.
bool cardFailed(const Charge& charge) {
  using enum FabricFaultKind;
  const FabricResult result = stageResult<FabricResult>(charge.report.evidence).value_or(FabricResult{});
  const bool othersWork = std::ranges::any_of(result.cards, [&](const CardResult& card) {
    return card.nic.host == charge.host && card.outcome == Outcome::Pass;
  });
  const auto aloneOnRail = [&](const Nic& nic) {
    const auto own = std::ranges::find(result.cards, nic, &CardResult::nic);
    return own != result.cards.end() && std::ranges::none_of(result.cards, [&](const CardResult& card) {
             return card.rail == own->rail && card.nic != nic && card.outcome == own->outcome;
           });
  };
  return std::ranges::any_of(result.faults, [&](const FabricFault& fault) {
    const bool broken = fault.kind == Corrupting || fault.kind == Flapping ||
                        ((fault.kind == Dead || fault.kind == FailsUnderLoad) && othersWork);
    return broken && fault.extent == Extent::Card && fault.confidence == Confidence::Proven && !fault.spare &&
           !fault.nics.empty() && fault.nics.front().host == charge.host && aloneOnRail(fault.nics.front());
  });
}

struct HardwareFault {
  knowledge::CauseId cause;
  bool (*shown)(const Charge&);
};

constexpr auto kHardwareFaults = std::to_array<HardwareFault>({
    {"gpu-hardware", [](const Charge&) { return true; }},
    {"gpus-missing", gpusAreGone},
    {"gpu-failed", gpuFailedAlone},
    {"gpu-wedged", gpuFailedAlone},
    {"p2p-broken", linksFailed},
    {"nic-broken", cardFailed},
    {"gpu-at-fault", failedInGroups},
    {"link-at-fault", failedInGroups},
    {"host-at-fault", failedInGroups},
});

}  // namespace

bool isHardwareFault(const Report& report, const Finding& finding, const std::string& host) {
  const Charge charge{report, finding, host};
  // The driver's own word on a GPU settles what one hang or error could not.
  if (finding.confidence != Confidence::Proven)
    return knowledge::isAbout(finding, "gpu-failed") && driverAgrees(charge);
  // Only a probe's report has records of tests to check. One that was cut down and lost them shows no fault.
  const bool probed = report.evidence.plan || !report.omitted.empty();
  return std::ranges::any_of(kHardwareFaults, [&](const HardwareFault& row) {
    return knowledge::isAbout(finding, row.cause) && (!probed || row.shown(charge));
  });
}

}  // namespace ncclprobe::diagnosis
