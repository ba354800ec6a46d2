#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/finding.hpp"
#include "model/process.hpp"

// What was read from text: logs and the output of tools. Every collection here is bounded by its reader.
namespace ncclprobe {

/// One line of the input, shortened and with secrets masked.
struct Quote {
  std::string file;
  uint64_t line = 0;  ///< It counts from 1, and is 0 if unknown.
  std::string text;
  uint64_t order = 0;  ///< Its place among all lines read.
  std::string time;    ///< As "2026-04-20 10:02:12", if the line starts with a date and a time.
};

/// "rank0.log:12: text"
std::string describe(const Quote& quote);
/// Whether one line came before another: by their time stamps where those can be compared, or else as they were read.
bool precedes(const Quote& one, const Quote& other);

/// All the lines that say one thing.
struct Sighting {
  Quote first;
  uint64_t count = 0;
  std::vector<int> ranks;  ///< The ranks that printed it, as far as the text tells.
  std::vector<std::string> hosts;
  uint64_t processes = 0;
};

/// Something that has a value, which may differ between processes.
enum class Trait {
  NcclVersion,
  Network,
  Transport,
  Interface,
  GpuModel,
  GpuArch,
  CpuVendor,
  Driver,
  CudaOfDriver,
  CudaToolkit
};
NCCLPROBE_NAMES(Trait, "nccl-version", "network", "transport", "interface", "gpu-model", "gpu-arch", "cpu-vendor",
                "driver", "cuda-of-driver", "cuda-toolkit");

/// Maps each value to the lines that show it.
using Values = std::map<std::string, Sighting>;

/// Ranks of one PyTorch process group whose watchdogs said the same.
struct WatchdogReport {
  std::string group;  ///< Empty for the default group, or if the log does not name it.
  bool timed_out = false;
  int64_t sequence = -1;  ///< The number of the call that timed out or failed.
  std::string operation;
  int64_t elements_in = -1;
  int64_t elements_out = -1;
  int64_t last_enqueued = -1;  ///< Transfers have numbers of their own, and any of these three may be such a one.
  int64_t last_started = -1;
  int64_t last_completed = -1;
  bool group_known = false;     ///< The log names the group, and no other group has that name.
  bool numbered_as_job = true;  ///< As far as the log shows, these ranks have the same numbers in the group.
  bool idle = false;            ///< They answer another rank's alarm, and have nothing unfinished in the default group.
  std::vector<int> absent;      ///< The ranks that PyTorch itself names as absent.
  Sighting seen;                ///< Its ranks are those of the job. It has none if the log does not give them.
};

/// A cell of p2pBandwidthLatencyTest, or a pair whose copy was wrong.
struct PeerCopy {
  Link link{};
  bool wrong = false;
  bool between_ranks = false;  ///< If false, the link holds GPU numbers instead of ranks.
  double direct_gbps = 0;
  double staged_gbps = 0;
  Quote quote;
};

/// The lines that show one fault or event in one way: one exception, one signal or one exit code.
struct JobEvent {
  std::string sign;
  std::string name;        ///< An exception's type, a signal such as "SIGKILL", an exit code, or what ended the job.
  std::string message;     ///< An exception's message.
  std::string place;       ///< An exception's innermost frame, such as "train.py:42 in step".
  bool explained = false;  ///< A signature knows this exception's cause.
  bool secondary = false;  ///< This exception led to another, or is of a kind that a peer's failure causes.
  bool fatal = false;      ///< A process cannot go on after it.
  Sighting seen;
};

/// How far a job came, and what happened to it.
struct Timeline {
  uint64_t steps = 0;
  std::optional<Quote> last_step;  ///< Its text is only the counter, since the rest of the line is the user's own.
  double seconds_per_step = 0;     ///< The mean, if the steps have time stamps.
  std::optional<double> seconds_to_end;   ///< From the last step until the job was ended from outside.
  std::optional<Quote> finish;            ///< The job's own word that it has finished.
  std::vector<JobEvent> events;           ///< The faults and events that the job did not get past, in order.
  std::vector<JobEvent> outlived;         ///< The job went on after these. They are not among LogFacts::signs.
  std::vector<JobEvent> after_finish;     ///< Nor are these, which came after its finish or its end from outside.
  std::optional<Sighting> first_to_fail;  ///< The process that the launcher names.
};

/// The RDMA requests from one card to one peer that failed in one way. Flushed requests are not among them.
struct FailedPath {
  /// So many are kept. If there are that many, there may have been more.
  static constexpr size_t kMost = 512;

