#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/process.hpp"

// Works out what a running process does from its stacks. Frames come innermost first.
namespace ncclprobe::evidence {

struct StackReading {
  Doing doing = Doing::Other;
  std::string collective;
  std::string place;  ///< The innermost line of the job's own Python code.
  bool slow_work = false;
};

StackReading readStacks(const std::vector<ThreadDump>& threads, const std::vector<std::string>& python);

/// If the thread is in a call of CUDA or NCCL that blocks, this gives the index of the frame that made the call.
std::optional<size_t> callerOfBlockingCall(const ThreadDump& thread);

/// Gives the main thread's frames in the output of `py-spy dump`, with secrets masked.
std::vector<std::string> mainThreadFrames(const std::string& output);

}  // namespace ncclprobe::evidence
