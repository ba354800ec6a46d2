// Whether each rank has a GPU, a driver and an NCCL that it can use.
#include <fmt/core.h>

#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/host/startup.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace {

std::vector<std::string> cudaErrorOf(const Evidence& evidence, int rank) {
  return describeCudaError(*findRank(evidence.ranks, rank));
}

Candidates noGpu(const Evidence& evidence) {
  const std::vector<int> ranks = ranksWithFault(evidence, {StartupFault::NoHardware, StartupFault::NoVisibleGpu});
  if (ranks.empty()) return {};
  Candidate finding{.confidence = Confidence::Proven, .evidence = cudaErrorOf(evidence, ranks.front())};
  const bool hardware = !ranksWithFault(evidence, {StartupFault::NoVisibleGpu}).empty();
  if (ranks.size() < evidence.ranks.size()) {
    finding.title = fmt::format("no GPU for {}, while other ranks have one", describeRanks(ranks));
    finding.ranks = ranks;
  } else {
    finding.untested = true;
    finding.title = hardware ? "CUDA shows no GPU to any rank" : "no NVIDIA GPU or driver was found";
    if (!hardware) {
      finding.evidence = {"no NVIDIA GPU on the PCI bus, and no NVIDIA kernel module"};
      finding.fix = "run it on a machine with NVIDIA GPUs; to try it without, add --simulate 'hang,transport=p2p'";
    }
  }
  return {finding};
}

Candidates driverUnusable(const Evidence& evidence) {
  const std::vector<int> ranks = ranksWithFault(evidence, {StartupFault::DriverUnusable});
  if (ranks.empty()) return {};
  return {{.confidence = Confidence::Proven,
           .title = "there is NVIDIA hardware, but CUDA does not start on " + describeList(evidence.hostsOf(ranks)),
           .evidence = cudaErrorOf(evidence, ranks.front()),
           .ranks = ranks}};
}

Candidates buildTooNew(const Evidence& evidence) {
  const std::vector<int> ranks = ranksWithFault(evidence, {StartupFault::DriverTooOldForProbe});
  if (ranks.empty()) return {};
  const Identity& identity = findRank(evidence.ranks, ranks.front())->identity;
  return {{.confidence = Confidence::Proven,
           .title = fmt::format("this ncclprobe was built with CUDA {}, and the driver on {} supports only {}",
                                formatCudaVersion(identity.cuda_runtime), describeList(evidence.hostsOf(ranks)),
                                formatCudaVersion(identity.cuda_driver)),
           .evidence = cudaErrorOf(evidence, ranks.front()),
           .untested = true}};
}

Candidates ncclMissing(const Evidence& evidence) {
  const std::vector<int> ranks = ranksWithoutNccl(evidence);
  if (ranks.empty() || !evidence.plan) return {};
  const WorkError error = findRank(evidence.ranks, ranks.front())->identity.nccl_error.value_or(WorkError{});
  const bool badPython = error.kind == ErrorKind::Usage;
  const std::vector<std::string>& named = evidence.plan->nccl_libs;
  const bool everywhere = ranks.size() == evidence.ranks.size();
  const std::string title = badPython       ? error.message
                            : named.empty() ? "NCCL cannot be loaded"
                                            : fmt::format("--nccl-lib: '{}' cannot be loaded", named.front());
  return {{.confidence = Confidence::Proven,
           .title = everywhere ? title : title + " on " + describeRanks(ranks),
           .fix = badPython ? "give --python the interpreter that your job runs, at a path that every host has" : "",
           .evidence = badPython ? std::vector<std::string>{} : std::vector{error.message},
           .ranks = everywhere ? std::vector<int>{} : ranks,
           .untested = everywhere}};
}

std::string describeGpuProcess(const GpuProcess& process) {
  return fmt::format("pid {} ({}), {}", process.pid, process.name.empty() ? "in another container" : process.name,
                     formatSize(process.memory_bytes));
}

