#pragma once

#include "diagnosis/detectors/calls/job.hpp"

// Who waits for whom. Edges run only between processes and sync points, which keeps the graph linear in the ranks.
namespace ncclprobe::diagnosis::calls {

/// A place where processes wait until all have come: a collective, a transfer, an init or a split.
struct SyncPoint {
  enum class Kind { Collective, Transfer, Init, Split };

  Kind kind = Kind::Collective;
  size_t communicator = 0;  ///< For a split, the parent.
  uint64_t sequence = 0;
  const Call* call = nullptr;   ///< Of the first waiter; null for an init or a split.
  std::vector<size_t> waiters;  ///< This and the next two hold indices of processes.
  std::vector<size_t> missing;  ///< They have not made the call.
  std::vector<size_t> queued;   ///< They have made it, behind another that is unfinished.
  std::vector<int> unrecorded;  ///< The job's ranks that belong here and left no record.
  size_t unnamed = 0;           ///< For so many more, not even the rank in the job is known.
  bool unclear = false;         ///< The records do not tell whether all have come.

  [[nodiscard]] std::vector<size_t> blockers() const;
  [[nodiscard]] bool allArrived() const {
    return missing.empty() && queued.empty() && unrecorded.empty() && unnamed == 0 && !unclear;
  }
};

struct Waits {
  std::vector<SyncPoint> points;
  std::vector<std::vector<size_t>> points_of;  ///< For each process, those that its oldest unfinished calls wait at.

  /// Lists the sync points that these processes wait at, directly or through others; the nearest first.
  [[nodiscard]] std::vector<const SyncPoint*> reachedFrom(const std::vector<size_t>& processes) const;
  /// Finds sync points that one of these processes depends on, each held up by a waiter of the next, or none.
  [[nodiscard]] std::vector<const SyncPoint*> cycleFrom(const std::vector<size_t>& processes) const;
};

Waits waitsOf(const Job& job);

/// A job in which calls are unfinished, and who waits for whom in it.
struct StalledJob {
  const Job& job;
  Waits waits;
  std::vector<size_t> stalled;            ///< The processes that have waited in vain.
  std::vector<const SyncPoint*> reached;  ///< The sync points that those processes depend on.

  [[nodiscard]] const ProcessCalls& record(size_t process) const { return *job.processes[process].record; }
  [[nodiscard]] bool isStalled(size_t process) const { return std::ranges::binary_search(stalled, process); }
  /// Gives "collective 15 [allreduce of 8 float]" or "the init of communicator 1f".
  [[nodiscard]] std::string nameOf(const SyncPoint& point) const;
  /// Gives "ranks 0-2 wait in collective 15 (...) for rank 3"
  [[nodiscard]] std::string describeWait(const SyncPoint& point) const;
  /// Gives what is known of where a process is: its end, its stacks, its last call.
  [[nodiscard]] std::vector<std::string> describeState(size_t process) const;
};

/// Without `timed`, the source does not tell how long a call has waited, and each unfinished one counts as stalled.
StalledJob stalledJobOf(const Job& job, bool timed);

std::vector<std::string> describeStacks(const std::string& who, const std::vector<std::string>& python,
                                        const std::optional<ProcessDump>& native);

bool isGone(const ProcessCalls& record);
/// Returns how long before its end a process last made progress, if that is known.
std::optional<double> idleBeforeEnd(const ProcessCalls& record);
/// Whether its unfinished calls had stalled when it was last seen, and were not merely in progress.
bool waitedInVain(const ProcessCalls& record);

std::optional<Candidate> diedFirst(const StalledJob& stall);
/// Finds the ranks whose dumps show calls as unfinished that their peers have long finished with them.
std::optional<Candidate> leftBehind(const StalledJob& stall, bool timedOut);

}  // namespace ncclprobe::diagnosis::calls
