#include "diagnosis/detectors/host/startup.hpp"

#include <fmt/core.h>

#include <set>

#include "base/text.hpp"

namespace ncclprobe::diagnosis {
namespace {

constexpr double kBootSeconds = 600;

constexpr int kStubLibrary = 34;
constexpr int kInsufficientDriver = 35;
constexpr int kNoDevice = 100;
constexpr int kSystemNotReady = 802;
constexpr int kDriverMismatch = 803;
constexpr int kCompatNotSupported = 804;

StartupFault faultWithoutDevice(const HostFacts& host, const RankFacts& rank) {
  const auto chosen = lookup(rank.settings, "CUDA_VISIBLE_DEVICES");
  const auto entries = split(chosen.value_or(""), ',');
  const bool emptyMig = std::ranges::any_of(host.gpus, [&](const GpuFacts& gpu) {
    const bool asked =
        std::ranges::count(entries, std::to_string(gpu.index)) + std::ranges::count(entries, gpu.uuid) > 0;
    return gpu.migWithoutDevices() && (asked || !chosen);
  });
  if (emptyMig) return StartupFault::NoMigDevice;
  return !host.gpus.empty() || chosen ? StartupFault::NoVisibleGpu : StartupFault::DriverUnusable;
}

StartupFault faultOfCuda(const HostFacts& host, const RankFacts& rank) {
  const Identity& identity = rank.identity;
  if (!identity.gpu_error) return StartupFault::None;
  const int code = identity.gpu_error->code;
  if (code == kInsufficientDriver && identity.cuda_driver > 0) {
    const Library* runtime = usersRuntime(host);
    const bool tooNew = runtime != nullptr && runtime->soname > identity.cuda_driver / 1000;
    return tooNew && !merelyInstalled(host, *runtime) ? StartupFault::DriverTooOld : StartupFault::DriverTooOldForProbe;
  }
  if (code == kDriverMismatch || code == kCompatNotSupported) return StartupFault::DriverMismatch;
  if (code == kSystemNotReady) return StartupFault::NoFabricManager;
  if (host.nvidia_pci.empty() && host.gpus.empty() && host.kernel_module.empty()) return StartupFault::NoHardware;
  if (code == kStubLibrary || (code == kInsufficientDriver && !host.kernel_module.empty()))
    return StartupFault::NoDriverLibrary;
  if (std::ranges::any_of(host.gpus, [](const GpuFacts& gpu) { return !gpu.lost.empty(); }))
    return StartupFault::LostGpu;
  return code == kNoDevice ? faultWithoutDevice(host, rank) : StartupFault::DriverUnusable;
}

bool hiddenBySettings(const TestedHost& tested, int expected) {
  const auto narrowed = [&](const RankFacts* rank) {
    return rank->settings.contains("CUDA_VISIBLE_DEVICES") && rank->identity.process.gpus_asked < expected;
  };
  const HostFacts& host = tested.host;
  const bool mig = std::ranges::any_of(host.gpus, [](const GpuFacts& gpu) { return gpu.mig == true; });
  return std::max(std::ssize(host.nvidia_pci), std::ssize(host.gpus)) >= expected &&
         (mig || std::ranges::all_of(tested.ranks, narrowed));
}

}  // namespace

StartupFault startupFaultOf(const HostFacts& host, const RankFacts& rank) {
  const StartupFault fault = faultOfCuda(host, rank);
  // With CUDA_VISIBLE_DEVICES set, a driver that is not loaded yet looks like a wrong choice of GPUs.
  const bool unloaded = fault == StartupFault::DriverUnusable ||
                        (fault == StartupFault::NoVisibleGpu && host.kernel_module.empty() && host.gpus.empty());
  return justBooted(host) && (unloaded || fault == StartupFault::NoFabricManager) ? StartupFault::StillStarting : fault;
}

bool justBooted(const HostFacts& host) { return host.uptime_seconds.value_or(kBootSeconds) < kBootSeconds; }

bool awaitsFabric(const HostFacts& host) {
  const auto unregistered = [](const GpuFacts& gpu) {
    return gpu.fabric == FabricState::NotStarted || gpu.fabric == FabricState::InProgress;
  };
  return justBooted(host) && host.gpus.size() > 1 &&
         (host.fabric_manager == false || std::ranges::any_of(host.gpus, unregistered));
}

bool merelyInstalled(const HostFacts& host, const Library& runtime) {
  return runtime.origin == LibraryOrigin::System && host.platform.container.empty();
}

const Library* usersRuntime(const HostFacts& host) {
  const Library* oldest = nullptr;
  for (const Library& library : host.libraries) {
    if (library.name != "libcudart" || library.soname == 0) continue;
    if (library.origin != LibraryOrigin::System && library.origin != LibraryOrigin::LibraryPath) return &library;
    if (oldest == nullptr || (library.origin == oldest->origin && library.soname < oldest->soname)) oldest = &library;
  }
  return oldest;
}

std::vector<std::string> describeCudaError(const RankFacts& rank) {
  const WorkError error = rank.identity.gpu_error.value_or(WorkError{});
  std::vector<std::string> lines{fmt::format("rank {}: CUDA error {}, {}", rank.rank, error.code, error.message)};
  if (const auto visible = lookup(rank.settings, "CUDA_VISIBLE_DEVICES")) {
    lines.push_back(fmt::format("rank {} has CUDA_VISIBLE_DEVICES={}", rank.rank, shellQuote(*visible)));
  }
  return lines;
}

std::vector<int> ranksWithFault(const Evidence& evidence, std::initializer_list<StartupFault> faults) {
  std::vector<int> ranks;
  for (const TestedHost& tested : testedHosts(evidence)) {
    for (const RankFacts* rank : tested.ranks) {
      if (std::ranges::count(faults, startupFaultOf(tested.host, *rank)) > 0) ranks.push_back(rank->rank);
    }
  }
  std::ranges::sort(ranks);
  return ranks;
}

std::vector<int> ranksWithoutNccl(const Evidence& evidence) {
  std::vector<int> ranks;
  if (!evidence.plan) return ranks;
  const bool wanted = evidence.plan->needsNccl() || !evidence.plan->nccl_libs.empty();
  for (const RankFacts& rank : evidence.ranks) {
    const auto& error = rank.identity.nccl_error;
    if (error && (wanted || error->kind == ErrorKind::Usage)) ranks.push_back(rank.rank);
  }
  return ranks;
}

bool isIdleService(const GpuFacts& gpu, const GpuProcess& process) {
  constexpr uint64_t kMostBytes = uint64_t{1} << 30;
  // The kernel cuts a process's name after 15 characters.
  return process.memory_bytes < kMostBytes &&
         (process.name == "gnome-remote-de" || (process.name == "nvidia-cuda-mps" && gpu.mps_clients == 0));
}

std::vector<std::pair<const HostFacts*, const GpuFacts*>> busyGpus(const Evidence& evidence) {
  if (!evidence.plan || evidence.plan->allow_busy) return {};
  std::vector<std::pair<const HostFacts*, const GpuFacts*>> busy;
  for (const TestedHost& tested : testedHosts(evidence)) {
    for (const GpuFacts& gpu : tested.host.gpus) {
      const auto ours = [&](const RankFacts* rank) { return rank->identity.gpu_uuid == gpu.uuid; };
      const auto idle = [&](const GpuProcess& process) { return isIdleService(gpu, process); };
      if (std::ranges::any_of(tested.ranks, ours) && (gpu.mps_clients > 0 || !std::ranges::all_of(gpu.processes, idle)))
        busy.emplace_back(&tested.host, &gpu);
    }
  }
  return busy;
}

bool tooManyRanks(const Evidence& evidence) {
  return evidence.plan && !evidence.plan->share_gpu && !ranksSharingGpus(evidence.ranks).empty();
}

int gpusInUse(const TestedHost& tested) {
  std::set<std::string_view> uuids;
  for (const RankFacts* rank : tested.ranks) {
    if (rank->hasGpu()) uuids.insert(rank->identity.gpu_uuid);
  }
  return static_cast<int>(uuids.size());
}

int gpusVisible(const TestedHost& tested) {
  int visible = gpusInUse(tested);  // Each rank may see only its own GPU.
  for (const RankFacts* rank : tested.ranks) visible = std::max(visible, rank->identity.visible_gpus);
  return visible;
}

Shortage gpuShortage(const Evidence& evidence, const TestedHost& tested) {
  const int expected = evidence.plan ? evidence.plan->expect_gpus.value_or(0) : 0;
  // A worker that died or timed out has counted nothing.
  const auto answered = [](const RankFacts* rank) { return rank->hasGpu() || rank->identity.gpu_error; };
  if (!evidence.outcomeOf(Stage::Preflight) || gpusVisible(tested) >= expected ||
      !std::ranges::all_of(tested.ranks, answered))
    return Shortage::None;
  switch (startupFaultOf(tested.host, *tested.ranks.front())) {
    case StartupFault::NoDriverLibrary:
    case StartupFault::DriverMismatch:
    case StartupFault::NoFabricManager:
    case StartupFault::DriverTooOld:
    case StartupFault::DriverTooOldForProbe:
      return Shortage::Software;
    case StartupFault::StillStarting:
      return Shortage::StillStarting;
    case StartupFault::NoHardware:  // Waiting puts no GPU on the bus.
    case StartupFault::LostGpu:
      return Shortage::Unexplained;
    default:
      if (hiddenBySettings(tested, expected)) return Shortage::Settings;
      return justBooted(tested.host) ? Shortage::StillStarting : Shortage::Unexplained;
  }
}

std::vector<std::pair<std::string, int>> hostsShortOfGpus(const Evidence& evidence) {
  std::vector<std::pair<std::string, int>> hosts;
  for (const TestedHost& tested : testedHosts(evidence)) {
    const Shortage shortage = gpuShortage(evidence, tested);
    if (shortage == Shortage::Unexplained || shortage == Shortage::Settings)
      hosts.emplace_back(tested.name(), gpusVisible(tested));
  }
  return hosts;
}

std::string describePortShortage(const Evidence& evidence, const HostFacts& host) {
  const int expected = evidence.plan ? evidence.plan->expect_rdma_ports.value_or(0) : 0;
  const auto active = std::ranges::count_if(host.rdma.ports, &IbPort::active);
  // A host that could not be read has a finding of its own.
  const bool read = !host.rdma.ports.empty() || !host.gpus.empty() || !host.nvml_error.empty();
  if (!read || active >= expected) return {};
  return fmt::format("only {} of the {} expected RDMA ports {} active", active, expected, active == 1 ? "is" : "are");
}

bool startupFailed(const Evidence& evidence) {
  using enum StartupFault;
  const auto onlySome = [&](size_t count) { return count > 0 && count < evidence.ranks.size(); };
  const size_t blameless =
      ranksWithFault(evidence, {None, NoHardware, NoVisibleGpu, DriverTooOldForProbe, StillStarting}).size();
  return blameless < evidence.ranks.size() || onlySome(ranksWithFault(evidence, {NoHardware, NoVisibleGpu}).size()) ||
         onlySome(ranksWithoutNccl(evidence).size()) || !hostsShortOfGpus(evidence).empty() ||
         (tooManyRanks(evidence) && std::ranges::any_of(testedHosts(evidence), migHidesGpus));
}

bool readyForTests(const Evidence& evidence) {
  return std::ranges::all_of(evidence.ranks, &RankFacts::hasGpu) && busyGpus(evidence).empty() &&
         !tooManyRanks(evidence) && std::ranges::none_of(evidence.hosts, awaitsFabric);
}

int gpusWanted(const HostFacts& host, const RankFacts& rank) {
  const int asked = rank.identity.process.gpus_asked;
  return asked > 0 ? asked : static_cast<int>(host.gpus.size());
}

bool migHidesGpus(const TestedHost& tested) {
  const RankFacts& rank = *tested.ranks.front();
  const bool sliced = std::ranges::any_of(tested.testedGpus(), [](const GpuFacts* gpu) { return gpu->mig == true; });
  return rank.hasGpu() && rank.identity.visible_gpus < gpusWanted(tested.host, rank) &&
         (sliced || std::ranges::any_of(tested.host.gpus, &GpuFacts::migWithoutDevices));
}

MaybeCandidate startupError(const TestedHost& tested, StartupFault fault) {
  MaybeCandidate finding;
  for (const RankFacts* rank : tested.ranks) {
    if (startupFaultOf(tested.host, *rank) != fault) continue;
    if (!finding)
      finding = {.confidence = Confidence::Proven, .evidence = describeCudaError(*rank), .basis = Basis::HostFacts};
    finding->ranks.push_back(rank->rank);
  }
  return finding;
}

}  // namespace ncclprobe::diagnosis
