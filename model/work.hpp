#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/environment.hpp"
#include "model/host.hpp"
#include "model/network.hpp"
#include "model/script.hpp"
#include "model/stage.hpp"
#include "model/workload.hpp"

// What a supervisor asks of its worker, and the answers.
namespace ncclprobe {

enum class Task {
  Inspect,     ///< Read the host's facts. No CUDA context.
  StandBy,     ///< Choose the GPU and create the context before a trial needs them. NCCL is not loaded.
  Configure,   ///< Take a trial's settings. It is refused once NCCL is loaded.
  Identify,    ///< Choose the GPU and load NCCL, independently of each other. No CUDA context.
  Open,        ///< Create the context and show that the GPU can fill and verify its own memory.
  PeerExport,  ///< Allocate the memory that peers will use, and time copies to and from the host.
  HostCopy,    ///< Time those copies again.
  PeerCopy,    ///< Write to and read from one peer's memory, by every method, small and large.
  PeerCheck,   ///< Verify what one peer wrote here, and poison it again.
  PeerClose,   ///< Free what PeerExport allocated.
  UniqueId,
  Init,
  Sweep,
  Split,    ///< Take this rank's part of a script, and make its communicators.
  Reserve,  ///< Allocate for it. The reply's note says why it cannot run here.
  Replay,
  Teardown,
  OfStage,  ///< Run the worker task that a stage brings. `handle` carries that stage's own request and reply.
};
NCCLPROBE_NAMES(Task, "inspect", "stand-by", "configure", "identify", "open", "peer-export", "host-copy", "peer-copy",
                "peer-check", "peer-close", "unique-id", "init", "sweep", "split", "reserve", "replay", "teardown",
                "of-stage");

/// A member's comment names the tasks that read it.
struct Request {
  Task task = Task::Identify;
  int launch_rank = 0;       ///< Always set.
  int local_rank = 0;        ///< StandBy, Identify: the GPU is this, modulo the number that CUDA shows.
  Settings settings;         ///< Configure
  std::string nccl_lib;      ///< Identify: a path, or a name for the loader.
  uint64_t peer_bytes = 0;   ///< PeerExport: the large size.
  int peer = 0;              ///< PeerCopy, PeerCheck: the other side's launch rank.
  std::string peer_pci;      ///< PeerCopy
  uint64_t seed = 0;         ///< PeerCopy, PeerCheck, Sweep, Replay: the same on all sides, new each time.
  std::string handle;        ///< PeerCopy: the peer's exported memory. Init: the unique id. Raw bytes.
  bool shares_gpu = false;   ///< UniqueId, Init: some ranks of this communicator share a GPU.
  bool single_host = false;  ///< UniqueId, Init
  int rank = 0;              ///< Init: in the communicator.
  int ranks = 1;             ///< Init
  Workload workload;         ///< Sweep
  ScriptPart part;           ///< Split
  Stage stage;               ///< OfStage
};

struct WorkError {
  ErrorKind kind = ErrorKind::System;
  int code = 0;
  std::string message;
};

/// Wrong data, as the GPU found it.
struct Mismatch {
  uint64_t wrong = 0;         ///< Elements.
  uint64_t first_offset = 0;  ///< In bytes.
  std::string expected;       ///< The first wrong element, for people.
  std::string found;
  bool untouched = false;  ///< It still holds the poison: nothing was written there.
};

enum class CopyMethod { Engine, KernelWrite, KernelRead };
NCCLPROBE_NAMES(CopyMethod, "copy-engine", "kernel-write", "kernel-read");

/// One verified copy. PeerCopy answers with all six (times, and the reads' mismatches); PeerCheck with the four writes.
struct CopyResult {
  CopyMethod method = CopyMethod::Engine;
  uint64_t bytes = 0;
  double seconds = 0;
  std::optional<Mismatch> mismatch;
};

enum class PeerAccess {
  Mapped,
  Unsupported,  ///< CUDA says that these GPUs have no peer access.
  Unknown,      ///< The peer is hidden from this process and its memory could not be mapped.
};
NCCLPROBE_NAMES(PeerAccess, "mapped", "unsupported", "unknown");

/// What a rank's worker really got.
struct Identity {
  int visible_gpus = 0;
  int device = -1;  ///< CUDA's ordinal.
  std::string gpu_name;
  std::string gpu_uuid;        ///< "GPU-…"
  std::string pci;             ///< As sysfs spells it: "0000:3b:00.0".
  int compute_capability = 0;  ///< 90 for 9.0
  int cuda_driver = 0;         ///< 12040 for 12.4; 0 without a driver.
  int cuda_runtime = 0;        ///< Our own.
  std::string libcuda_path;
  std::optional<WorkError> gpu_error;
  int nccl_version = 0;
  std::string nccl_path;
  std::string nccl_reason;  ///< Why that one: "from LD_PRELOAD".
  std::optional<WorkError> nccl_error;
  ProcessFacts process;
};

/// A member's comment names the tasks that set it.
struct Reply {
  std::optional<WorkError> error;    ///< The task failed. The worker stays alive, so that its peers see no fallout.
  std::optional<HostFacts> host;     ///< Inspect
  std::optional<Identity> identity;  ///< Identify
  std::string handle;                ///< PeerExport, UniqueId
  double to_host_seconds = 0;        ///< PeerExport, HostCopy: one large copy to pinned memory, and one back.
  double from_host_seconds = 0;
  PeerAccess access = PeerAccess::Mapped;  ///< PeerCopy
  std::string note;                       ///< PeerCopy: why access is unknown. Sweep: what this NCCL or GPU cannot run.
  std::vector<CopyResult> copies;         ///< PeerCopy, PeerCheck
  std::vector<Measurement> measurements;  ///< Sweep: the rows that passed.
  std::optional<Measurement> bandwidth;   ///< Sweep: its own short measurement at the largest size.
  std::optional<Mismatch> mismatch;  ///< Open, PeerExport, Sweep: it stopped there, and the worker's step says at what.
};

}  // namespace ncclprobe
