#pragma once

#include "model/calls.hpp"

// What one `watch` or `attach` observed from outside. It is saved in the recording, beside the processes' own records.
namespace ncclprobe {

struct ProcessNotes {
  int pid = 0;
  int record = 0;  ///< The number of its .calls file, or 0 if it has made no NCCL call.
  int rank = -1;   ///< If it has no .calls file, these two come from its launcher's variables.
  int world_size = -1;
  Life life = Life::Alive;
  std::optional<ExitStatus> exit;
  double end_time = 0;
  double snapshot_time = 0;
  double waited = 0;  ///< Seconds with a call outstanding, since its last progress.
  bool stalled = false;
  std::optional<ProcessDump> native_stack;
  std::vector<std::string> python_stack;
  std::vector<Pause> pauses;
};

struct WatcherNotes {
  int version = 0;  ///< Of the recording's format.
  std::string host;
  int tasks = 0;     ///< How many copies of `watch` its launcher started; 0 if not known.
  int answered = 0;  ///< The last alarm for which it has taken stacks.
  bool finished = false;
  bool attached = false;  ///< They are those of `attach`.
  std::vector<ProcessNotes> processes;
  std::vector<std::string> unseen;
  std::vector<ProcessSample> samples;
  bool alarmed = false;  ///< The samples were taken after the deadline, and the job has not moved since.
  std::optional<HostSample> host_sample;
  std::optional<ExitStatus> exit;  ///< How the command ended, unless `watch` ended it.
  bool interrupted = false;
};

/// A job that is killed after a call has waited this long counts as stalled, even if no deadline has passed.
inline constexpr double kBriefWaitSeconds = 1;

}  // namespace ncclprobe
