#include "repro/watch/watch.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "base/console.hpp"
#include "base/text.hpp"
#include "base/waiting.hpp"
#include "diagnosis/diagnosis.hpp"
#include "evidence/recording.hpp"
#include "repro/analysis.hpp"
#include "repro/watch/folder.hpp"
#include "repro/watch/watch_sampler.hpp"
#include "watchdog/job.hpp"
#include "watchdog/recorder_socket.hpp"

namespace ncclprobe::repro {
namespace {

using watchdog::RecordedProcess;

constexpr Seconds kTick{0.1};
constexpr Seconds kSavePeriod{10};
constexpr Seconds kAlarmPeriod{1};
constexpr Seconds kAnswerCap{20};
constexpr Seconds kVerdictCap{60};
/// After a pause, the other hosts get this long to save that they have resumed too.
constexpr Seconds kSettling{3};
constexpr int kEndedByUs = 124;
constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;
/// The last verdict gets this long, because the file system may have stopped answering.
constexpr Seconds kConclusionCap{30};

std::string marker(std::string_view kind, size_t number) { return fmt::format("{}-{}", kind, number); }

bool hasAnswered(const evidence::WatcherFiles& other, int alarm) {
  try {
    return !other.running() || other.readNotes().answered >= alarm;
  } catch (const Error&) {
    return true;  // The verdict will say that it is unreadable.
  }
}

bool foundFault(const Report& report) {
  return report.verdict.status == Status::Failed || report.verdict.status == Status::Degraded;
}

/// Saves the recording and gives the verdicts. That can block or fail, so it runs on a thread of its own.
///
/// Watchers that share a folder give one verdict. The first to see a stall sets the marker alarm-N. Each then saves
/// its stacks, and that first one reads them all, prints the verdict and sets verdict-N.
class WatchMonitor {
 public:
  WatchMonitor(WatchOptions options, WatchOutput output, WatchFolder folder, watchdog::JobTracker tracker,
               std::shared_ptr<const watchdog::Job> job)
      : options_(std::move(options)),
        output_(std::move(output)),
        folder_(std::move(folder)),
        tracker_(std::move(tracker)),
        sampler_(options_.sampler, options_.deadlines),
        job_(std::move(job)),
        notes_(folder_.firstNotes()) {
    while (folder_.has(marker("verdict", notes_.answered + 1))) ++notes_.answered;
  }

  /// Returns after the last verdict.
  void run(std::future<ExitStatus> end) {
    while (end.wait_for(Seconds(0)) != std::future_status::ready) {
      tick();
      if (endedJob_) return;
    }
    conclude(end.get());
  }

  /// Only these two may be called from another thread.
  void noteInterruption() {
    double none = 0;
    interruption_.compare_exchange_strong(none, watchdog::wallTime());
  }
  [[nodiscard]] bool endedJob() const { return endedJob_; }

 private:
  struct Saved {
    uint64_t state = UINT64_MAX;
    Instant time{};
  };

  void tick() {
    bool resumed = tracker_.update(kTick);
    const WatchSampler::News news = sampler_.update(tracker_);
    resumed |= news == WatchSampler::News::Resumed;
    tracker_.noteInterruption(interruption_);
    save(resumed || news != WatchSampler::News::None);
    if (resumed && std::exchange(reportedHang_, false)) {
      complain("the job has resumed: that was a pause, not a hang");
      resumed_ = now();
    }
    if (resumed_ && since(*resumed_) > kSettling) {
      resumed_.reset();
      Report report = currentReport();
      saveReport(report);
    }
    if (tracker_.hasNewStall() || news == WatchSampler::News::Stalled) return handleAlarm();
    if (since(alarmChecked_) < kAlarmPeriod) return;
    alarmChecked_ = now();
    if (folder_.has(marker("alarm", notes_.answered + 1))) handleAlarm();
  }

