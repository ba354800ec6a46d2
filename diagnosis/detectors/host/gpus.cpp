// The modes of a host's GPUs, and which of them were tested.
#include <fmt/core.h>

#include "base/text.hpp"
#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/host/hardware.hpp"
#include "diagnosis/detectors/host/startup.hpp"
#include "diagnosis/failure.hpp"

namespace ncclprobe::diagnosis {
namespace {

constexpr uint64_t kLittleMemory = uint64_t{1} << 30;

std::vector<int> migIndices(const HostFacts& host) {
  std::vector<int> indices;
  for (const GpuFacts& gpu : host.gpus) {
    if (gpu.mig == true) indices.push_back(gpu.index);
  }
  return indices;
}

std::string describeVisible(const RankFacts& rank) {
  const auto chosen = lookup(rank.settings, "CUDA_VISIBLE_DEVICES");
  return fmt::format("rank {} sees {}, with CUDA_VISIBLE_DEVICES{}", rank.rank,
                     counted(rank.identity.visible_gpus, "device"), chosen ? "=" + shellQuote(*chosen) : " unset");
}

std::string migRule(const HostFacts& host) {
  return versionNumbers(host.kernel_module) < std::vector{570}
             ? fmt::format(
                   "under driver {} (before R570), a process that can see a MIG device sees only that one, "
                   "whatever else CUDA_VISIBLE_DEVICES names",
                   host.kernel_module)
             : fmt::format(
                   "under driver {} (R570 or later), a process sees whole GPUs and one compute instance of "
                   "each GPU instance; a MIG GPU without instances gives none",
                   host.kernel_module);
}

std::string migFix(const HostFacts& host) {
  const auto whole = std::ranges::find_if(host.gpus, [](const GpuFacts& gpu) { return gpu.mig == false; });
  std::vector<std::string> indices;
  for (int index : migIndices(host)) indices.push_back(std::to_string(index));
  return fmt::format("turn MIG off: nvidia-smi -i {} -mig 0{}", join(indices, ","),
                     whole == host.gpus.end() ? ""
                                              : "; or name only whole GPUs in CUDA_VISIBLE_DEVICES, by the UUIDs of "
                                                "nvidia-smi -L");
}

Candidates mig(const Evidence& evidence) {
  const Trial* failure = recurringFailure(evidence);
  const bool shortOfGpus = tooManyRanks(evidence) || !hostsShortOfGpus(evidence).empty();
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    const HostFacts& host = tested.host;
    const std::vector<int> indices = migIndices(host);
    if (indices.empty()) return {};
    const std::string where = "MIG is on for " + describeGpus(indices);
    const RankFacts& rank = *tested.ranks.front();
    const bool sliced = std::ranges::any_of(tested.testedGpus(), [](const GpuFacts* gpu) { return gpu->mig == true; });
    Candidate finding = note(where);
    if (const MaybeCandidate none = startupError(tested, StartupFault::NoMigDevice)) {
      finding = *none;
      finding.title = where + ", and CUDA finds no MIG device to use";
    } else if (migHidesGpus(tested)) {
      finding = warning(fmt::format("{}, so CUDA shows {} instead of {}", where,
                                    counted(rank.identity.visible_gpus, "device"), gpusWanted(host, rank)),
                        {describeVisible(rank)});
      if (shortOfGpus) finding.severity = Severity::Error;
      finding.basis = Basis::HostFacts;
    } else if (sliced && failure != nullptr) {
      finding = blamedUnlessExplained(note(where + ", and NCCL was given MIG devices"), evidence, Confidence::Likely);
    }
    finding.evidence.push_back(migRule(host));
    finding.fix = migFix(host);
    return finding;
  });
}

/// Names the host's GPUs that no rank ran on: by index, or by address if only the PCI bus shows them, or by count.
std::string describeUntested(const TestedHost& tested) {
  const HostFacts& host = tested.host;
  if (gpusInUse(tested) == 0) return {};
  std::vector<int> indices;
  bool identified = !tested.testedGpus().empty();
  for (const GpuFacts& gpu : host.gpus) {
    identified = identified && !gpu.pci.empty();
    if (!tested.testedGpus().empty() && tested.ranksOn(gpu.pci).empty()) indices.push_back(gpu.index);
  }
  std::vector<std::string> unlisted;
  for (const std::string& address : host.nvidia_pci) {
    if (identified && host.findGpu(address) == nullptr && tested.ranksOn(address).empty()) unlisted.push_back(address);
  }
  std::vector<std::string> parts;
  if (!indices.empty()) parts.push_back(describeGpus(indices));
  if (!unlisted.empty())
    parts.push_back((unlisted.size() == 1 ? "the GPU at " : "the GPUs at ") + describeList(unlisted));
  const int spare = gpusVisible(tested) - gpusInUse(tested);
  if (parts.empty() && spare > 0) return fmt::format("{} of {}", spare, counted(gpusVisible(tested), "GPU"));
  return join(parts, " or ");
}