std::string describeJob(const GpuFacts& gpu) {
  const auto job = std::ranges::find_if(gpu.processes, [&](const GpuProcess& one) { return !isIdleService(gpu, one); });
  if (gpu.mps_clients > 0 || job == gpu.processes.end()) return counted(gpu.mps_clients.value_or(0), "MPS client");
  return describeGpuProcess(*job);
}

Candidates gpuBusy(const Evidence& evidence) {
  constexpr size_t kMostDescribed = 16;
  const auto busy = busyGpus(evidence);
  if (busy.empty()) return {};
  Candidate finding{.confidence = Confidence::Proven,
                    .title = fmt::format("another job is computing on {}", counted(busy.size(), "GPU")),
                    .untested = true};
  for (const auto& [host, gpu] : busy) {
    if (finding.evidence.size() == kMostDescribed) break;
    finding.evidence.push_back(fmt::format("GPU {} on {}: {}", gpu->index, host->name, describeJob(*gpu)));
  }
  return {finding};
}

Candidates gpuService(const Evidence& evidence) {
  return onEachHost(evidence, [](const TestedHost& tested) -> MaybeCandidate {
    Candidate finding = note("an idle MPS server or a remote desktop has a GPU open");
    for (const GpuFacts* gpu : tested.testedGpus()) {
      for (const GpuProcess& process : gpu->processes) {
        if (isIdleService(*gpu, process))
          finding.evidence.push_back(fmt::format("GPU {}: {}", gpu->index, describeGpuProcess(process)));
      }
    }
    return finding.evidence.empty() ? MaybeCandidate{} : finding;
  });
}

Candidates sharedGpus(const Evidence& evidence) {
  if (!evidence.plan || !tooManyRanks(evidence)) return {};
  const auto sharing = ranksSharingGpus(evidence.ranks);
  size_t gpus = evidence.ranks.size();
  for (const std::vector<int>& group : sharing) gpus -= group.size() - 1;
  const RankFacts& first = *findRank(evidence.ranks, sharing.front().front());
  std::string command = evidence.plan->launchLine("ncclprobe", gpus);
  if (const size_t hosts = ranksByHost(evidence.ranks).size(); hosts > 1 && evidence.plan->needsRanksPerHost())
    command = evidence.plan->launchLine("ncclprobe", hosts, first.identity.visible_gpus);
  return {{.confidence = Confidence::Proven,
           .title = fmt::format("{} were started for {}", counted(evidence.ranks.size(), "rank"), counted(gpus, "GPU")),
           .fix = fmt::format("start one rank for each GPU: {}; or add --share-gpu", command),
           .evidence = {fmt::format("{} all got GPU {} on {}", describeRanks(sharing.front()), first.identity.pci,
                                    first.host)},
           .untested = true}};
}

Candidates gpusMissing(const Evidence& evidence) {
  const int expected = evidence.plan ? evidence.plan->expect_gpus.value_or(0) : 0;
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    const Shortage shortage = gpuShortage(evidence, tested);
    if (shortage != Shortage::Unexplained && shortage != Shortage::Settings) return {};
    Candidate finding{
        .confidence = Confidence::Proven,
        .title = fmt::format("fewer than the {} expected GPUs work", expected),
        .evidence = {fmt::format("CUDA shows {} on {}", counted(gpusVisible(tested), "GPU"), tested.name())},
        .basis = Basis::Circumstance};
    if (shortage == Shortage::Settings) {
      finding.confidence = Confidence::Likely;
      finding.scope = Scope::Config;
      finding.title = fmt::format("CUDA_VISIBLE_DEVICES or MIG leaves fewer than the {} expected GPUs", expected);
      finding.fix = "give the run all of the host's GPUs, or lower --expect-gpus";
    }
    return finding;
  });
}

}  // namespace

Detectors deviceDetectors() {
  return {{"no-gpu", noGpu},
          {"driver-unusable", driverUnusable},
          {"build-too-new", buildTooNew},
          {"gpu-busy", gpuBusy},
          {"gpu-service", gpuService},
          {"too-many-ranks", sharedGpus},
          {"gpus-missing", gpusMissing},
          {"nccl-missing", ncclMissing}};
}

}  // namespace ncclprobe::diagnosis
