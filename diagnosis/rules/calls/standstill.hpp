#pragma once

#include "diagnosis/rules/calls/waits.hpp"

namespace ncclprobe::diagnosis::calls {

/// A job in which calls are unfinished, as the verdicts on a hang see it.
struct Standstill {
  const Job& job;
  Waits waits;
  std::vector<size_t> stalled;       ///< The processes that have waited in vain.
  std::vector<const Gate*> reached;  ///< From those.

  [[nodiscard]] const ProcessCalls& record(size_t process) const { return *job.processes[process].record; }
  [[nodiscard]] bool isStalled(size_t process) const { return std::ranges::binary_search(stalled, process); }
  /// "collective 15 (allreduce of 8 float)", "init of communicator 1f"
  [[nodiscard]] std::string nameOf(const Gate& gate) const;
  /// "ranks 0-2 wait in collective 15 (...) for rank 3"
  [[nodiscard]] std::string describeWait(const Gate& gate) const;
  /// What is known of where a process is: its end, its stacks, its last call.
  [[nodiscard]] std::vector<std::string> whereabouts(size_t process) const;
};

/// Without `timed`, the source does not tell how long a call has waited, and each unfinished one counts as stalled.
Standstill standstillOf(const Job& job, bool timed);

bool isGone(const ProcessCalls& record);
/// How long before its end a process last got on, if that is known.
std::optional<double> idleBeforeEnd(const ProcessCalls& record);

std::optional<Finding> diedFirst(const Standstill& still);

}  // namespace ncclprobe::diagnosis::calls
