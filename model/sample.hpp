#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/call.hpp"
#include "model/host.hpp"
#include "model/process.hpp"

// What is read of a running job from outside, with no help from it.
namespace ncclprobe {

/// One end of a transfer over the network, as NCCL's proxy thread counts it, in steps from `base`.
struct NetworkOperation {
  bool send = false;
  int sender = 0;  ///< These two are ranks of the communicator.
  int receiver = 0;
  int channel = 0;
  int connection = 0;  ///< Two ranks can have several on one channel.
  std::string device;  ///< Such as "mlx5_0", "mlx5_0+mlx5_1" or "eth0". It is empty under a network plugin.

  Function function = Function::Other;  ///< Send or Recv, unless it is part of a collective.
  uint64_t number = 0;                  ///< The parts of one collective share it.
  int protocol = 0;
  bool begins_call = false;   ///< It is a send that needs no data from another rank to begin.
  bool follows_send = false;  ///< It is a receive down a tree, which the GPU needs only after it has sent upwards.
  bool grouped = false;       ///< It is a receive that the network completes only together with others.

  uint64_t base = 0;
  uint64_t steps = 0;
  uint64_t posted = 0;
  uint64_t received = 0;     ///< A receive's data has arrived.
  uint64_t transmitted = 0;  ///< The network has accepted a send, or a receive was handed to the GPU.
  uint64_t done = 0;         ///< The send has completed, or the GPU has used what was received.
  bool ready = false;        ///< The GPU has written a send's next step, and the network has not accepted it.

  bool operator==(const NetworkOperation&) const = default;
};

/// One process's part in one communicator.
struct CommunicatorSample {
  std::string id;  ///< It is equal on all its ranks.
  int rank = 0;
  int size = 0;
  int node = -1;       ///< NCCL's number for this rank's host. These two are unknown if RAS is the source.
  int node_ranks = 0;  ///< How many of its ranks are on that host.
  std::string pci;     ///< The GPU's address.
  bool starting = false;
  bool has_graphs = false;                   ///< CUDA graphs hold calls of it. Their replays are not counted.
  int error = 0;                             ///< An ncclResult_t.
  std::string network;                       ///< Such as "IB" or "Socket".
  std::map<std::string, uint64_t> launched;  ///< How many collectives of each kind the rank has launched.
  std::vector<Call> calls;                   ///< Its last few. Whether they have finished is not known.
  std::vector<NetworkOperation> operations;  ///< The unfinished ones, of any rank of its host.

  [[nodiscard]] uint64_t allLaunched() const;
};

enum class ProcessState {
  Running,
  Stopped,  ///< By a signal, a debugger or a frozen cgroup.
  Gone,
  Silent,  ///< It does not answer RAS, and nothing else is known.
};
NCCLPROBE_NAMES(ProcessState, "running", "stopped", "gone", "silent");

struct ProcessSample {
  std::string host;  ///< It is an address for a process that only RAS has reported.
  int pid = 0;
  int inner_pid = 0;  ///< Its pid in its own container.
  std::string job;    ///< The launcher's name for its job, or failing that its parent.
  int rank = -1;      ///< These two are what the launcher's variables say.
  int world_size = -1;
  Environment settings;
  int nccl_version = 0;
  std::string nccl_path;

  double time = 0;     ///< When the observation ended, in seconds since 1970.
  double seconds = 0;  ///< How long it lasted.
  ProcessState state = ProcessState::Running;
  bool moved = false;         ///< NCCL's counters changed, or a call that the process waited in has returned.
  bool memory_read = false;   ///< If false, the communicators come from RAS, or there are none.
  bool remote = false;        ///< Only RAS has reported it.
  uint64_t file_bytes = 0;    ///< What it read and wrote meanwhile.
  double cpu_seconds = 0;     ///< What its main thread used meanwhile.
  double asleep_seconds = 0;  ///< Its main thread has not run for this long.
  std::vector<CommunicatorSample> communicators;

  std::optional<ProcessDump> native_stack;
  std::vector<std::string> python_stack;  ///< Of the main thread, innermost first.
  std::optional<Doing> doing;             ///< What the stacks show each time. It is empty without stacks.
  std::string collective;                 ///< With Doing::InCollective, which one.
  std::string place;                      ///< The innermost line of the job's own Python code.
  bool slow_work = false;                 ///< The stacks show code that handles a checkpoint, or a compiler.
  std::string dump_file;                  ///< The dump that PyTorch's Flight Recorder wrote when it was asked.
  std::vector<std::string> unseen;        ///< Sentences that say what could not be read, and how to get it.

  [[nodiscard]] bool createsCommunicator() const;
};

struct GpuActivity {
  std::string pci;
  int processes = 0;
  int memory_percent = 0;  ///< The share of the time in which its memory was in use. A spinning kernel leaves it at 0.
};

struct PortActivity {
  std::string device;
  int port = 0;
  std::string state;
  std::map<std::string, uint64_t> errors;  ///< The error counters, by name.
};

struct HostActivity {
  std::vector<GpuActivity> gpus;
  std::vector<PortActivity> ports;
};

struct HostSample {
  HostFacts facts;
  HostActivity first;
  std::optional<HostActivity> last;  ///< It is read only if a process stood still.
  std::string ras;                   ///< The last answer of NCCL's RAS. One in text is kept only if it stayed the same.
};

/// Leaves out the processes that are no ranks, such as data loaders that use a GPU, and those that are there twice.
std::vector<ProcessSample> distinctRanks(std::vector<ProcessSample> samples);

/// Gives each process's rank in its job, or -1. The processes must be those of one job.
std::vector<int> jobRanks(const std::vector<const ProcessSample*>& samples);

/// Groups the processes that share a communicator or a launcher. The largest group comes first.
std::vector<std::vector<const ProcessSample*>> groupByJob(const std::vector<ProcessSample>& samples);

}  // namespace ncclprobe
