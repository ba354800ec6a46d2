#pragma once

#include <map>

#include "base/clock.hpp"
#include "model/process.hpp"
#include "watchdog/unwinder.hpp"

namespace ncclprobe::repro {

/// Takes the stacks of a user's process, without making any of its system calls fail.
class StackSampler {
 public:
  explicit StackSampler(int pid) : pid_(pid) {}

  /// Threads whose stacks are alike are given once.
  ProcessDump takeNative();
  /// Tells whether a call that blocked a thread in the last dump returns within this time. If there is such a call
  /// this keeps one core busy, because a loop leaves it only for microseconds. Otherwise it sleeps.
  [[nodiscard]] bool blockedCallReturns(Seconds time) const;

 private:
  struct StackPart {
    uint64_t address = 0;
    size_t size = 0;
    std::map<size_t, std::string> return_addresses;  ///< By their offset.
  };
  void noteBlockedCall(const ThreadDump& thread, const watchdog::StackCopy& copy, const watchdog::Backtrace& trace);

  int pid_;
  std::optional<watchdog::Unwinder> unwinder_;
  std::vector<StackPart> blocked_;
};

struct PythonStack {
  std::vector<std::string> frames;
  std::string obstacle;  ///< Why there are none.
};

/// Asks py-spy, in the way that does not stop the process.
PythonStack takePythonStack(int pid);

}  // namespace ncclprobe::repro
