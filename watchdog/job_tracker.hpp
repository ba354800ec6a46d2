#pragma once

#include <vector>

#include "watchdog/recorded_process.hpp"
#include "watchdog/recorder_socket.hpp"

namespace ncclprobe::watchdog {

struct WatchDeadlines {
  Seconds stall{60};
  Seconds init{60};  ///< For the creation of a communicator.
};

/// Follows the processes of a job on this host: which of them wait, and which have died.
class JobTracker {
 public:
  JobTracker(RecorderSocket socket, int root, WatchDeadlines deadlines)
      : socket_(std::move(socket)), root_(root), deadlines_(deadlines) {}

  [[nodiscard]] const std::vector<RecordedProcess>& processes() const { return processes_; }
  /// Waits up to `cap` for a process to come or go, and looks at them all. True if a stall has ended.
  bool update(Seconds cap);
  /// A process has passed its deadline since the last `examine`.
  [[nodiscard]] bool hasNewStall() const;
  /// For a hang, here or on another host: notes where each process stands.
  void examine(const std::vector<std::string>& unwinder);
  /// The job was told to end at this wall time. Deaths after it are no fault.
  void noteInterruption(double time) { interruption_ = time; }
  void noteEnd(ExitStatus status);
  /// Fills in `processes` and `unseen`.
  void describe(WatcherNotes& notes) const;

 private:
  void admit();
  [[nodiscard]] Seconds deadlineOf(const RecordedProcess& process) const;
  [[nodiscard]] ProcessNotes notesOf(const RecordedProcess& process) const;

  RecorderSocket socket_;
  int root_;
  WatchDeadlines deadlines_;
  std::vector<RecordedProcess> processes_;
  std::vector<ProcessNotes> silent_;
  size_t unrecorded_ = 0;
  Instant lastLook_ = now();
  double interruption_ = 0;
  std::optional<ExitStatus> end_;
};

}  // namespace ncclprobe::watchdog
