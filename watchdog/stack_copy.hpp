#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// Copies a thread's registers and stack, so that they can be unwound while it runs on.
namespace ncclprobe::watchdog {

struct StackCopy {
  uint64_t pc = 0;
  uint64_t sp = 0;
  std::vector<uint64_t> registers;  ///< In DWARF's order. It is empty if the thread was not stopped.
  std::string bytes;                ///< The stack from `sp` upwards.
};

/// Stops the thread for a moment. That makes some blocked system calls fail, such as epoll_wait.
/// Throws ErrorKind::System.
StackCopy copyByStopping(int pid, int tid);

/// Does not stop a thread that is blocked. One that runs is stopped for a moment, but only if it runs its own code and
/// has neither slept nor read or written for a while. Gives nothing if the thread is never found in either state.
/// Throws ErrorKind::System.
std::optional<StackCopy> copyHarmlessly(int pid, int tid);

}  // namespace ncclprobe::watchdog
