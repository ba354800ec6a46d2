#pragma once

#include "repro/bisect/bisect.hpp"
#include "repro/bisect/messages.hpp"
#include "repro/watch/watch_sampler.hpp"
#include "watchdog/child_process.hpp"

namespace ncclprobe::repro {

/// One run of the user's command on this host, recorded as `watch` does it.
class WatchedRun {
 public:
  /// Throws an Error if the command cannot be started, or if the order asks for more than a member allows.
  WatchedRun(const BisectSetup& setup, const Order& order);
  WatchedRun(const WatchedRun&) = delete;
  WatchedRun& operator=(const WatchedRun&) = delete;
  ~WatchedRun();

  /// Reads the command's output and its processes' records. It never waits.
  RunState update();
  /// With `standsStill`, it first takes stacks and counters, which needs seconds.
  RunRecords collect(bool standsStill, bool asksRas);
  void postponeAlarm();
  /// Begins to end the job. It is gone when `update` gives an exit status.
  void stop() const;

 private:
  /// A private folder for NCCL's logs, which is removed with them.
  class LogFolder {
   public:
    LogFolder();
    LogFolder(const LogFolder&) = delete;
    LogFolder& operator=(const LogFolder&) = delete;
    ~LogFolder();
    [[nodiscard]] const std::filesystem::path& path() const { return path_; }

   private:
    std::filesystem::path path_;
  };

  WatchedRun(const BisectSetup& setup, const Order& order, watchdog::RecorderSocket socket);
  void endOrphanedRanks();
  void readOutput();
  void addLogs(RunRecords& records) const;

  LogFolder logs_;
  watchdog::OutputPipe pipe_ = watchdog::makeOutputPipe();
  watchdog::ChildProcess keeper_;
  watchdog::JobTracker tracker_;
  WatchSampler sampler_;
  evidence::WorkerLog output_;
  RunState state_;
};

}  // namespace ncclprobe::repro
