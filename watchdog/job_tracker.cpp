#include "watchdog/job_tracker.hpp"

#include <fmt/core.h>
#include <poll.h>

#include <algorithm>
#include <set>

#include "watchdog/job_processes.hpp"

namespace ncclprobe::watchdog {
namespace {

constexpr size_t kMostProcesses = 1024;
/// A longer gap between two updates means that we were suspended, and most likely the job too.
constexpr Seconds kLongestGap{1};
/// A signal to the whole group can end a process before we have noted it.
constexpr double kSignalLeadSeconds = 0.1;

/// Finds the descendants of `root` that their launcher's variables show to be ranks, apart from those `known`.
std::vector<ProcessNotes> findRanksWithoutCalls(int root, const std::set<int>& known) {
  // A rank's wrapper scripts and helpers have its variables too. We take the one with the most threads, or the deepest.
  std::map<int, ProcessNotes> best;
  for (const ProcessId& process : processTree(root)) {
    // Reading the variables of a process that is stuck in a driver can block.
    if (!isRunning(process) || readThread(process.pid, process.pid).state == "D") continue;
    ProcessNotes place{.pid = process.pid};
    std::tie(place.rank, place.world_size) = launcherRankIn(environmentOf(process.pid));
    if (place.rank < 0 || known.contains(place.rank)) continue;
    ProcessNotes& chosen = best[place.rank];
    if (threadIds(place.pid).size() >= threadIds(chosen.pid).size()) chosen = place;
  }
  std::vector<ProcessNotes> ranks;
  ranks.reserve(best.size());
  for (auto& [rank, process] : best) ranks.push_back(std::move(process));
  return ranks;
}

}  // namespace

void JobTracker::acceptProcesses() {
  while (auto caller = socket_.accept()) {
    if (!caller->memory || processes_.size() == kMostProcesses) {
      ++unrecorded_;
      continue;
    }
    processes_.emplace_back(caller->pid, processes_.size() + 1, std::move(caller->link), std::move(caller->memory));
    std::erase_if(ranksWithoutCalls_, [&](const ProcessNotes& rank) { return rank.pid == caller->pid; });
  }
}

Seconds JobTracker::deadlineOf(const RecordedProcess& process) const {
  return process.header().creating > 0 ? deadlines_.init : deadlines_.stall;
}

bool JobTracker::update(Seconds cap) {
  acceptProcesses();
  std::vector<pollfd> waits{{socket_.descriptor(), POLLIN, 0}};
  std::vector<RecordedProcess*> running;
  for (RecordedProcess& process : processes_) {
    if (process.gone()) continue;
    running.push_back(&process);
    waits.push_back({process.link(), POLLIN, 0});
  }
  poll(waits.data(), waits.size(), static_cast<int>(cap.count() * 1000));
  const Seconds elapsed = std::min(since(std::exchange(lastUpdate_, now())), kLongestGap);
  const double time = wallTime();
  // This comes first, because a process's status is lost as soon as its parent has read it.
  for (size_t i = 0; i < running.size(); ++i) {
    ProcessNotes& notes = running[i]->notes();
    if (waits[i + 1].revents != 0) notes.exit = readStat(fmt::format("/proc/{}", notes.pid)).exit;
  }
  bool resumed = false;
  for (size_t i = 0; i < running.size(); ++i) {
    RecordedProcess& process = *running[i];
    resumed |= process.refresh(elapsed);
    process.notes().stalled |= process.notes().waited >= deadlineOf(process).count();
    if (waits[i + 1].revents == 0) continue;
    process.notes().end_time = time;
    process.markGone();
  }
  if (resumed) ranksWithoutCalls_.clear();
  return resumed;
}

bool JobTracker::hasNewStall() const {
  return std::ranges::any_of(processes_, [](const RecordedProcess& process) {
    return !process.gone() && process.notes().stalled && process.alarmIsDue();
  });
}

std::vector<int> JobTracker::noteAlarm() {
  std::vector<int> wanted;
  std::set<int> ranks;
  for (RecordedProcess& process : processes_) {
    ranks.insert(process.header().rank);
    if (process.gone()) continue;
    // The ranks of one hang do not all begin to wait at the same moment.
    process.notes().stalled |= process.notes().waited >= deadlineOf(process).count() / 2;
    process.markReported();
    wanted.push_back(process.notes().pid);
  }
  ranksWithoutCalls_ = findRanksWithoutCalls(root_, ranks);
  for (ProcessNotes& rank : ranksWithoutCalls_) {
    rank.snapshot_time = wallTime();
    wanted.push_back(rank.pid);
  }
  return wanted;
}

void JobTracker::noteStacks(const std::vector<ProcessSample>& samples) {
  const auto add = [&](ProcessNotes& notes) {
    const auto sample = std::ranges::find(samples, notes.pid, &ProcessSample::pid);
    if (sample == samples.end() || sample->remote) return;
    notes.native_stack = sample->native_stack;
    notes.python_stack = sample->python_stack;
  };
  for (RecordedProcess& process : processes_) add(process.notes());
  std::ranges::for_each(ranksWithoutCalls_, add);
}

void JobTracker::postponeAlarm() {
  for (RecordedProcess& process : processes_) process.postponeAlarm(deadlineOf(process));
}

void JobTracker::noteEnd(ExitStatus status) {
  end_ = status;
  update(Seconds(0));
}

ProcessNotes JobTracker::notesOf(const RecordedProcess& process) const {
  ProcessNotes notes = process.notes();
  const recorder::Header& header = process.header();
  if (!process.gone() && !end_) return notes;
  notes.stalled |= notes.waited >= kBriefWaitSeconds;
  const bool interrupted = interruption_ > 0 && notes.end_time >= interruption_ - kSignalLeadSeconds;
  const bool succeeded = header.exited != 0 && header.exit_code == 0 && header.outstanding == 0;
  // Whatever ends a hung job did not cause the hang, so its end is not recorded.
  if (!process.gone() || interrupted || (process.reported() && !succeeded)) {
    notes.end_time = 0;
    notes.exit.reset();
    return notes;
  }
  if (header.exited != 0) notes.exit = {.code = header.exit_code};
  if (notes.pid == root_ && end_) notes.exit = end_;
  notes.life = header.exited != 0 || (notes.exit && notes.exit->signal == 0) ? Life::Exited : Life::Killed;
  const bool jobFailed = end_ && end_->failed();
  notes.stalled |= jobFailed && (header.outstanding > 0 || header.failures > 0);
  return notes;
}

void JobTracker::describe(WatcherNotes& notes) const {
  notes.processes = ranksWithoutCalls_;
  for (const RecordedProcess& process : processes_) notes.processes.push_back(notesOf(process));
  notes.unseen.clear();
  if (unrecorded_ == 0) return;
  notes.unseen.push_back(
      fmt::format("{} of the processes on {} called NCCL but could not be recorded: too little memory, a low ulimit "
                  "-f, or more than {} of them",
                  unrecorded_, notes.host, kMostProcesses));
}

}  // namespace ncclprobe::watchdog
