// The wording of every message that is recognised by a phrase. Prefixes and file names move between releases.
#include "evidence/signatures.hpp"

#include "evidence/fields.hpp"

namespace ncclprobe::evidence {
namespace {

using enum Sign;

/// Frameworks repeat NCCL's and CUDA's errors in their own messages.
constexpr unsigned kError = kWarning | kOther;
constexpr unsigned kAny = kWarning | kInfo | kOther;

constexpr auto kFaults = std::to_array<Signature>({
    // Ranks and settings
    {DuplicateGpu, kError, "Duplicate GPU detected"},
    {DuplicateGpu, kError, "Multiple ranks detected using the same GPU"},
    {DuplicateGpu, kError, "Multiple Ranks are using the same GPU"},
    {VersionMismatch, kError, "Mismatched NCCL version"},
    {BadAddressFamily, kError, "is neither AF_INET"},
    {BootstrapTruncated, kError, "Message truncated : received"},
    {RankNumbering, kError, "Bootstrap Root : mismatch in"},
    {RankNumbering, kError, "has already checked in"},
    {SizeMismatch, kError, "message truncated : receiving"},
    {SizeMismatch, kError, "collective mismatch error"},
    {NetworkType, kWarning, "wrong type", "!="},
    {NetworkMissing, kError, "Failed to initialize any NET plugin"},
    {NetworkMissing, kError, "Error: network", "not found"},
    {BadSetting, kError, "o algorithm/protocol"},
    {BadSetting, kError, "Unrecognized element token"},
    {BadSetting, kError, "Unrecognized prefix token"},
    {BadSetting, kError, "Invalid NCCL_COMM_ID"},
    {Unpolled, kError, "Attempt to use communicator before the previous operation"},
    // Limits and memory
    {OpenFiles, kWarning, "Too many open files"},
    {ShmFull, kError, "failed to extend /dev/shm"},
    {ShmFull, kError, "posix_fallocate failed"},
    {ShmFull, kError, "shared memory segment", "No space left"},
    {ShmCreate, kError, "Error while creating shared memory segment"},
    {ShmAttach, kError, "Error while attaching to shared memory segment"},
    {IbRegister, kError, "ibv_reg_mr", "failed"},
    {IbRegister, kError, "ibv_reg_dmabuf_mr", "failed"},
    {IbRegister, kError, "ibv_create_qp", "failed"},
    {IbRegister, kError, "ibv_create_cq", "failed"},
    {HostMemory, kError, "Failed to CUDA host alloc"},
    {HostMemory, kWarning, "Failed to malloc"},
    {OutOfMemory, kError, "Failed to CUDA calloc"},
    {OutOfMemory, kError, "Failed to CUDA malloc"},
    {OutOfMemory, kError, "CUDA out of memory"},
    {OutOfMemory, kError, "CUDA error: out of memory"},
    {OutOfMemory, kError, "CUDA failure", "out of memory"},
    {OutOfMemory, kWarning, "out of memory"},
    // Networks
    {NoInterface, kError, "no socket interface found"},
    {NoInterface, kError, "NET/Socket : no interface found"},
    {NoInterface, kError, "No usable listening interface found"},
    {IbOther, kError, "Got completion", "err"},
    {IbPortDown, kAny, "async event", "port error"},
    {IbPortDown, kAny, "async error event", "port error"},
    {IbPortDown, kAny, "async fatal event", "port error"},
    {IbPortDown, kAny, "async fatal event", "catastrophic"},
    {IbAccess, kAny, "access violation work queue"},
    {IbAccess, kAny, "invalid request local work queue"},
    {IbOther, kError, "async fatal event"},
    {IbModifyQp, kError, "ibv_modify_qp failed"},
    {IbMixedPorts, kWarning, "incompatible devices"},
    {IbMixedPorts, kWarning, "is incompatible with the local"},
    {EfaUnresponsive, kError, "Unresponsive receiver"},
    {EfaUnresponsive, kError, "Unreachable remote"},
    {ConnectBlocked, kWarning, "No route to host"},
    {ConnectBlocked, kWarning, "Network is unreachable"},
    {ConnectBlocked, kWarning, "exceeded timeouts"},
    {ConnectBlocked, kWarning, "Connection timed out", "onnect to"},
    {ConnectBlocked, kWarning, "Connection timed out", "exceeded"},
    {ConnectRefused, kWarning, "Connection refused"},
    {ConnectRefused, kWarning, "exceeded retries"},
    {ConnectRefused, kWarning, "exceeded error retry count"},
    {ConnectRefused, kWarning, "onnect to", "failed"},
    {ConnectRefused, kWarning, "socketPollConnect"},
    {NoTransport, kError, "No transport found for"},
    // The driver, and GPUs
    {DriverMismatch, kError, "Driver/library version mismatch"},
    {DriverMismatch, kError, "unsupported display driver / cuda driver combination"},
    {DriverMismatch, kError, "forward compatibility was attempted"},
    {DriverMismatch, kError, "NVRM: API mismatch"},
    {DriverLibrary, kError, "CUDA driver is a stub library"},
    {DriverLibrary, kError, "libcuda.so", "cannot open shared object"},
    {DriverLibrary, kError, "Found no NVIDIA driver"},
    {DriverLibrary, kError, "The NVIDIA Driver was not detected"},
    {DriverInsufficient, kError, "driver version is insufficient"},
    {DriverInsufficient, kError, "cudaErrorInsufficientDriver"},
    {DriverInsufficient, kError, "NVIDIA driver on your system is too old"},
    {DriverInsufficient, kError, "PTX was compiled with an unsupported toolchain"},
    {DriverInsufficient, kError, "requires a newer CUDA driver"},
    {DriverDown, kError, "communicate with the NVIDIA driver"},
    {NvmlMissing, kError, "Failed to open libnvidia-ml"},
    {NvmlMissing, kError, "nvmlInit", "failed"},
    {NvmlMissing, kError, "Failed to initialize NVML"},
    {NotInitialized, kError, "system not yet initialized"},
    {NotInitialized, kError, "cudaErrorSystemNotReady"},
    {NotInitialized, kError, "CUDA_ERROR_SYSTEM_NOT_READY"},
    {PeerHidden, kError, "nvmlDeviceGetHandleByPciBusId", "Not Found"},
    {GpuLost, kError, "nvmlDeviceGetHandleBy", "failed"},
    {GpuLost, kError, "Unable to determine the device handle"},
    {GpuLost, kError, "fallen off the bus"},
    {GpuLost, kError, "GPU is lost"},
    {GpuLost, kError, "GPU requires reset"},
    {GpuLost, kError, "RmInitAdapter failed"},
    {Ecc, kError, "uncorrectable ECC error"},
    {NvlinkDown, kError, "P2P is disabled between NVLINK connected GPUs"},
    {NvlinkDown, kError, "uncorrectable NVLink error"},
    {LinksInactive, kOther, "all links are inActive"},
    {SwitchFault, kOther, "SXid (PCI", "Fatal,"},
    {IommuFault, kOther, "IO_PAGE_FAULT"},
    {IommuFault, kOther, "DMAR: [DMA", "fault"},
    {NoKernelImage, kError, "no kernel image is available"},
    {NoKernelImage, kError, "is not compatible with the current PyTorch installation"},
    {NoKernelImage, kWarning, "invalid device function"},
    {NoKernelImage, kWarning, "named symbol not found"},
    {IllegalAccess, kError, "illegal memory access"},
    {DeviceBusy, kError, "busy or unavailable"},
    {NoDevice, kError, "no CUDA-capable device is detected"},
    {NoDevice, kError, "No CUDA GPUs are available"},
    {BadOrdinal, kError, "invalid device ordinal"},
    {LibraryClash, kOther, "undefined symbol", "libcudnn"},
    {LibraryClash, kOther, "undefined symbol", "libcublas"},
    {LibraryClash, kOther, "undefined symbol", "nvJitLink"},
    {LibraryClash, kOther, "undefined symbol: nccl"},
    {LibraryClash, kOther, "cuDNN version incompatibility"},
    {LibraryClash, kOther, "CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH"},
    {LibraryClash, kOther, "CUDNN_STATUS_VERSION_MISMATCH"},
    // Transports within a host
    {Imex, kError, "MNNVL (cliqueSize", "is available but not"},
    {Imex, kError, "Cuda failure 800"},
    {NvlsBind, kError, "Failed to bind NVLink SHARP"},
    {NvlsCuda, kWarning, "nvls.cc", "failure"},
    {ShmCuda, kWarning, "shm.cc:", "failure"},
    {PeerRefused, kError, "failed to peer with device"},
    {PeerRefused, kError, "cudaIpcGetMemHandle failed"},
    {PeerRefused, kError, "failed to open CUDA IPC handle"},
    {PeerRefused, kError, "peer mapping resources exhausted"},
    {P2pCuda, kWarning, "p2p.cc:", "failure"},
    // Results, and how a job ended
    {PeerDataWrong, kOther, "Verification error @ element"},
    {WrongResults, kOther, "Out of bounds values", "FAILED"},
    {CallsDiffer, kOther, "Detected mismatch between collectives"},
    {CallsDiffer, kOther, "Collective mismatch"},
    {CallsDiffer, kOther, "DDP expects same model across all processes"},
    {Timeout, kOther, "Watchdog caught collective operation timeout"},
    {Timeout, kOther, "watchdog got stuck"},
    {Timeout, kOther, "Heartbeat monitor timed out"},
    {Timeout, kOther, "Test timeout"},
    {Timeout, kOther, "Timeout at NCCL work"},
    {StoreTimeout, kOther, "retrieving ncclUniqueId from"},
    {StoreTimeout, kOther, "Timed out initializing process group"},
    {StoreTimeout, kOther, "clients joined", "Timed out"},
    {Fallout, kOther, "Connection closed by remote peer"},
    {Fallout, kOther, "remote process exited or there was a network error"},
    {Fallout, kOther, "ncclRemoteError"},
    {Crash, kOther, "Segmentation fault"},
    {Crash, kOther, "Signal 11 (SIGSEGV)"},
    {Crash, kOther, "Signal 9 (SIGKILL)"},
    {Crash, kOther, "exitcode: -9)"},
    {Crash, kOther, "exitcode: -11)"},
    {Crash, kOther, "exited on signal 9"},
    {Crash, kOther, "oom-kill"},
    {Crash, kOther, "oom_kill"},
    {Crash, kOther, "Out of memory: Killed process"},
    {Failure, kOther, "Test NCCL failure"},
    {Failure, kOther, "Test CUDA failure"},
    {Failure, kOther, "NCCL error"},
    {Failure, kOther, "NCCL Error"},
    {Failure, kOther, "Failed, NCCL"},
    {Failure, kOther, "ncclSystemError"},
    {Failure, kOther, "ncclInternalError"},
    {Failure, kOther, "ncclUnhandledCudaError"},
    {Failure, kOther, "ncclInvalidUsage"},
    {Failure, kOther, "ncclInvalidArgument"},
    {Failure, kOther, "DistBackendError"},
    {Failure, kOther, "NCCL communicator was aborted"},
    {Interrupted, kOther, "CANCELLED AT"},
    {Interrupted, kOther, "KeyboardInterrupt"},
    {Interrupted, kOther, "death signal"},
    {Interrupted, kOther, "forcing job termination"},
    {Exited, kOther, "Exited with exit code"},
    {Exited, kOther, "exited with non-zero status"},
    {Exited, kOther, "ChildFailedError"},
});

constexpr auto kContext = std::to_array<Signature>({
    {NoVerbs, kAny, "Failed to open libibverbs"},
    {NoIbDevice, kAny, "NET/IB : No device found"},
    {Roce, kInfo, "NET/IB : Using", "/RoCE"},
    {InfiniBand, kInfo, "NET/IB : Using", ":1/IB"},
    {GdrOff, kInfo, "GPU Direct RDMA Disabled for HCA"},
    {GdrAvailable, kInfo, "GPU Direct RDMA Enabled"},
    {GdrAvailable, kInfo, "GPU Direct RDMA Disabled for GPU"},
    {CumemHostOff, kAny, "cuMem host allocations do not appear to be working"},
    {MixedCpus, kAny, "CPUs with mixed vendors"},
    {SmiMissing, kOther, "nvidia-smi: command not found"},
    {SmiMissing, kOther, "nvidia-smi: not found"},
    {SmiMissing, kOther, "\"nvidia-smi\": executable file not found"},
    {SmiMissing, kOther, "Command 'nvidia-smi' not found"},
    {AcsOn, kOther, "ACSCtl:", "SrcValid+"},
    {MigOn, kOther, "(UUID: MIG-"},
    {InitStarted, kInfo, "Init START"},
    {InitDone, kInfo, "Init COMPLETE"},
    {Connected, kInfo, "Connected all"},
    {Connected, kInfo, "Launch mode"},
    {Closed, kInfo, "Destroy COMPLETE"},
    {Aborted, kInfo, "Abort COMPLETE"},
    {TestStarted, kOther, "out-of-place", "in-place"},
    {TestPassed, kOther, "Out of bounds values", "OK"},
    {PeerTestStarted, kOther, "Enabling peer access between GPU"},
    {Inventory, kOther, "<system version="},
    {Inventory, kOther, "(UUID: GPU-"},
    {Inventory, kOther, "NVIDIA-SMI"},
});

}  // namespace

std::span<const Signature> faultSignatures() { return kFaults; }
std::span<const Signature> contextSignatures() { return kContext; }

Sign completionSign(std::string_view line) {
  auto status = numberAfter(line, "with error ");
  if (!status) status = numberAfter(line, "status=");
  if (!status) status = numberAfter(after(line, "status="), "(");
  switch (status.value_or(0)) {
    case 12:
      return IbRetries;
    case 5:
      return Fallout;
    case 4:
    case 10:
    case 11:
      return IbProtection;
    case 1:
    case 9:
      return IbAccess;
    default:
      return IbOther;
  }
}

}  // namespace ncclprobe::evidence