  /// A process that makes no progress is saved soon. A busy one is saved seldom, to spare a shared file system.
  void save(bool everything) {
    const std::vector<RecordedProcess>& processes = tracker_.processes();
    const Seconds quietPeriod = std::min(since(started_) / 50, kSavePeriod / 2);
    saved_.resize(processes.size());
    bool changed = false;
    bool waiting = false;
    for (size_t i = 0; i < processes.size(); ++i) {
      const RecordedProcess& process = processes[i];
      waiting |= process.notes().waited >= kBriefWaitSeconds;
      const uint64_t state = process.header().progress + process.header().failures + uint64_t{process.gone()};
      const Seconds age = since(saved_[i].time);
      const bool due =
          saved_[i].state == UINT64_MAX || process.gone() || age > (process.quiet() ? quietPeriod : kSavePeriod);
      if (!everything && (state == saved_[i].state || !due)) continue;
      folder_.saveRecord(process.notes().record, process.snapshot());
      saved_[i] = {state, now()};
      changed = true;
    }
    if (!everything && !changed && waiting == waitSaved_ && since(notesSaved_) < kSavePeriod) return;
    describe();
    folder_.saveNotes(notes_);
    folder_.heartbeat();
    notesSaved_ = now();
    waitSaved_ = waiting;
  }

  void describe() {
    tracker_.describe(notes_);
    sampler_.describe(notes_);
    notes_.interrupted = interruption_ > 0;
  }

  void awaitOthers() {
    std::vector<evidence::WatcherFiles> awaited = folder_.others();
    waitUntil(
        [&] {
          while (!awaited.empty() && hasAnswered(awaited.back(), notes_.answered)) awaited.pop_back();
          return awaited.empty();
        },
        kAnswerCap, kTick);
  }

  void handleAlarm() {
    const int alarm = ++notes_.answered;
    bool givesVerdict = folder_.claim(marker("alarm", alarm));
    tracker_.noteStacks(sampler_.sampleAtAlarm(tracker_, tracker_.noteAlarm(), givesVerdict));
    tracker_.update(Seconds(0));
    save(true);
    const std::string verdict = marker("verdict", alarm);
    if (givesVerdict) {
      awaitOthers();
    } else {
      givesVerdict = !waitUntil([&] { return folder_.has(verdict) || interruption_ > 0; }, kVerdictCap, kTick) &&
                     folder_.claim(verdict);
    }
    if (givesVerdict) {
      tracker_.update(Seconds(0));
      Report report = currentReport();
      if (diagnosis::showsHang(report)) {
        complain(options_.kill_on_hang ? "the job hangs, and will be ended" : "the job hangs; it is left running");
        lastVerdict_ = output_.verdict_text(report, saveReport(report));
        say(lastVerdict_, stderr);
        reportedHang_ = true;
        resumed_.reset();
        folder_.claim(marker("hang", alarm));
      }
      folder_.claim(verdict);
    }
    if (!reportedHang_ && !folder_.has(marker("hang", alarm))) {
      tracker_.postponeAlarm();
      sampler_.postponeAlarm();
    } else if (options_.kill_on_hang) {
      endJob();
    }
  }

  void endJob() {
    endedJob_ = true;
    notes_.finished = true;
    folder_.saveNotes(notes_);
    folder_.leave();
    std::vector<int> pids;
    for (const RecordedProcess& process : tracker_.processes()) {
      if (!process.gone()) pids.push_back(process.notes().pid);
    }
    job_->kill(pids);
    if (!reportedHang_) return;
    complain("the job was ended because it hung:");  // Its last words have buried the verdict.
    say(lastVerdict_, stderr);
  }

  Report currentReport() {
    describe();
    evidence::OwnRecording own{folder_.name(), notes_};
    for (const RecordedProcess& process : tracker_.processes())
      own.records[process.notes().record] = process.snapshot();
    Evidence evidence;
    evidence.calls = evidence::readRecordingWith(own, folder_.path());
    if (folder_.failed()) evidence.calls->recording.clear();
    return makeReport(evidence, false);
  }

  /// Returns where the report is, or nothing.
  std::string saveReport(Report& report) {
    try {
      return output_.save_report(report, folder_.path(), foundFault(report));
    } catch (const Error& error) {
      if (!folder_.failed()) complain(fmt::format("the report was not saved: {}", error.what()));
      return "";
    }
  }

