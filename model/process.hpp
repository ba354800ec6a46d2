#pragma once

#include <string>
#include <vector>

#include "base/names.hpp"

namespace ncclprobe {

struct ThreadDump {
  int tid = 0;
  std::string name;
  std::string state;  ///< The kernel's letter: R, S, D, T.
  std::string wchan;
  std::vector<std::string> frames;  ///< Innermost first: "function (library)", or "library+0xoffset" without a symbol.
};

struct ProcessDump {
  int pid = 0;
  std::vector<ThreadDump> threads;  ///< The main thread first.
  std::string stack_error;          ///< Why there are no frames.
};

/// What a stack shows a process to do. A later value says more.
enum class Doing { Other, WaitsForGpu, InNccl, InCollective };
NCCLPROBE_NAMES(Doing, "other", "waits-for-gpu", "in-nccl", "in-collective");

struct ExitStatus {
  int code = 0;
  int signal = 0;  ///< Not 0: a signal ended it.

  [[nodiscard]] bool failed() const { return code != 0 || signal != 0; }
};

/// "signal 11 (Segmentation fault)" or "exit code 1"
std::string describe(const ExitStatus& status);

}  // namespace ncclprobe
