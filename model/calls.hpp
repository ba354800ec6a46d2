#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/sample.hpp"

// The NCCL calls of a user's job, whoever recorded them. Times are seconds since 1970 by the clock of the process's own
// host; 0 is unknown.
namespace ncclprobe {

/// The most reliable source comes first.
enum class CallSource { Recorder, Profiler, FlightRecorder, CollLines };
NCCLPROBE_NAMES(CallSource, "recorder", "profiler", "flight-recorder", "coll-lines");

struct Transfers {
  uint64_t sends = 0;
  uint64_t receives = 0;
};

/// One process's part in one communicator.
struct Membership {
  std::string id;  ///< Equal on all its ranks. Empty if not known yet: a split that has not returned.
  int rank = -1;
  int size = 0;                  ///< 0 if not known yet.
  std::optional<size_t> parent;  ///< The index of the membership that this one was split from.
  int colour = 0;
  int key = 0;
  Creation creation = Creation::Returned;
  double time = 0;         ///< When init or split was called.
  bool closed = false;     ///< It was destroyed or aborted.
  std::vector<int> ranks;  ///< The job's rank of each member, if the source lists them. One member's list is enough.
  bool from_start = true;  ///< False if the record starts late, so that its numbers cannot be compared with others'.
  uint64_t issued = 0;     ///< How many collectives were called since its creation.
  std::optional<uint64_t> completed;    ///< How many of them finished, if the source can see that.
  std::map<int, Transfers> transfers;   ///< Sends and receives by peer, if the source can count them.
  std::map<uint64_t, uint64_t> hashes;  ///< The running hash by sequence number. Each source has its own.
  bool to_end = true;                   ///< False if its record breaks off, so that it may have issued more.
  /// No line names the communicator. Its members are taken to belong together because they are as many as its size.
  bool presumed = false;
};

enum class Life {
  Unknown,
  Alive,
  Exited,  ///< It ran its exit handlers.
  Killed,  ///< It is gone without them.
};
NCCLPROBE_NAMES(Life, "unknown", "alive", "exited", "killed");

/// A stall that ended by itself.
struct Pause {
  double start = 0;
  double seconds = 0;
};

struct ProcessCalls {
  std::string host;  ///< Empty if not known.
  int pid = 0;
  std::optional<int> rank;  ///< Its rank in the job. If empty, its rank in its largest communicator is used.
  CallSource source = CallSource::Recorder;
  std::string file;  ///< Where it was read from.

  Life life = Life::Unknown;  ///< A process that `watch` killed because of a hang counts as alive.
  std::optional<ExitStatus> exit;
  double end_time = 0;       ///< When it was first seen to be gone.
  double progress_time = 0;  ///< When it last made or completed a call.
  double snapshot_time = 0;
  /// Its outstanding calls (or init, or split) were not merely under way: a deadline passed, or the job ended with them
  /// unfinished. There is no verdict of a hang without it.
  bool stalled = false;

  std::optional<ProcessDump> native_stack;
  std::vector<std::string> python_stack;  ///< Of the main thread, innermost first.
  std::vector<Pause> pauses;
  uint64_t captured_calls = 0;  ///< Calls captured in CUDA graphs, whose replays are not seen.

  std::vector<Membership> memberships;  ///< In order of creation.
  std::vector<Call> calls;              ///< The most recent ones, in the order of issue.
};

struct JobCalls {
  std::vector<ProcessCalls> processes;  ///< Empty if a job was watched and no call was seen.
  std::string recording;                ///< The folder that `replay` takes; empty for other sources.
  /// Only some hosts' records are here (a live verdict without a shared folder), so a missing one means nothing.
  bool partial = false;
  std::vector<std::string> unseen;     ///< Sentences that say what the records lack, such as a damaged file.
  std::vector<ProcessSample> samples;  ///< What was read of the running processes from outside.
  std::vector<HostSample> hosts;
  bool attached = false;           ///< `attach` took them, so no deadline has passed.
  std::string attach_target;       ///< The process ids, or the --job, that `attach` was given.
  bool alarmed = false;            ///< `watch` took them after its deadline had passed.
  std::optional<ExitStatus> exit;  ///< How a watched command ended. If there were several, one that failed.
  bool interrupted = false;        ///< It was told to end, by a signal to `watch`.

  /// Tells whether any process was seen to have a communicator.
  [[nodiscard]] bool sawNccl() const;
  /// Gives the first answer of RAS that a host has kept, or nothing.
  [[nodiscard]] std::string rasAnswer() const;
};

}  // namespace ncclprobe
