// The rank that died first. A launcher soon kills the others, and a watchdog kills one that only waited.
#include <fmt/core.h>

#include <cmath>
#include <csignal>

#include "diagnosis/rules/calls/standstill.hpp"

namespace ncclprobe::diagnosis::calls {
namespace {

/// Ends closer than this may be one launcher's doing, or in the wrong order by the hosts' clocks.
constexpr double kApartSeconds = 2;

bool crashed(const ProcessCalls& record) {
  const int signal = record.exit ? record.exit->signal : 0;
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE || signal == SIGABRT;
}

bool endedWell(const ProcessCalls& record) { return record.exit && record.exit->code == 0 && record.exit->signal == 0; }

/// Those whose end matters: somebody waits for them, they left calls unfinished, or they crashed.
std::vector<size_t> involved(const Standstill& still, const std::vector<const Gate*>& awaitedAt) {
  std::vector<size_t> processes;
  for (size_t process = 0; process < awaitedAt.size(); ++process) {
    if (awaitedAt[process] != nullptr || !still.waits.gates_of[process].empty() || crashed(still.record(process)))
      processes.push_back(process);
  }
  return processes;
}

/// One that is not known to have ended ends last.
double endOf(const ProcessCalls& record) { return isGone(record) ? record.end_time : HUGE_VAL; }

/// For each process, a gate that it keeps shut; or null.
std::vector<const Gate*> gatesMissed(const Standstill& still) {
  std::vector<const Gate*> missed(still.job.processes.size());
  for (const Gate& gate : still.waits.gates) {
    for (size_t process : gate.missing) missed[process] = &gate;
  }
  return missed;
}

}  // namespace

std::optional<Finding> diedFirst(const Standstill& still) {
  const std::vector<const Gate*> missed = gatesMissed(still);
  const std::vector<size_t> processes = involved(still, missed);
  double firstEnd = HUGE_VAL;
  double lastEnd = 0;
  for (size_t process : processes) {
    firstEnd = std::min(firstEnd, endOf(still.record(process)));
    lastEnd = std::max(lastEnd, endOf(still.record(process)));
  }
  std::vector<size_t> dead;
  for (size_t process : processes) {
    const ProcessCalls& record = still.record(process);
    if (!isGone(record) || endedWell(record)) continue;
    const bool waited = !still.waits.gates_of[process].empty();
    const bool sudden = idleBeforeEnd(record).value_or(0) < kApartSeconds;
    const bool outlived = lastEnd - record.end_time > kApartSeconds && record.end_time - firstEnd < kApartSeconds / 4;
    const bool first = record.end_time == firstEnd;
    const bool ownDoing = crashed(record) || (record.life == Life::Exited && !waited);
    const bool alone = first && sudden && !waited && lastEnd > firstEnd && record.life == Life::Killed &&
                       record.exit.value_or(ExitStatus{.signal = SIGKILL}).signal == SIGKILL;
    if ((!waited || sudden) && (outlived || (first && ownDoing) || alone)) dead.push_back(process);
  }
  if (dead.empty() || dead.size() == still.job.processes.size()) return std::nullopt;

  const size_t first = *std::ranges::min_element(dead, {}, [&](size_t one) { return still.record(one).end_time; });
  // Those that lose a peer often end at once, by an error of their own.
  std::erase_if(dead, [&](size_t one) { return still.record(one).end_time > still.record(first).end_time; });
  const ProcessCalls& record = still.record(first);
  const std::vector<size_t>& ownGates = still.waits.gates_of[first];
  const Gate* gate = ownGates.empty() ? missed[first] : &still.waits.gates[ownGates.front()];
  Finding finding{
      .id = "rank-crashed",
      .title = fmt::format("{} {} first", still.job.nameOf(dead), record.life == Life::Exited ? "exited" : "died"),
      .evidence = still.whereabouts(first)};
  if (record.exit) finding.title += " (" + describe(*record.exit) + ")";
  if (gate != nullptr) finding.title += (ownGates.empty() ? ", before " : ", during ") + still.nameOf(*gate);
  if (missed[first] != nullptr) finding.evidence.push_back(still.describeWait(*missed[first]));
  still.job.blame(finding, dead);
  return finding;
}

}  // namespace ncclprobe::diagnosis::calls
