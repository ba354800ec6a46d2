#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "watchdog/stack_copy.hpp"

struct Dwfl;

namespace ncclprobe::watchdog {

struct Frame {
  uint64_t address = 0;  ///< It lies within the instruction that the frame is executing.
  uint64_t slot = 0;     ///< Where the stack holds the return address into this frame; 0 if it does not.
};
using Backtrace = std::vector<Frame>;

/// Turns copies of one process's stacks into frames and names. It never touches the process's threads.
class Unwinder {
 public:
  /// Throws ErrorKind::System.
  explicit Unwinder(int pid);
  Unwinder(const Unwinder&) = delete;
  Unwinder& operator=(const Unwinder&) = delete;
  ~Unwinder();

  /// The innermost frame comes first.
  Backtrace unwind(const StackCopy& copy);
  /// Tells whether the trace ends where its thread began, or at the limit on frames.
  bool isWhole(const Backtrace& trace);
  /// Names the frames as ThreadDump does. Each call reads whole symbol tables, so give it many stacks at once.
  std::vector<std::vector<std::string>> describe(const std::vector<Backtrace>& traces);

  struct Walk;

 private:
  Backtrace walk(const StackCopy& copy, std::optional<uint64_t> framePointer);

  std::unique_ptr<Walk> walk_;
  std::unique_ptr<Dwfl, void (*)(Dwfl*)> session_;
  std::map<uint64_t, std::string> names_;
};

}  // namespace ncclprobe::watchdog
