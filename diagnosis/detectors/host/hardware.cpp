#include "diagnosis/detectors/host/hardware.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "diagnosis/detectors/host/startup.hpp"
#include "diagnosis/failure.hpp"
#include "knowledge/xids.hpp"

namespace ncclprobe::diagnosis {
namespace {

constexpr double kRecentXidSeconds = 3600;

/// The most NVLinks that any GPU has active, for each model of board and of GPU. Such twins are wired alike.
class TwinLinks {
 public:
  explicit TwinLinks(const Evidence& evidence) {
    for (const HostFacts& host : evidence.hosts) {
      for (const GpuFacts& gpu : host.gpus) {
        NvLinks& most = most_[{host.platform.board, gpu.name}];
        if (gpu.nvlinks.active > most.active) most = gpu.nvlinks;
      }
    }
  }

  /// Returns the links of a twin that has more of them, or null. MIG turns a GPU's links off.
  [[nodiscard]] const NvLinks* moreThan(const HostFacts& host, const GpuFacts& gpu) const {
    const NvLinks& most = most_.at({host.platform.board, gpu.name});
    return gpu.mig != true && gpu.nvlinks.inactive > 0 && gpu.nvlinks.active < most.active ? &most : nullptr;
  }

 private:
  std::map<std::pair<std::string_view, std::string_view>, NvLinks> most_;
};

std::string describeGpu(const GpuFacts& gpu, const std::string& text) {
  return fmt::format("GPU {} ({}): {}", gpu.index, gpu.pci, text);
}

std::string describeLinks(const GpuFacts& gpu, const NvLinks& twin) {
  return describeGpu(gpu,
                     fmt::format("{} NVLinks are active, but other GPUs have {}", gpu.nvlinks.active, twin.active));
}

std::vector<Xid> hardwareXids(const HostFacts& host) {
  std::vector<Xid> xids = host.xids.value_or(std::vector<Xid>{});
  std::erase_if(xids, [](const Xid& xid) { return !knowledge::pointsToHardware(xid.code); });
  return xids;
}

std::vector<std::string> recentXids(const HostFacts& host, const GpuFacts& gpu, bool nonfatal) {
  std::vector<std::string> lines;
  for (const Xid& xid : hardwareXids(host)) {
    if (xid.pci == gpu.pci && xid.nonfatal == nonfatal && xid.age_seconds < kRecentXidSeconds)
      lines.push_back(describeGpu(gpu, fmt::format("{:.0f} min ago, {}", xid.age_seconds / 60, xid.text)));
  }
  return lines;
}

/// Lists what is wrong with a GPU now.
std::vector<std::string> faultsOf(const HostFacts& host, const GpuFacts& gpu, const TwinLinks& twins) {
  std::vector<std::string> faults;
  const auto add = [&](const std::string& text) { faults.push_back(describeGpu(gpu, text)); };
  if (gpu.remap_failed) add("a bad memory row could not be remapped");
  if (gpu.remap_pending) add("a bad memory row waits for a reset");
  if (gpu.ecc_errors > uint64_t{0})
    add(counted(gpu.ecc_errors.value_or(0), "uncorrected ECC error") + " since the driver was loaded");
  // Links to NVSwitches are part of the board, and stay down until the fabric is ready.
  const NvLinks* twin = twins.moreThan(host, gpu);
  if (twin != nullptr && twin->to_switches > 0 && !awaitsFabric(host)) faults.push_back(describeLinks(gpu, *twin));
  for (std::string& line : recentXids(host, gpu, false)) faults.push_back(std::move(line));
  return faults;
}

void addSigns(Candidate& finding, const std::vector<std::string>& signs, const std::vector<int>& ranks) {
  if (signs.empty()) return;
  finding.evidence.insert(finding.evidence.end(), signs.begin(), signs.end());
  finding.ranks.insert(finding.ranks.end(), ranks.begin(), ranks.end());
}

MaybeCandidate lostGpus(const Evidence& evidence, const TestedHost& tested, bool passed) {
  MaybeCandidate finding = startupError(tested, StartupFault::LostGpu);
  std::vector<int> lost;
  for (const GpuFacts& gpu : tested.host.gpus) {
    if (gpu.lost.empty()) continue;
    if (!finding) finding = passed ? warning("") : blamed(note(""), evidence, Confidence::Proven);
    lost.push_back(gpu.index);
    finding->title = describeGpus(lost) + (lost.size() == 1 ? " does not answer" : " do not answer");
    finding->evidence.push_back(fmt::format("GPU {}: {}", gpu.index, gpu.lost));
  }
  for (const Xid& xid : hardwareXids(tested.host)) {
    if (finding && !xid.nonfatal) finding->evidence.push_back(xid.text);
  }
  return finding;
}

}  // namespace

Candidates gpuHardware(const Evidence& evidence) {
  const bool passed = collectivesPassed(evidence);
  const bool failed = recurringFailure(evidence) != nullptr;
  const TwinLinks twins(evidence);
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    if (MaybeCandidate lost = lostGpus(evidence, tested, passed)) return lost;
    Candidate inUse = warning("a GPU shows signs of a hardware fault");
    Candidate recovered = note("an NVLink has had non-fatal errors");
    Candidate other = note("there are signs of an old hardware fault, or of one in an untested GPU");
    for (const GpuFacts& gpu : tested.host.gpus) {
      const std::vector<int> ranks = tested.ranksOn(gpu.pci);
      addSigns(ranks.empty() ? other : inUse, faultsOf(tested.host, gpu, twins), ranks);
      if (!ranks.empty()) addSigns(recovered, recentXids(tested.host, gpu, true), ranks);
    }
    if (!inUse.evidence.empty()) {
      if (!evidence.incidents.empty()) return blamed(inUse, evidence, Confidence::Likely);
      return failed ? blamedUnlessExplained(inUse, evidence, Confidence::Likely) : inUse;
    }
    recovered.fix = "watch dmesg for more of them; if they come with failures, tell the vendor";
    if (!recovered.evidence.empty() && (failed || !evidence.incidents.empty()))
      return blamedUnlessExplained(recovered, evidence, Confidence::Suspect);
    for (const Xid& xid : hardwareXids(tested.host)) {
      if (!xid.nonfatal) other.evidence.push_back(fmt::format("{:.1f} h ago: {}", xid.age_seconds / 3600, xid.text));
    }
    if (other.evidence.empty()) return recovered.evidence.empty() ? MaybeCandidate{} : recovered;
    addSigns(other, recovered.evidence, {});
    other.fix = "test that GPU, and watch dmesg for the fault to come again";
    return other;
  });
}

