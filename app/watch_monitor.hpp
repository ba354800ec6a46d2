#pragma once

#include <atomic>
#include <future>

#include "app/watch_folder.hpp"
#include "evidence/recording.hpp"
#include "model/report.hpp"
#include "watchdog/job.hpp"
#include "watchdog/job_tracker.hpp"

namespace ncclprobe::app {

/// All of `watch` that can block or fail: it saves the recording and gives the verdicts, on a thread of its own.
///
/// Watchers that share a folder give one verdict. The first to see a stall sets the marker alarm-N. Each then saves
/// its stacks, and that first one reads them all, speaks, and sets verdict-N.
class WatchMonitor {
 public:
  WatchMonitor(WatchFolder folder, watchdog::JobTracker tracker, const watchdog::Job& job, bool killOnHang);

  /// Returns after the last verdict.
  void run(std::future<ExitStatus> end);

  /// These two are for the other thread.
  void noteInterruption();
  [[nodiscard]] bool endedJob() const { return endedJob_; }

 private:
  struct Saved {
    uint64_t state = UINT64_MAX;
    Instant time{};
  };

  void tick();
  void save(bool everything);
  void handleAlarm();
  void awaitOthers();
  void endJob();
  void conclude(ExitStatus status);
  [[nodiscard]] Report judge();
  /// Returns where the report is, or nothing.
  std::string saveReport(Report& report);

  WatchFolder folder_;
  watchdog::JobTracker tracker_;
  const watchdog::Job& job_;
  bool killOnHang_;
  WatcherNotes notes_;
  std::vector<Saved> saved_;  ///< By process.
  Instant started_ = now();
  Instant notesSaved_ = now();
  Instant alarmChecked_ = now();
  bool waitSaved_ = false;
  bool spoke_ = false;  ///< Of a hang that has not ended.
  std::optional<Instant> resumed_;
  std::string lastVerdict_;
  std::atomic<double> interruption_ = 0;
  std::atomic<bool> endedJob_ = false;
};

}  // namespace ncclprobe::app
