#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/names.hpp"
#include "model/finding.hpp"
#include "model/work.hpp"

// What the fabric stage asks of a worker, and the answers. A round is Create, Connect, Write and Check, and all hosts
// finish each step before any begins the next.
namespace ncclprobe {

enum class FabricTask {
  Open,       ///< Open the ports, and read their counters.
  Create,     ///< Drop the last round's queue pairs, and make new ones.
  Connect,    ///< Point each at its other end.
  Write,      ///< Send a small write over each, and then large ones.
  Check,      ///< Say how the writes ended, and compare what the other ends wrote here.
  Observe,    ///< Say what has happened to the ports since Open.
  GpuMemory,  ///< Have each port copy between host memory and this worker's GPU. It needs no Open.
};
NCCLPROBE_NAMES(FabricTask, "open", "create", "connect", "write", "check", "observe", "gpu-memory");

inline constexpr uint64_t kSmallWriteBytes = 64;
inline constexpr uint64_t kFullWriteBytes = 16 << 10;  ///< Several packets at any MTU.
inline constexpr uint64_t kTimedWriteBytes = 512 << 10;

struct QueuePairSetup {
  size_t port = 0;    ///< Its place among the ports of Open.
  int gid_index = 0;  ///< Over InfiniBand, it counts only if that GID can be routed.
  int pkey_index = 0;
};

/// What the other end must know of a queue pair.
struct QueuePairAddress {
  int lid = 0;
  std::string gid;  ///< 16 raw bytes.
  uint32_t number = 0;
  uint64_t target = 0;  ///< Where to write, and the key to that memory.
  uint32_t key = 0;
  uint64_t seed = 0;  ///< Of the data that it sends.
};

struct Route {
  QueuePairAddress remote;
  int mtu = 0;
  int service_level = 0;
  int traffic_class = 0;
};

/// The ways in which NCCL may use GPU memory.
struct GpuDirectUse {
  bool dma_buf = true;
  bool peermem = false;  ///< The kernel module is loaded.
  bool reads = true;     ///< A card may send from GPU memory too.
};

/// A member's comment names the tasks that read it.
struct FabricRequest {
  FabricTask task = FabricTask::Open;
  std::vector<Nic> ports;                    ///< Open, GpuMemory
  bool relaxed_ordering = true;              ///< Open, GpuMemory
  GpuDirectUse gpu_direct;                   ///< GpuMemory
  std::vector<QueuePairSetup> queue_pairs;   ///< Create. GpuMemory: one for each port.
  uint64_t bytes = 0;                        ///< Create: the large size.
  uint64_t seed = 0;                         ///< Create, GpuMemory
  std::vector<std::optional<Route>> routes;  ///< Connect: one for each queue pair, unless its other end is missing.
  bool patient = false;                      ///< Connect: wait twice as long for an acknowledgement.
  std::vector<size_t> idle;                  ///< Write: the queue pairs whose other end did not connect.
  double seconds = 0;                        ///< Write: how long to repeat the large write.
};

/// The completion statuses that the stage tells apart. All but the first are those of ibv_wc_status.
inline constexpr int kNoCompletion = -1;
inline constexpr int kLocalProtectionError = 4;
inline constexpr int kRetriesExceeded = 12;

/// One end's part of a round.
struct WriteResult {
  bool small_done = false;
  int status = kNoCompletion;  ///< The first that was no success, or 0 if all writes were acknowledged.
  int vendor_error = 0;
  double gbps = 0;
  bool small_wrong = false;  ///< These two are about what the other end wrote here.
  bool large_wrong = false;
};

/// A member's comment names the tasks that set it.
struct PortState {
  /// Open: it could not be opened. Create: it has no queue pairs. GpuMemory: the copy failed.
  std::optional<WorkError> error;
  int mtu = 0;                               ///< Open
  std::map<std::string, uint64_t> counters;  ///< Observe: those that grew, and by how much.
  std::vector<std::string> events;           ///< Observe
  bool went_down = false;                    ///< Observe
  bool gpu_tested = false;                   ///< GpuMemory
};

struct FabricReply {
  std::string machine;                                     ///< Open: the same for hosts that share a kernel.
  std::vector<PortState> ports;                            ///< Open, Create, Observe, GpuMemory
  std::vector<std::optional<QueuePairAddress>> addresses;  ///< Create
  std::map<size_t, std::string> refused;                   ///< Connect: the queue pairs that failed, and why.
  std::vector<WriteResult> writes;                         ///< Check
};

/// One worker's cards.
using FabricTasks = std::function<FabricReply(const FabricRequest&)>;

}  // namespace ncclprobe
