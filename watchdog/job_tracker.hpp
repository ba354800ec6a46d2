#pragma once

#include <vector>

#include "watchdog/recorded_process.hpp"
#include "watchdog/recorder_socket.hpp"

namespace ncclprobe::watchdog {

struct WatchDeadlines {
  Seconds stall{60};
  Seconds init{60};  ///< This one applies to creating a communicator.
};

/// Follows the processes of a job on this host: which of them wait, and which have died.
class JobTracker {
 public:
  JobTracker(RecorderSocket socket, int root, WatchDeadlines deadlines)
      : socket_(std::move(socket)), root_(root), deadlines_(deadlines) {}

  [[nodiscard]] const std::vector<RecordedProcess>& processes() const { return processes_; }
  [[nodiscard]] int root() const { return root_; }
  /// Waits up to `cap` for a process to start or end, and reads all their records. Returns true if a stall has ended.
  bool update(Seconds cap);
  /// Tells whether a process has passed its deadline since the last `noteAlarm`.
  [[nodiscard]] bool hasNewStall() const;
  /// Notes the state of each process, after a hang here or on another host. Returns those whose stacks are wanted.
  std::vector<int> noteAlarm();
  void noteStacks(const std::vector<ProcessSample>& samples);
  /// The last alarm was no hang. If the wait goes on, the next comes after another deadline.
  void postponeAlarm();
  /// Notes that the job was told to end at this wall time. A process that dies after that is not at fault.
  void noteInterruption(double time) { interruption_ = time; }
  void noteEnd(ExitStatus status);
  /// Fills in `processes` and `unseen`.
  void describe(WatcherNotes& notes) const;

 private:
  void acceptProcesses();
  [[nodiscard]] Seconds deadlineOf(const RecordedProcess& process) const;
  [[nodiscard]] ProcessNotes notesOf(const RecordedProcess& process) const;

  RecorderSocket socket_;
  int root_;
  WatchDeadlines deadlines_;
  std::vector<RecordedProcess> processes_;
  std::vector<ProcessNotes> ranksWithoutCalls_;
  size_t unrecorded_ = 0;
  Instant lastUpdate_ = now();
  double interruption_ = 0;
  std::optional<ExitStatus> end_;
};

}  // namespace ncclprobe::watchdog