bool seesTooFew(const RankFacts* rank) {
  return rank->hasGpu() && rank->identity.visible_gpus < rank->identity.process.gpus_asked;
}

bool hidesGpus(const TestedHost& tested) {
  return tested.ranks.front()->identity.visible_gpus < std::ssize(tested.host.gpus);
}

Candidates gpusHidden(const Evidence& evidence) {
  Candidates found = onEachHost(evidence, [](const TestedHost& tested) -> MaybeCandidate {
    MaybeCandidate finding;
    for (const RankFacts* rank : tested.ranks) {
      if (!seesTooFew(rank)) continue;
      if (!finding) finding = warning("CUDA_VISIBLE_DEVICES names more GPUs than CUDA shows", {describeVisible(*rank)});
      finding->ranks.push_back(rank->rank);
    }
    const std::string untested = describeUntested(tested);
    if (finding || untested.empty() || !hidesGpus(tested)) return finding;
    return note("not every GPU is visible to CUDA, and no rank tested " + untested,
                {describeVisible(*tested.ranks.front())});
  });
  for (Candidate& finding : found) finding.ruled_out_by = {"mig"};
  return found;
}

Candidates gpusUntested(const Evidence& evidence) {
  if (!evidence.plan || evidence.outcomeOf(Stage::Preflight) != Outcome::Pass) return {};
  const Plan& plan = *evidence.plan;
  // Whoever chooses some ranks, or only preflight, does not ask for all GPUs to be tested.
  const bool testsAll = plan.ranks.empty() && (plan.runs(Stage::P2p) || plan.needsNccl());
  const int expected = testsAll ? plan.expect_gpus.value_or(0) : 0;
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    const std::string untested = describeUntested(tested);
    const bool counts = gpusInUse(tested) < expected && gpusVisible(tested) >= expected;
    // If CUDA shows all that it was asked for, the note about hidden GPUs names them.
    const bool named = hidesGpus(tested) && std::ranges::none_of(tested.ranks, seesTooFew);
    if (untested.empty() || (named && !counts)) return {};
    Candidate finding = note("no rank tested " + untested);
    if (gpusInUse(tested) >= gpusVisible(tested))
      finding.fix = "none needed if they belong to other jobs; otherwise compare lspci with nvidia-smi -L";
    if (counts) {
      finding.severity = Severity::Warning;
      finding.untested = true;
      finding.evidence = {fmt::format("--expect-gpus is {}, and the ranks used {}", expected, gpusInUse(tested))};
    }
    return finding;
  });
}

Candidates computeMode(const Evidence& evidence) {
  const auto refusal = failureShows(evidence, {"device-busy"});
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    for (const GpuFacts* gpu : tested.testedGpus()) {
      if (gpu->compute_mode != ComputeMode::Exclusive && gpu->compute_mode != ComputeMode::Prohibited) continue;
      Candidate finding = note(fmt::format("GPU {} has the compute mode '{}'", gpu->index, name(gpu->compute_mode)));
      finding.ranks = tested.ranksOn(gpu->pci);
      return refusal ? blamed(finding, evidence, Confidence::Proven, refusal) : finding;
    }
    return {};
  });
}

Candidates gpuOutOfMemory(const Evidence& evidence) {
  const auto refusal = failureShows(evidence, {"out-of-memory"});
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    Candidate finding = note("little GPU memory is free");
    for (const GpuFacts* gpu : tested.testedGpus()) {
      if (gpu->free_bytes.value_or(kLittleMemory) >= kLittleMemory) continue;
      finding.evidence.push_back(
          fmt::format("GPU {} has {} free", gpu->index, formatSize(gpu->free_bytes.value_or(0))));
      for (int rank : tested.ranksOn(gpu->pci)) finding.ranks.push_back(rank);
    }
    if (finding.evidence.empty()) return {};
    return refusal ? blamed(finding, evidence, Confidence::Proven, refusal) : finding;
  });
}

Candidates gpuUseUnknown(const Evidence& evidence) {
  if (!evidence.plan || evidence.plan->allow_busy) return {};
  return onEachHost(evidence, [](const TestedHost& tested) -> MaybeCandidate {
    const bool unlisted = std::ranges::any_of(tested.testedGpus(), &GpuFacts::processes_unknown);
    const bool unread = !tested.host.nvml_error.empty() && tested.ranks.front()->hasGpu();
    if (!unlisted && !unread) return {};
    return note("whether another job uses the GPUs is unknown",
                {unread ? tested.host.nvml_error : "NVML does not list their processes"});
  });
}

}  // namespace

Detectors gpuDetectors() {
  return {{"gpu-hardware", gpuHardware},
          {"mig", mig},
          {"gpus-hidden", gpusHidden},
          {"compute-mode", computeMode},
          {"gpu-out-of-memory", gpuOutOfMemory},
          {"gpu-use-unknown", gpuUseUnknown},
          {"gpus-untested", gpusUntested},
          {"nvlink-missing", nvlinkMissing},
          {"xids-unread", xidsUnread}};
}

}  // namespace ncclprobe::diagnosis
