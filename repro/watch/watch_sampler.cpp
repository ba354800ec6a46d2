#include "repro/watch/watch_sampler.hpp"

#include <algorithm>
#include <thread>

#include "watchdog/job_processes.hpp"

namespace ncclprobe::repro {
namespace {

using watchdog::JobTracker;
using watchdog::RecordedProcess;

constexpr Seconds kEarlyLook{10};
constexpr Seconds kShortestWindow{0.4};
constexpr Seconds kLongestWindow{2};
constexpr Seconds kBetweenVersions{3};

std::map<int, uint64_t> progressOf(const JobTracker& tracker) {
  std::map<int, uint64_t> progress;
  for (const RecordedProcess& process : tracker.processes()) progress[process.notes().pid] = process.header().progress;
  return progress;
}

template <typename Test>
std::vector<int> runningWhere(const JobTracker& tracker, Test test) {
  std::vector<int> pids;
  for (const RecordedProcess& process : tracker.processes()) {
    if (!process.gone() && test(process)) pids.push_back(process.notes().pid);
  }
  return pids;
}

/// A wait in Python alone does not count, because it may be for Gloo or a store, which may take long.
bool standsInNccl(const ProcessSample& sample) {
  const auto unfinished = [](const CommunicatorSample& own) { return own.starting || !own.operations.empty(); };
  return !sample.moved && sample.state == ProcessState::Running &&
         (sample.doing == Doing::WaitsForGpu || std::ranges::any_of(sample.communicators, unfinished));
}

/// Observes the job for a whole deadline, if it makes calls that its records lack. Gives nothing unless it stands
/// still.
Samples sampleUnrecorded(SampleRequest request, Seconds initDeadline, int root,
                         const std::map<int, recorder::Header>& records) {
  request.pids = watchdog::findNcclProcesses({root});
  const auto isUnrecorded = [&](const ProcessSample& sample) {
    const recorder::Header header = records.contains(sample.pid) ? records.at(sample.pid) : recorder::Header{};
    return header.captured > 0 || header.unrecorded > 0 || sample.communicators.size() > header.communicators.used;
  };
  const Samples glance = sampleHost({request.sampler, request.pids, Seconds(0), Depth::Counters, false, false});
  if (std::ranges::none_of(glance.processes, isUnrecorded)) return {};
  Samples samples = sampleHost(request);
  const auto starts = [](const ProcessSample& one) { return !one.moved && one.createsCommunicator(); };
  if (initDeadline > request.window && std::ranges::any_of(samples.processes, starts)) {
    request.window = std::max(initDeadline - request.window, kLongestWindow);
    samples = sampleHost(request);
  }
  const auto hangs = [&](const ProcessSample& sample) { return isUnrecorded(sample) && standsInNccl(sample); };
  return std::ranges::any_of(samples.processes, hangs) ? samples : Samples{};
}

}  // namespace

/// The thread is detached, so that the job's end never waits for it.
void WatchSampler::start(Look look, const JobTracker& tracker, std::function<Samples()> task) {
  std::packaged_task<Samples()> packaged(std::move(task));
  look_ = look;
  progressAtStart_ = progressOf(tracker);
  try {
    std::future<Samples> result = packaged.get_future();
    std::thread(std::move(packaged)).detach();
    pending_ = std::move(result);
  } catch (const std::system_error&) {
    return;  // The records still work.
  }
}

void WatchSampler::startDueLook(const JobTracker& tracker) {
  const auto anyRunning = [&](auto test) { return !runningWhere(tracker, test).empty(); };
  const bool waitsLong =
      anyRunning([](const RecordedProcess& one) { return one.notes().waited >= kEarlyLook.count(); });
  const std::vector<int> fresh = runningWhere(tracker, [&](const RecordedProcess& one) {
    return one.header().calls > 0 && !identified_.contains(one.notes().pid);
  });
  const bool stalled = anyRunning([](const RecordedProcess& one) { return one.notes().stalled; });
  if (!std::exchange(lookedEarly_, waitsLong) && waitsLong && !stalled) {
    const SampleRequest request{command_, runningWhere(tracker, [](auto&) { return true; }), kLongestWindow,
                                Depth::Counters};
    start(Look::Early, tracker, [request] { return sampleHost(request); });
  } else if (!fresh.empty() && since(versionsRead_) > kBetweenVersions) {
    identified_.insert(fresh.begin(), fresh.end());
    versionsRead_ = now();
    const SampleRequest request{command_, fresh, Seconds(0), Depth::Counters, false, !kept_.host};
    start(Look::Versions, tracker, [request] { return sampleHost(request); });
  } else if (since(quietSince_) > std::max(deadlines_.stall / 4, kLongestWindow) &&
             !anyRunning([](const RecordedProcess& one) { return one.header().outstanding > 0; })) {
    std::map<int, recorder::Header> records;
    for (const RecordedProcess& process : tracker.processes()) records[process.notes().pid] = process.header();
    quietSince_ = now();
    const SampleRequest request{command_, {}, deadlines_.stall, Depth::Stacks, false, false};
    start(Look::Unrecorded, tracker, [request, init = deadlines_.init, root = tracker.root(), records] {
      return sampleUnrecorded(request, init, root, records);
    });
  }
}

WatchSampler::News WatchSampler::update(const JobTracker& tracker) {
  const Progress progress = progressOf(tracker);
  if (std::exchange(lastProgress_, progress) != progress) quietSince_ = now();
  const bool wasAlarmed = alarmed_;
  News news = News::None;
  if (!pending_.valid()) {
    startDueLook(tracker);
  } else if (pending_.wait_for(Seconds(0)) == std::future_status::ready) {
    try {
      news = take(pending_.get());
    } catch (const std::system_error&) {
      return News::None;  // It could not start its threads.
    }
  }
  const auto hasMoved = [&](const ProcessSample& sample) {
    return !sample.moved && progress.contains(sample.pid) && progress.at(sample.pid) != progressAtKept_[sample.pid];
  };
  if (std::ranges::any_of(kept_.processes, hasMoved)) forgetStandstill();
  if (wasAlarmed && !alarmed_) return News::Resumed;
  return news == News::Stalled && !alarmed_ ? News::None : news;
}

WatchSampler::News WatchSampler::take(Samples samples) {
  if (look_ == Look::Unrecorded) {
    quietSince_ = now();
    if (samples.processes.empty() && alarmed_) forgetStandstill();
    if (samples.processes.empty() || std::exchange(alarmed_, true)) return News::None;
  }
  if (look_ == Look::Versions) {
    if (!kept_.host) kept_.host = std::move(samples.host);
    for (ProcessSample& sample : samples.processes) {
      sample.moved = true;
      sample.state = ProcessState::Running;
      if (std::ranges::count(kept_.processes, sample.pid, &ProcessSample::pid) == 0)
        kept_.processes.push_back(std::move(sample));
    }
    return News::None;
  }
  keep(std::move(samples), progressAtStart_);
  return look_ == Look::Unrecorded ? News::Stalled : News::Sampled;
}

void WatchSampler::keep(Samples samples, Progress progress) {
  for (ProcessSample& older : kept_.processes) {
    const bool replaced = older.remote || std::ranges::count(samples.processes, older.pid, &ProcessSample::pid) > 0;
    older.moved = true;
    if (!replaced) samples.processes.push_back(std::move(older));
  }
  kept_.processes = std::move(samples.processes);
  if (samples.host) kept_.host = std::move(samples.host);
  progressAtKept_ = std::move(progress);
}

/// Only what does not change is kept.
void WatchSampler::forgetStandstill() {
  alarmed_ = false;
  std::erase_if(kept_.processes, [](const ProcessSample& sample) { return sample.remote; });
  for (ProcessSample& sample : kept_.processes) {
    sample.moved = true;
    sample.state = ProcessState::Running;
    sample.native_stack.reset();
    sample.python_stack.clear();
    sample.place.clear();
  }
  if (kept_.host) kept_.host->ras.clear();
}

const std::vector<ProcessSample>& WatchSampler::sampleAtAlarm(const JobTracker& tracker, std::vector<int> pids,
                                                              bool givesVerdict) {
  for (const int pid : watchdog::findNcclProcesses({tracker.root()})) {
    if (std::ranges::count(pids, pid) == 0) pids.push_back(pid);
  }
  if (look_ != Look::Versions) pending_ = {};  // It would be older than this.
  keep(sampleHost({command_, pids, std::clamp(deadlines_.stall / 4, kShortestWindow, kLongestWindow), Depth::Stacks,
                   givesVerdict}),
       progressOf(tracker));
  return kept_.processes;
}

void WatchSampler::noteEnd(const JobTracker& tracker, ExitStatus status) {
  if (pending_.valid() && look_ == Look::Versions && status.failed()) pending_.wait_for(kLongestWindow);
  if (pending_.valid()) update(tracker);
  if (!status.failed()) forgetStandstill();
}

void WatchSampler::describe(WatcherNotes& notes) const {
  notes.samples = kept_.processes;
  notes.host_sample = kept_.host;
  notes.alarmed = alarmed_;
}

}  // namespace ncclprobe::repro
