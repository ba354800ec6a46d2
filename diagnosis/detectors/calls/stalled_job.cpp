#include <fmt/core.h>

#include <utility>

#include "base/text.hpp"
#include "diagnosis/detectors/calls/waits.hpp"

namespace ncclprobe::diagnosis::calls {
namespace {

/// A healthy job that is killed leaves calls unfinished too, but none that is older than this.
constexpr double kUnderWaySeconds = 1;

/// The peer comes last, because it is a rank of the communicator that the caller names next.
std::string describeTransfer(Call call) {
  const int peer = std::exchange(call.peer, -1);
  return fmt::format("a {} {} rank {}", describe(call), call.function == Function::Send ? "to" : "from", peer);
}

/// The frames inside the CUDA driver have no names, and the folder of Python's packages says nothing.
std::string innermost(const std::vector<std::string>& frames, size_t most) {
  constexpr std::string_view kPackages = "-packages/";
  const auto inDriver = [](const std::string& frame) { return frame.starts_with("libcuda.so"); };
  const auto caller = std::find_if(frames.rbegin(), frames.rend(), inDriver).base();
  const bool named = caller != frames.end() && caller->starts_with("cu");
  std::vector<std::string> shown(named ? caller : frames.begin(), frames.end());
  shown.resize(std::min(shown.size(), most));
  for (std::string& frame : shown) {
    const size_t path = frame.find(" (/");
    if (const size_t end = frame.rfind(kPackages); path < end && end != std::string::npos)
      frame.erase(path + 2, end + kPackages.size() - path - 2);
  }
  return join(shown, " < ");
}

}  // namespace

std::vector<size_t> SyncPoint::blockers() const {
  std::vector<size_t> all = missing;
  all.insert(all.end(), queued.begin(), queued.end());
  return all;
}

// Neither walk through the graph recurses, since a chain may hold every rank.
std::vector<const SyncPoint*> Waits::reachedFrom(const std::vector<size_t>& processes) const {
  std::vector<const SyncPoint*> reached;
  std::vector<bool> pointSeen(points.size());
  std::vector<bool> processSeen(points_of.size());
  const auto visit = [&](size_t process) {
    if (processSeen[process]) return;
    processSeen[process] = true;
    for (size_t point : points_of[process]) {
      if (!pointSeen[point]) reached.push_back(&points[point]);
      pointSeen[point] = true;
    }
  };
  for (size_t process : processes) visit(process);
  for (size_t next = 0; next < reached.size();) {
    for (size_t process : reached[next++]->blockers()) visit(process);
  }
  return reached;
}

std::vector<const SyncPoint*> Waits::cycleFrom(const std::vector<size_t>& processes) const {
  // The nodes are the processes, then the sync points.
  const size_t firstPoint = points_of.size();
  std::vector<std::vector<size_t>> edges = points_of;
  for (std::vector<size_t>& targets : edges) {
    for (size_t& target : targets) target += firstPoint;
  }
  for (const SyncPoint& point : points) edges.push_back(point.blockers());

  std::vector<bool> onPath(edges.size());
  for (size_t start : processes) {
    std::vector<size_t> path{start};
    while (!path.empty()) {
      const size_t node = path.back();
      onPath[node] = !edges[node].empty();
      if (edges[node].empty()) {
        path.pop_back();
        continue;
      }
      const size_t next = edges[node].back();
      edges[node].pop_back();
      if (!onPath[next]) {
        path.push_back(next);
        continue;
      }
      std::vector<const SyncPoint*> cycle;
      for (auto step = std::ranges::find(path, next); step != path.end(); ++step) {
        if (*step >= firstPoint) cycle.push_back(&points[*step - firstPoint]);
      }
      return cycle;
    }
  }
  return {};
}

bool isGone(const ProcessCalls& record) { return record.life == Life::Exited || record.life == Life::Killed; }

std::optional<double> idleBeforeEnd(const ProcessCalls& record) {
  if (!isGone(record) || record.end_time == 0 || record.progress_time == 0) return std::nullopt;
  return record.end_time - record.progress_time;
}

bool waitedInVain(const ProcessCalls& record) {
  return record.stalled && idleBeforeEnd(record).value_or(kUnderWaySeconds) >= kUnderWaySeconds;
}

StalledJob stalledJobOf(const Job& job, bool timed) {
  StalledJob stall{job, waitsOf(job)};
  for (size_t process = 0; process < job.processes.size(); ++process) {
    if (!stall.waits.points_of[process].empty() && (waitedInVain(stall.record(process)) || !timed))
      stall.stalled.push_back(process);
  }
  stall.reached = stall.waits.reachedFrom(stall.stalled);
  return stall;
}

std::string StalledJob::nameOf(const SyncPoint& point) const {
  const std::string where = job.where(job.communicators[point.communicator]);
  switch (point.kind) {
    case SyncPoint::Kind::Init:
      return "the init" + (where.empty() ? " of the communicator" : where);
    case SyncPoint::Kind::Split:
      return "a split" + (where.empty() ? " of the communicator" : where);
    case SyncPoint::Kind::Transfer:
      return describeTransfer(*point.call) + where;
    case SyncPoint::Kind::Collective:
      break;
  }
  return fmt::format("collective {}{} [{}]", point.sequence, where, describe(*point.call));
}

std::string StalledJob::describeWait(const SyncPoint& point) const {
  std::string text = fmt::format("{} wait{} in {}", job.nameOf(point.waiters),
                                 job.ranksOf(point.waiters).size() > 1 ? "" : "s", nameOf(point));
  if (const std::vector<size_t> blockers = point.blockers(); !blockers.empty()) text += " for " + job.nameOf(blockers);
  if (point.call != nullptr && point.call->function != Function::Other && !point.call->note.empty())
    text += " (" + point.call->note + ")";
  return text;
}

std::vector<std::string> describeStacks(const std::string& who, const std::vector<std::string>& python,
                                        const std::optional<ProcessDump>& native) {
  constexpr size_t kPythonFrames = 4;
  constexpr size_t kNativeFrames = 8;
  std::vector<std::string> lines;
  if (!python.empty()) lines.push_back(who + " is in Python at " + innermost(python, kPythonFrames));
  if (native && !native->threads.empty() && !native->threads.front().frames.empty()) {
    lines.push_back(who + " is in " + innermost(native->threads.front().frames, kNativeFrames));
  } else if (native && !native->stack_error.empty()) {
    lines.push_back(fmt::format("the stack of {} is unknown: {}", who, native->stack_error));
  }
  return lines;
}

std::vector<std::string> StalledJob::describeState(size_t process) const {
  const ProcessCalls& own = record(process);
  const std::string who = job.nameOf({process});
  std::vector<std::string> lines;
  if (isGone(own)) {
    lines.push_back(fmt::format("{} {}{}", who, own.life == Life::Exited ? "has exited" : "is gone",
                                own.exit ? ": " + describe(*own.exit) : ""));
  }
  std::ranges::move(describeStacks(who, own.python_stack, own.native_stack), std::back_inserter(lines));
  if (!own.calls.empty()) {
    const Call& last = own.calls.back();
    const auto index = job.processes[process].memberIndexOf(last.communicator);
    const std::string where = index ? job.where(job.communicators[index->communicator]) : "";
    const std::string number = isTransfer(last.function) ? "" : fmt::format("collective {}{}: ", last.sequence, where);
    lines.push_back(fmt::format("the last call of {} was {}{}", who, number, withNote(last)));
  }
  if (own.pid != 0) lines.push_back(fmt::format("{} is process {} on {}", who, own.pid, own.host));
  return lines;
}

}  // namespace ncclprobe::diagnosis::calls