Candidates nvlinkMissing(const Evidence& evidence) {
  const TwinLinks twins(evidence);
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    const HostFacts& host = tested.host;
    Candidate finding = warning("");
    std::vector<int> indices;
    for (const GpuFacts& gpu : host.gpus) {
      const NvLinks* twin = twins.moreThan(host, gpu);
      if (twin == nullptr || twin->to_switches > 0) continue;
      indices.push_back(gpu.index);
      addSigns(finding, {describeLinks(gpu, *twin)}, tested.ranksOn(gpu.pci));
    }
    // A bridge joins two GPUs, so a single GPU without links may only lack a partner.
    if (indices.size() >= 2) {
      finding.title = fmt::format("NVLinks that other GPUs have are inactive on {}", describeGpus(indices));
      if (finding.ranks.size() < 2) finding.severity = Severity::Info;
      // The links are known to be inactive, but these GPUs may never have had a bridge.
      finding.confidence = Confidence::Likely;
      return finding;
    }
    // If all GPUs lack the same links, a switch may be dead. But some models are made that way.
    for (const GpuFacts* gpu : tested.testedGpus()) {
      const NvLinks& links = gpu->nvlinks;
      if (links.to_switches == 0 || links.inactive == 0 || twins.moreThan(host, *gpu) != nullptr) continue;
      Candidate partial = note(fmt::format("only {} of {} NVLinks are active (normal for some models)", links.active,
                                           links.active + links.inactive));
      partial.fix = "compare nvidia-smi nvlink -s with the GPU's data sheet";
      return partial;
    }
    return {};
  });
}

Candidates xidsUnread(const Evidence& evidence) {
  return onEachHost(evidence, [](const TestedHost& tested) -> MaybeCandidate {
    const HostFacts& host = tested.host;
    if (host.xids || !host.uptime_seconds || host.gpus.empty()) return {};
    return note("the kernel's log, where the driver reports hardware faults, could not be read");
  });
}

}  // namespace ncclprobe::diagnosis
