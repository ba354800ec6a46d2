// The rank that died first. A launcher soon kills the others, and a watchdog kills one that only waited.
#include <fmt/core.h>

#include <cmath>
#include <csignal>

#include "diagnosis/detectors/calls/waits.hpp"

namespace ncclprobe::diagnosis::calls {
namespace {

/// Processes that end closer together than this may have been killed by one launcher, and the hosts' clocks may put
/// them in the wrong order.
constexpr double kApartSeconds = 2;

bool crashed(const ProcessCalls& record) {
  const int signal = record.exit ? record.exit->signal : 0;
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE || signal == SIGABRT;
}

bool endedWell(const ProcessCalls& record) { return record.exit && record.exit->code == 0 && record.exit->signal == 0; }

/// Finds the processes whose end matters: somebody waits for them, they left calls unfinished, or they crashed.
std::vector<size_t> involved(const StalledJob& stall, const std::vector<const SyncPoint*>& awaitedAt) {
  std::vector<size_t> processes;
  for (size_t process = 0; process < awaitedAt.size(); ++process) {
    if (awaitedAt[process] != nullptr || !stall.waits.points_of[process].empty() || crashed(stall.record(process)))
      processes.push_back(process);
  }
  return processes;
}

/// A process that is not known to have ended counts as the last to end.
double endOf(const ProcessCalls& record) { return isGone(record) ? record.end_time : HUGE_VAL; }

/// Gives, for each process, a sync point that it holds up, or null.
std::vector<const SyncPoint*> syncPointsMissed(const StalledJob& stall) {
  std::vector<const SyncPoint*> missed(stall.job.processes.size());
  for (const SyncPoint& point : stall.waits.points) {
    for (size_t process : point.missing) missed[process] = &point;
  }
  return missed;
}

/// A signal that asks a job to stop is no crash, and neither is the exit code that stands for one.
bool endedBadly(const ProcessCalls& record) {
  constexpr int kSignalCodes = 128;
  if (!isGone(record) || !record.exit || endedWell(record)) return false;
  const int signal = record.exit->signal != 0 ? record.exit->signal : record.exit->code - kSignalCodes;
  return signal != SIGHUP && signal != SIGINT && signal != SIGQUIT && signal != SIGTERM;
}

/// A process's status is lost once its parent has read it, and _exit then looks like a signal.
bool vanished(const ProcessCalls& record) {
  return record.life == Life::Killed && !record.exit && !std::ranges::all_of(record.memberships, &Membership::closed);
}

/// Lists the processes that pass the test, the first to end first.
std::vector<size_t> endedSo(const Job& job, bool (*test)(const ProcessCalls&)) {
  std::vector<size_t> found;
  for (size_t process = 0; process < job.processes.size(); ++process) {
    if (test(*job.processes[process].record)) found.push_back(process);
  }
  std::ranges::stable_sort(found, {}, [&](size_t one) { return job.processes[one].record->end_time; });
  return found;
}

}  // namespace

Candidates badEnds(const Evidence& evidence) {
  for (const Job& job : jobsOf(evidence)) {
    std::vector<size_t> ended = endedSo(job, endedBadly);
    const std::vector<size_t> unexplained = endedSo(job, vanished);
    const auto endOfFirst = [&](const std::vector<size_t>& some) {
      return some.empty() ? HUGE_VAL : job.processes[some.front()].record->end_time;
    };
    const bool failed = evidence.calls->exit && evidence.calls->exit->failed() && !evidence.calls->interrupted;
    const bool sure = !ended.empty() && !(failed && endOfFirst(unexplained) < endOfFirst(ended));
    if (!sure) ended = unexplained;
    if (ended.empty()) continue;
    const ProcessCalls& first = *job.processes[ended.front()].record;
    Candidate finding{.evidence = StalledJob{job}.describeState(ended.front()),
                      .yields = sure || failed ? Yields::ToAnyError : Yields::ToAnyWarning,
                      .basis = Basis::CallRecords};
    if (sure) {
      finding.title = fmt::format("{} ended with {}", job.nameOf({ended.front()}), describe(*first.exit));
      if (ended.size() > 1) finding.title += fmt::format(", the first of {} processes to fail", ended.size());
      ended.resize(1);
    } else if (failed) {
      std::erase_if(ended, [&](size_t one) { return job.processes[one].record->end_time > first.end_time; });
      finding.confidence = Confidence::Suspect;
      finding.title = job.nameOf(ended) + " ended first, by a signal or _exit, and the job then failed";
    } else {
      finding.severity = Severity::Info;
      finding.confidence = Confidence::Suspect;
      finding.title = job.nameOf(ended) + " ended abruptly, by a signal or _exit: see the job's output";
    }
    job.blame(finding, ended);
    return {finding};
  }
  return {};
}

std::optional<Candidate> diedFirst(const StalledJob& stall) {
  const std::vector<const SyncPoint*> missed = syncPointsMissed(stall);
  const std::vector<size_t> processes = involved(stall, missed);
  double firstEnd = HUGE_VAL;
  double lastEnd = 0;
  for (size_t process : processes) {
    firstEnd = std::min(firstEnd, endOf(stall.record(process)));
    lastEnd = std::max(lastEnd, endOf(stall.record(process)));
  }
  std::vector<size_t> dead;
  for (size_t process : processes) {
    const ProcessCalls& record = stall.record(process);
    if (!isGone(record) || endedWell(record)) continue;
    const bool waited = !stall.waits.points_of[process].empty();
    const bool sudden = idleBeforeEnd(record).value_or(0) < kApartSeconds;
    const bool outlived = lastEnd - record.end_time > kApartSeconds && record.end_time - firstEnd < kApartSeconds / 4;
    const bool first = record.end_time == firstEnd;
    const bool ownDoing = crashed(record) || (record.life == Life::Exited && !waited);
    const bool alone = first && sudden && !waited && lastEnd > firstEnd && record.life == Life::Killed &&
                       record.exit.value_or(ExitStatus{.signal = SIGKILL}).signal == SIGKILL;
    if ((!waited || sudden) && (outlived || (first && ownDoing) || alone)) dead.push_back(process);
  }
  if (dead.empty() || dead.size() == stall.job.processes.size()) return std::nullopt;

  const size_t first = *std::ranges::min_element(dead, {}, [&](size_t one) { return stall.record(one).end_time; });
  // A process that loses a peer often exits at once with an error, so only the earliest is blamed.
  std::erase_if(dead, [&](size_t one) { return stall.record(one).end_time > stall.record(first).end_time; });
  const ProcessCalls& record = stall.record(first);
  const std::vector<size_t>& ownPoints = stall.waits.points_of[first];
  const SyncPoint* point = ownPoints.empty() ? missed[first] : &stall.waits.points[ownPoints.front()];
  Candidate finding{
      .id = "rank-crashed"_cause,
      .title = fmt::format("{} {} first", stall.job.nameOf(dead), record.life == Life::Exited ? "exited" : "died"),
      .evidence = stall.describeState(first)};
  if (record.exit) finding.title += " (" + describe(*record.exit) + ")";
  if (point != nullptr) finding.title += (ownPoints.empty() ? ", before " : ", during ") + stall.nameOf(*point);
  if (missed[first] != nullptr) finding.evidence.push_back(stall.describeWait(*missed[first]));
  stall.job.blame(finding, dead);
  return finding;
}

}  // namespace ncclprobe::diagnosis::calls
