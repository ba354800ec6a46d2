// The errors that a job gets from CUDA, and a lack of memory or space on its host.
#include <span>

#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/logs/reading.hpp"
#include "diagnosis/next_commands.hpp"

namespace ncclprobe::diagnosis {
namespace logs {
namespace {

/// An error with advice of its own. Without any, the cause's row gives it.
struct AdvisedError {
  CauseId cause;
  Sign sign;
  const char* title;
  const char* fix = "";
  Confidence confidence = Confidence::Likely;
};

constexpr auto kFindKernel =
    "run with CUDA_LAUNCH_BLOCKING=1, or under compute-sanitizer, to find the kernel; if it happens on one GPU only, "
    "look for Xid lines in dmesg";
constexpr auto kReadXids = "sudo dmesg | ncclprobe analyze -    # on that host: looks for GPU faults";

/// After one of these, every later call of that process fails too: NCCL's, cuBLAS's and cuDNN's among them.
constexpr auto kKernelFaults = std::to_array<AdvisedError>({
    {"application-error", "device-assert", "a kernel of the program failed a device-side assert",
     "look for an index out of range, such as a token or label past the size of its table; run with "
     "CUDA_LAUNCH_BLOCKING=1 to find the call"},
    {"application-error", "illegal-access", "a GPU kernel made an illegal memory access", kFindKernel},
    {"application-error", "misaligned-address", "a GPU kernel used a misaligned address", kFindKernel},
    {"application-error", "illegal-instruction", "a GPU kernel ran into an illegal instruction", kFindKernel},
    {"application-error", "launch-failure", "a GPU kernel ended in an unspecified launch failure", kFindKernel},
    {"application-error", "kernel-trap", "a GPU kernel misused its stack or its memory", kFindKernel},
    {"application-error", "launch-timeout", "a GPU kernel ran too long, and the driver's watchdog ended it",
     "use a GPU that drives no display, or shorter kernels; if there is no display, look for Xid lines in dmesg"},
    {"application-error", "peer-access-fault",
     "a kernel made an invalid access to a peer GPU's memory, or an NVLink failed (CUDA error 226)",
     "look for Xid lines in dmesg on every host; if there are none, see whether a peer freed its memory or died first",
     Confidence::Suspect},
});

constexpr auto kRefusals = std::to_array<AdvisedError>({
    {"application-error", "bad-launch", "a kernel's launch asks for more than this GPU allows",
     "look for an empty or a very large tensor; in your own kernel, use fewer threads or less shared memory"},
    {"application-error", "call-refused", "CUDA refused one of the program's calls: invalid argument",
     "run with CUDA_LAUNCH_BLOCKING=1 to find the call; look for a size past a limit, or a build for another GPU"},
    {"application-error", "wrong-context", "the program used a stream, event or kernel on the wrong GPU",
     "choose each process's device by its local rank, in every thread, before anything else uses CUDA"},
    {"application-error", "graph-capture", "the program made a call that a CUDA graph's capture does not allow",
     "keep synchronization, allocation and first-use set-up out of the capture, or run without CUDA graphs"},
    {"application-error", "cuda-forked", "a process uses CUDA after it was forked from one that had started CUDA",
     "start such processes with spawn, and keep CUDA out of DataLoader workers"},
    {"application-error", "cuda-init", "CUDA cannot start in a process, as happens after a fork",
     "start such processes with spawn; if the process was not forked, see whether nvidia-smi works there",
     Confidence::Suspect},
    {"application-error", "math-failed", "a cuBLAS or cuDNN call failed on the GPU",
     "run with CUDA_LAUNCH_BLOCKING=1, since an earlier kernel's fault shows here too; then try a smaller batch"},
    {"application-error", "math-refused", "cuBLAS or cuDNN does not support one of the program's calls",
     "check the shapes and types of that call for this GPU, and that only one CUDA is on LD_LIBRARY_PATH"},
    {"gpu-out-of-memory", "math-memory", "a GPU ran out of memory for cuBLAS or cuDNN",
     "look for other processes in nvidia-smi, and use a smaller batch"},
    {"gpu-out-of-memory", "math-start", "cuBLAS or cuDNN cannot start, perhaps because the GPU is out of memory",
     "look for other processes in nvidia-smi, and use a smaller batch", Confidence::Suspect},
    {"mixed-libraries", "math-start", "cuBLAS or cuDNN cannot start, perhaps because versions are mixed", "",
     Confidence::Suspect},
    {"driver-too-old", "bad-image", "the driver cannot load a kernel, perhaps one that a newer CUDA compiled",
     "update the driver, or use a framework that was built for this driver's CUDA and this GPU", Confidence::Suspect},
    {"driver-unusable", "cuda-unknown", "CUDA fails with an error that it cannot name",
     "see whether nvidia-smi works and /dev/nvidia-uvm can be opened there, and look for Xid lines in dmesg",
     Confidence::Suspect},
    {"driver-unusable", "unlicensed", "the virtual GPU has no licence", "check nvidia-gridd and its licence server"},
    {"mps-failed", "mps-failed", "CUDA cannot use the MPS server"},
});

constexpr auto kShortages = std::to_array<AdvisedError>({
    {"host-out-of-memory", "no-host-memory", "the host ran out of memory (RAM, not the GPU's)"},
    {"host-out-of-memory", "loader-killed", "a DataLoader worker was killed, as when the host runs out of memory"},
    {"shm-too-small", "loader-shm", "/dev/shm is too small for the DataLoader's workers",
     "enlarge /dev/shm to hold several batches for each worker: docker run --shm-size=16g or --ipc=host; on "
     "Kubernetes, an emptyDir with medium: Memory"},
    {"disk-full", "no-space", "a disk is full: no space is left on the device"},
    {"disk-full", "over-quota", "a disk quota is used up"},
    {"disk-full", "save-failed", "a checkpoint could not be written, as when the disk is full"},
});

Candidates advise(const LogFacts& logs, const AdvisedError& row) {
  Candidates findings = blame(logs, {row.sign}, row.confidence, row.title, Blames::Rank);
  for (Candidate& finding : findings) {
    finding.id = row.cause;
    finding.fix = row.fix;
    if (row.confidence != Confidence::Suspect) continue;
    finding.settle = kProbeHost;
    finding.yields = Yields::ToAnyFault;
  }
  return findings;
}

/// Whether the driver has logged a hardware error, which ends the kernels that run.
bool hardwareFailed(const LogFacts& logs) {
  return hasAny(logs,
                {"gpu-lost", "xid-hardware", "xid-nvlink", "nvlink-down", "switch-fault", "ecc", "xid-contained"});
}

const AdvisedError* firstKernelFault(const LogFacts& logs) {
  Signs signs;
  for (const AdvisedError& row : kKernelFaults) signs.push_back(row.sign);
  const Sighting* first = earliest(logs, signs);
  for (const AdvisedError& row : kKernelFaults) {
    if (first != nullptr && first == find(logs, row.sign)) return &row;
  }
  return nullptr;
}

Candidates kernelFault(const LogFacts& logs) {
  const AdvisedError* row = firstKernelFault(logs);
  if (row == nullptr || hardwareFailed(logs)) return {};
  Candidate finding = advise(logs, *row).front();
  if (const Sighting* xid = find(logs, "xid-other")) finding.evidence.push_back(describe(xid->first));
  if (row->sign == Sign("device-assert")) return {finding};
  finding.settle = kReadXids;
  // In nccl-tests, almost every kernel is NCCL's own.
  if (has(logs, "test-started")) {
    finding.id = "nccl-error"_cause;
    finding.fix = "look for Xid lines in dmesg, and try another NCCL";
    finding.settle = probeCommandFor(logs);
  }
  const bool metByNccl = find(logs, row->sign)->processes > 0;
  if (!ncclMayBeTooOld(logs) || !(metByNccl || hasAny(logs, {"illegal-access", "unknown-warning", "p2p-cuda"})))
    return {finding};
  finding.confidence = Confidence::Suspect;
  finding.yields = Yields::ToAnyFault;
  Candidate old = quoting(suspect(logs, {row->sign}, Odds::High, "CUDA fails, and this NCCL may be older than the GPU"),
                          logs.values(Trait::NcclVersion))
                      .front();
  old.id = "nccl-too-old"_cause;
  old.yields = Yields::ToAnyFault;
  return {old, finding};
}

/// Of several rows for one cause, only the one whose line came first counts.
Candidates adviseOnce(const LogFacts& logs, std::span<const AdvisedError> rows) {
  Candidates findings;
  for (const AdvisedError& row : rows) {
    Signs rivals;
    for (const AdvisedError& other : rows) {
      if (other.cause == row.cause) rivals.push_back(other.sign);
    }
    if (has(logs, row.sign) && earliest(logs, rivals) == find(logs, row.sign))
      findings.push_back(advise(logs, row).front());
  }
  return findings;
}

Candidates refusal(const LogFacts& logs) {
  const bool followsFault = firstKernelFault(logs) != nullptr || hardwareFailed(logs) || has(logs, "out-of-memory");
  return followsFault ? Candidates{} : adviseOnce(logs, kRefusals);
}

Candidates hostShortage(const LogFacts& logs) { return adviseOnce(logs, kShortages); }

}  // namespace
}  // namespace logs

Detectors cudaErrorDetectors() {
  return {logs::inAnalysis("application-error", logs::kernelFault),
          logs::inAnalysis("application-error", logs::refusal),
          logs::inAnalysis("host-out-of-memory", logs::hostShortage)};
}

}  // namespace ncclprobe::diagnosis