  void conclude(ExitStatus status) {
    tracker_.noteInterruption(interruption_);
    tracker_.noteEnd(status);
    sampler_.noteEnd(tracker_, status);
    notes_.exit = status;
    notes_.finished = true;
    save(true);
    folder_.leave();
    const std::vector<evidence::WatcherFiles> others = folder_.others();
    if (std::ranges::any_of(others, &evidence::WatcherFiles::running)) {
      // The launcher may now kill the others before the last of them can give the verdict.
      if (status.failed() && interruption_ == 0 && !tracker_.processes().empty()) {
        complain(fmt::format("this task ended with {}. To see the job's calls: ncclprobe analyze {}",
                             ncclprobe::describe(status), shellQuote(folder_.path().string())));
      }
      return;
    }
    if (!folder_.claim(marker("end", others.size() + 1))) return;
    Report report = currentReport();
    const bool keep = options_.folder || foundFault(report) || notes_.answered > 0;
    const std::string location = keep ? saveReport(report) : "";
    if (!keep) folder_.discard();
    const bool onlyInterrupted = notes_.interrupted && report.verdict.status == Status::Untested;
    if (!report.verdict.findings.empty() && !onlyInterrupted) say(output_.verdict_text(report, location), stderr);
  }

  WatchOptions options_;
  WatchOutput output_;
  WatchFolder folder_;
  watchdog::JobTracker tracker_;
  WatchSampler sampler_;
  std::shared_ptr<const watchdog::Job> job_;
  WatcherNotes notes_;
  std::vector<Saved> saved_;  ///< There is one for each process.
  Instant started_ = now();
  Instant notesSaved_ = now();
  Instant alarmChecked_ = now();
  bool waitSaved_ = false;
  bool reportedHang_ = false;  ///< This watcher has reported a hang that has not ended since.
  std::optional<Instant> resumed_;
  std::string lastVerdict_;
  std::atomic<double> interruption_ = 0;
  std::atomic<bool> endedJob_ = false;
};

/// Under a low ulimit -f, our first write must fail rather than end us.
WatchFolder openFolder(const WatchOptions& options, const WatchOutput& output, const Environment& environment) {
  const auto before = signal(SIGXFSZ, SIG_IGN);
  WatchFolder folder(options, output, environment);
  signal(SIGXFSZ, before);
  return folder;
}

/// The monitor's thread may be stuck on a disk, so it is never joined.
ExitStatus waitForJob(watchdog::Job& job, const std::shared_ptr<WatchMonitor>& monitor) {
  std::promise<ExitStatus> end;
  std::packaged_task<void(std::future<ExitStatus>)> task([monitor](std::future<ExitStatus> status) {
    try {
      monitor->run(std::move(status));
    } catch (const std::exception& error) {
      complain(fmt::format("the job goes on, but is no longer watched: {}", error.what()));
    }
  });
  const std::future<void> concluded = task.get_future();
  try {
    std::thread(std::move(task), end.get_future()).detach();
  } catch (const std::system_error& error) {
    complain(fmt::format("the job goes on, but is not watched: {}", error.what()));
  }
  const ExitStatus status = job.wait([&](int number) {
    if (number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM) monitor->noteInterruption();
  });
  end.set_value(status);
  if (concluded.wait_for(kConclusionCap) != std::future_status::ready) complain("gave up waiting for the last verdict");
  return monitor->endedJob() ? ExitStatus{.code = kEndedByUs} : status;
}

}  // namespace

ExitStatus watchJob(const WatchOptions& options, const WatchOutput& output) {
  watchdog::RecorderSocket socket;
  const Environment environment =
      watchdog::withRecorder(currentEnvironment(), options.recorder_library, socket.name(), !options.has_own_profiler);
  WatchFolder folder = openFolder(options, output, environment);

  std::shared_ptr<watchdog::Job> job;
  try {
    job = std::make_shared<watchdog::Job>(options.command, environment);
  } catch (const Error& error) {
    complain(error.what());
    folder.removeOwnFiles();
    return {.code = error.code() == ENOENT ? kNotFound : kCannotRun};
  }
  watchdog::JobTracker tracker(std::move(socket), job->pid(), options.deadlines);
  return waitForJob(*job, std::make_shared<WatchMonitor>(options, output, std::move(folder), std::move(tracker), job));
}

}  // namespace ncclprobe::repro
