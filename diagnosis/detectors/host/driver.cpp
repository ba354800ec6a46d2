// The driver, its libraries and its services.
#include <fmt/core.h>

#include "base/text.hpp"
#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/host/startup.hpp"
#include "diagnosis/failure.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace {

std::string describeDriver(const HostFacts& host, const Identity& identity) {
  const auto loaded =
      identity.libcuda_path.empty() ? "no libcuda.so.1 can be loaded" : "libcuda is " + identity.libcuda_path;
  return fmt::format("the kernel module is {}; {}", host.kernel_module.empty() ? "unknown" : host.kernel_module,
                     loaded);
}

Candidates driverTooOld(const Evidence& evidence) {
  const auto refusal = failureShows(evidence, {"cuda-error-35"});
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    const Identity& identity = tested.ranks.front()->identity;
    const Library* runtime = usersRuntime(tested.host);
    const int supported = identity.cuda_driver / 1000;
    if (runtime == nullptr || supported == 0 || runtime->soname <= supported) return {};
    // Even in a container, the job may bring another runtime than the system's.
    const Candidate otherwise = runtime->origin == LibraryOrigin::System ? note("") : warning("");
    Candidate finding = startupError(tested, StartupFault::DriverTooOld).value_or(otherwise);
    finding.title = fmt::format("{} CUDA {} needs a newer driver than the one (for CUDA {})",
                                merelyInstalled(tested.host, *runtime) ? "the system's" : "your", runtime->soname,
                                formatCudaVersion(identity.cuda_driver));
    finding.evidence.push_back(fmt::format("your CUDA runtime is {} ({})", runtime->path, name(runtime->origin)));
    finding.evidence.push_back(describeDriver(tested.host, identity));
    return refusal ? blamed(finding, evidence, Confidence::Proven, refusal) : finding;
  });
}

Candidates driverLibraryMissing(const Evidence& evidence) {
  return onEachHost(evidence, [](const TestedHost& tested) {
    MaybeCandidate finding = startupError(tested, StartupFault::NoDriverLibrary);
    if (!finding) return finding;
    const HostFacts& host = tested.host;
    const Identity& identity = tested.ranks.front()->identity;
    finding->title = "the driver's libraries are missing";
    finding->evidence.push_back(describeDriver(host, identity));
    if (!identity.libcuda_path.empty()) {
      finding->title = "an unusable libcuda, such as the toolkit's stub, is loaded";
      finding->fix = fmt::format("take {} off the library path, and let the driver's own libcuda.so.1 be found",
                                 identity.libcuda_path);
    } else if (host.platform.container.empty()) {
      finding->fix =
          "install the driver's libraries in the kernel module's version; in a container, start it with GPU access";
    } else {
      finding->title = "the container was started without the driver's libraries";
    }
    if (const Library* runtime = usersRuntime(host); runtime != nullptr && !host.kernel_module.empty()) {
      const bool enough = cudaMajorOfDriver(host.kernel_module) >= runtime->soname;
      finding->evidence.push_back(
          fmt::format("that module is {} for your CUDA {}", enough ? "new enough" : "also too old", runtime->soname));
    }
    return finding;
  });
}

Candidates driverMismatch(const Evidence& evidence) {
  const auto refusal = failureShows(evidence, {"driver-mismatch", "nvml-missing"});
  return onEachHost(evidence, [&](const TestedHost& tested) {
    MaybeCandidate finding = startupError(tested, StartupFault::DriverMismatch);
    if (!finding && tested.host.nvml_mismatch) {
      finding = warning("", {tested.host.nvml_error});
      if (refusal) finding = blamed(*finding, evidence, Confidence::Proven, refusal);
    }
    if (!finding) return finding;
    finding->title = "the driver's libraries do not match its kernel module";
    finding->evidence.push_back(describeDriver(tested.host, tested.ranks.front()->identity));
    return finding;
  });
}