  Nic local;
  Nic peer;
  std::string peer_address;
  int status = 0;  ///< An ibv_wc_status.
  Quote first;
};

/// A card that reported trouble of its own.
struct CardEvent {
  Nic nic;
  bool fatal = false;  ///< If false, its port went down.
};

/// An RDMA port, as ibstat, ibstatus or ibv_devinfo lists it. What the tool does not print is empty or 0.
struct ListedPort {
  int listing = 0;  ///< Ports with one number are from one run of the tool, and so from one host.
  std::string device;
  int port = 0;
  std::string model;
  int card = 0;  ///< Ports with one number above 0 are on one card.
  bool ethernet = false;
  bool active = false;
  bool unmanaged = false;  ///< Its link is up, but no subnet manager has set it up.
  double gbits = 0;
  Quote quote;  ///< The line with its state.
};

/// Where py-spy, faulthandler or a debugger found a process.
struct ProcessStack {
  int pid = 0;
  int rank = -1;
  Doing doing = Doing::Other;
  std::string function;
  std::string collective;  ///< One name for all the spellings of a call that every rank of a group must make.
  std::string entry;       ///< Where its own code starts. Ranks have this in common, unlike launchers and loaders.
  bool on_signal = false;  ///< The process printed it on a signal, so nobody need have thought that it hung.
  bool moved = false;      ///< Another dump shows that it entered or left a call of NCCL.
  Quote quote;
};

/// The ranks that ran on one host.
struct HostRanks {
  std::string host;
  std::vector<int> ranks;
};

struct LogFacts {
  static constexpr size_t kMostSkipped = 32;

  uint64_t texts = 0;
  uint64_t lines = 0;
  std::vector<std::string> skipped;        ///< Inputs that were not read, or not to their end, each with the reason.
  std::vector<std::string> unread;         ///< Those of them that were named, or may hold logs.
  std::map<std::string, Sighting> signs;   ///< By the names in knowledge/signatures.hpp.
  std::map<std::string, Values> traits;    ///< By name.
  std::map<std::string, Values> settings;  ///< By variable.
  /// For each variable, the processes that do not show it although their logs are complete enough to.
  std::map<std::string, Sighting> unset;
  int world_size = 0;  ///< The size of the largest communicator.
  int nodes = 0;
  std::vector<std::string> hosts;
  std::vector<int> ranks;  ///< The ranks that printed any line.
  std::vector<HostRanks> ranks_by_host;
  std::vector<WatchdogReport> watchdogs;
  std::optional<Sighting> unresponsive;  ///< The ranks and hosts that RAS could not reach.
  std::optional<Sighting> behind;        ///< The ranks that RAS shows to have launched the fewest collectives.
  std::vector<PeerCopy> copies;
  std::vector<FailedPath> failed_paths;
  std::vector<CardEvent> card_events;
  std::vector<ListedPort> ports;
  std::vector<ProcessStack> stacks;
  std::map<std::string, std::vector<std::string>> parts;  ///< By sign, the GPUs or libraries that its lines are about.
  std::optional<Quote> last_line;                         ///< The last line of an nccl-tests table.
  Timeline timeline;

  [[nodiscard]] const Values& values(Trait trait) const;
};

}  // namespace ncclprobe
