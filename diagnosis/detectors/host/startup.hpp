#pragma once

#include "diagnosis/detectors/host/tested_host.hpp"

// What keeps ranks from starting their tests.
namespace ncclprobe::diagnosis {

/// Why CUDA does not start for a rank. Each rank has one answer, so no generic finding stands beside a specific one.
enum class StartupFault {
  None,
  NoHardware,
  NoVisibleGpu,
  NoMigDevice,
  LostGpu,
  NoDriverLibrary,
  DriverMismatch,
  NoFabricManager,
  DriverTooOld,
  DriverTooOldForProbe,  ///< It is new enough for the user's CUDA.
  DriverUnusable,
  StillStarting,  ///< The host has just booted, and its driver or Fabric Manager is not up yet.
};

StartupFault startupFaultOf(const HostFacts& host, const RankFacts& rank);

std::vector<int> ranksWithFault(const Evidence& evidence, std::initializer_list<StartupFault> faults);
/// Lists the ranks that cannot load NCCL, if the run needs it or the user named one.
std::vector<int> ranksWithoutNccl(const Evidence& evidence);
/// Whether the process only keeps a context open, as an MPS server without clients or a remote desktop does.
bool isIdleService(const GpuFacts& gpu, const GpuProcess& process);
/// Lists our GPUs on which another job computes, unless the user allows that.
std::vector<std::pair<const HostFacts*, const GpuFacts*>> busyGpus(const Evidence& evidence);
/// Whether ranks share a GPU although the user did not ask for that.
bool tooManyRanks(const Evidence& evidence);
/// Counts the GPUs that CUDA_VISIBLE_DEVICES names, or else all of the host's.
int gpusWanted(const HostFacts& host, const RankFacts& rank);
/// Whether MIG is on, and CUDA shows fewer devices than that.
bool migHidesGpus(const TestedHost& tested);
/// Counts the distinct GPUs that the host's ranks have.
int gpusInUse(const TestedHost& tested);
/// Counts the GPUs that CUDA shows on the host.
int gpusVisible(const TestedHost& tested);

/// Why CUDA shows fewer GPUs than --expect-gpus asks for.
enum class Shortage {
  None,
  Unexplained,
  Settings,  ///< The host has them, and CUDA_VISIBLE_DEVICES or MIG hides them.
  Software,  ///< CUDA does not start, for a reason that has its own finding.
  StillStarting,
};
Shortage gpuShortage(const Evidence& evidence, const TestedHost& tested);
/// Lists the hosts that fail --expect-gpus, and how many GPUs each has.
std::vector<std::pair<std::string, int>> hostsShortOfGpus(const Evidence& evidence);
/// Says how the host falls short of --expect-rdma-ports. The text is empty if it does not.
std::string describePortShortage(const Evidence& evidence, const HostFacts& host);

/// Whether the host booted so lately that its driver, its services and its ports may not be up yet.
bool justBooted(const HostFacts& host);
/// Whether it has just booted, and Fabric Manager has not set up its GPUs yet.
bool awaitsFabric(const HostFacts& host);

/// Whether what keeps ranks from starting is a fault. If no rank has a GPU, or none can load NCCL, or a host is still
/// starting, then nothing was tested and nothing failed.
bool startupFailed(const Evidence& evidence);
/// Whether every rank has a GPU that is ready, and that no other job or rank uses.
bool readyForTests(const Evidence& evidence);

/// Returns the CUDA runtime that the user's job would load, or the oldest if that is open, or null.
const Library* usersRuntime(const HostFacts& host);
/// Whether it is only the system's toolkit, which jobs need not use. A container's is its image's own.
bool merelyInstalled(const HostFacts& host, const Library& runtime);

/// Gives CUDA's error, and the CUDA_VISIBLE_DEVICES that the rank had.
std::vector<std::string> describeCudaError(const RankFacts& rank);

/// Makes a proven error for the host's ranks with this fault, if there are any. It has no title yet.
MaybeCandidate startupError(const TestedHost& tested, StartupFault fault);

}  // namespace ncclprobe::diagnosis