Candidates fabricManager(const Evidence& evidence) {
  const Trial* failure = recurringFailure(evidence);
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    const HostFacts& host = tested.host;
    if (awaitsFabric(host)) return {};
    std::vector<std::string> facts;
    if (host.fabric_manager == false) facts.push_back("there are NVSwitches, but no nv-fabricmanager process");
    for (const GpuFacts* gpu : tested.testedGpus()) {
      if (gpu->fabric == FabricState::NotStarted || gpu->fabric == FabricState::InProgress ||
          gpu->fabric == FabricState::Failed) {
        facts.push_back(fmt::format("GPU {} has the fabric state {}", gpu->index, name(gpu->fabric)));
        break;
      }
    }
    if (MaybeCandidate finding = startupError(tested, StartupFault::NoFabricManager)) {
      finding->title = host.fabric_manager == false ? "CUDA cannot start: Fabric Manager is not running"
                                                    : "CUDA waits for a service of the driver (usually Fabric Manager)";
      if (host.fabric_manager != false) finding->confidence = Confidence::Likely;
      finding->evidence.insert(finding->evidence.end(), facts.begin(), facts.end());
      return finding;
    }
    if (curedAs(evidence, "nvls-broken") != nullptr && host.nvswitches > 0) {
      Candidate finding = note("Fabric Manager has faulted or was restarted without a GPU reset", facts);
      if (facts.empty()) finding.fix = "look for errors in /var/log/fabricmanager.log";
      return blamed(finding, evidence, facts.empty() ? Confidence::Suspect : Confidence::Likely);
    }
    if (facts.empty() || tested.testedGpus().size() < 2) return {};
    const Candidate finding = note("the NVLink fabric is not ready", facts);
    return failure != nullptr ? blamedUnlessExplained(finding, evidence, Confidence::Suspect) : finding;
  });
}

Candidates stillStarting(const Evidence& evidence) {
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    const HostFacts& host = tested.host;
    if (!justBooted(host)) return {};
    std::vector<std::string> signs = startupError(tested, StartupFault::StillStarting).value_or(Candidate{}).evidence;
    if (awaitsFabric(host)) {
      signs.emplace_back(host.fabric_manager == false ? "there are NVSwitches, but no nv-fabricmanager process yet"
                                                      : "Fabric Manager has not set up every GPU yet");
    }
    if (gpuShortage(evidence, tested) == Shortage::StillStarting)
      signs.push_back(fmt::format("CUDA shows {}, fewer than expected", counted(gpusVisible(tested), "GPU")));
    if (const std::string ports = describePortShortage(evidence, host); !ports.empty()) signs.push_back(ports);
    if (signs.empty()) return {};
    signs.front().insert(0, fmt::format("{:.0f} s after boot, ", host.uptime_seconds.value_or(0)));
    // Only time will show whether it was starting or broken.
    return Candidate{.confidence = Confidence::Likely,
                     .title = "the system is still starting",
                     .evidence = signs,
                     .untested = true,
                     .basis = Basis::HostFacts};
  });
}

Candidates imexChannel(const Evidence& evidence) {
  const auto refusal = failureShows(evidence, {"imex", "in-mnnvl"});
  const Trial* failure = recurringFailure(evidence);
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    if (tested.alone || tested.host.imex_channel || tested.ranks.front()->setting("NCCL_MNNVL_ENABLE") == "0" ||
        std::ranges::none_of(tested.host.gpus, &GpuFacts::multi_node_nvlink)) {
      return {};
    }
    const Candidate finding =
        note("multi-node NVLink has no IMEX channel", {"nothing in /dev/nvidia-caps-imex-channels can be opened"});
    if (failure == nullptr) return finding;
    return blamedUnlessExplained(finding, evidence, refusal ? Confidence::Likely : Confidence::Suspect, refusal);
  });
}

Candidates nvmlHung(const Evidence& evidence) {
  return onEachHost(evidence, [](const TestedHost& tested) -> MaybeCandidate {
    if (!tested.host.nvml_hung) return {};
    return warning("NVML hangs, so the state of the GPUs is unknown", {tested.host.nvml_error});
  });
}

}  // namespace

Detectors driverDetectors() {
  return {{"driver-too-old", driverTooOld},    {"driver-library-missing", driverLibraryMissing},
          {"driver-mismatch", driverMismatch}, {"fabric-manager", fabricManager},
          {"imex-channel", imexChannel},       {"inspection-failed", nvmlHung},
          {"still-starting", stillStarting}};
}

}  // namespace ncclprobe::diagnosis
