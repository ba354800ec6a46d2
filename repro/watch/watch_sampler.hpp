#pragma once

#include <future>
#include <map>
#include <set>

#include "repro/live/host_sampler.hpp"
#include "watchdog/job_tracker.hpp"

namespace ncclprobe::repro {

/// Decides when `watch` looks at its job from outside, as `attach` does, and keeps what it saw.
class WatchSampler {
 public:
  WatchSampler(std::vector<std::string> command, watchdog::WatchDeadlines deadlines)
      : command_(std::move(command)), deadlines_(deadlines) {}

  /// The last two are about calls that the recorder does not see.
  enum class News { None, Sampled, Stalled, Resumed };
  /// Starts a look that is due, and takes the result of one that has ended. It never waits.
  News update(const watchdog::JobTracker& tracker);
  /// Looks at these processes and the job's other ranks now, and returns what it saw.
  const std::vector<ProcessSample>& sampleAtAlarm(const watchdog::JobTracker& tracker, std::vector<int> pids,
                                                  bool givesVerdict);
  void postponeAlarm() { alarmed_ = false; }
  void noteEnd(const watchdog::JobTracker& tracker, ExitStatus status);
  void describe(WatcherNotes& notes) const;

 private:
  enum class Look {
    Versions,  ///< Each process is read once when it has begun to work, in case it is gone by the time of the report.
    Early,     ///< A dead card makes NCCL give up, and the job end, before our deadline.
    Unrecorded,
  };
  using Progress = std::map<int, uint64_t>;

  void startDueLook(const watchdog::JobTracker& tracker);
  void start(Look look, const watchdog::JobTracker& tracker, std::function<Samples()> task);
  News take(Samples samples);
  void keep(Samples samples, Progress progress);
  void forgetStandstill();

  std::vector<std::string> command_;
  watchdog::WatchDeadlines deadlines_;
  std::future<Samples> pending_;
  Look look_ = Look::Versions;
  Progress progressAtStart_;
  Samples kept_;
  Progress progressAtKept_;
  Progress lastProgress_;
  Instant quietSince_ = now();
  Instant versionsRead_{};
  std::set<int> identified_;
  bool lookedEarly_ = false;
  bool alarmed_ = false;
};

}  // namespace ncclprobe::repro
