#include "repro/live/stack_sampler.hpp"

#include <algorithm>
#include <set>
#include <thread>

#include "evidence/live/stack_reading.hpp"
#include "evidence/secrets.hpp"
#include "watchdog/child_process.hpp"
#include "watchdog/process_memory.hpp"
#include "watchdog/procfs.hpp"

namespace ncclprobe::repro {

ProcessDump StackSampler::takeNative() {
  constexpr Seconds kForCopies{0.5};
  constexpr int kTries = 3;
  constexpr size_t kMostThreads = 32;
  ProcessDump dump{.pid = pid_, .threads = watchdog::readThreads(pid_)};
  blocked_.clear();
  try {
    watchdog::Unwinder& unwinder = unwinder_ ? *unwinder_ : unwinder_.emplace(pid_);
    std::vector<watchdog::StackCopy> copies(dump.threads.size());
    std::vector<watchdog::Backtrace> traces(dump.threads.size());
    Seconds spent{};
    for (size_t index = 0; index < copies.size(); ++index) {
      // The unwind tables of the CUDA driver are wrong at some instructions, so a thread that runs gets several tries.
      for (int tried = 0; tried < kTries && !unwinder.isWhole(traces[index]); ++tried) {
        if (spent > kForCopies && dump.threads[index].state == "R") break;  // Each one that runs takes a while.
        const Instant start = now();
        const auto copy = watchdog::copyHarmlessly(pid_, dump.threads[index].tid);
        spent += since(start);
        if (!copy) break;
        traces[index] = unwinder.unwind(copies[index] = *copy);
        if (copy->registers.empty()) break;
      }
    }
    std::vector<std::vector<std::string>> frames = unwinder.describe(traces);
    for (size_t index = 0; index < copies.size(); ++index) {
      dump.threads[index].frames = std::move(frames[index]);
      noteBlockedCall(dump.threads[index], copies[index], traces[index]);
    }
  } catch (const Error& error) {
    dump.stack_error = error.what();
  }
  std::set<std::vector<std::string>> seen;
  std::erase_if(dump.threads, [&](const ThreadDump& thread) {
    const bool waits = evidence::readStacks({thread}, {}).doing != Doing::Other;
    return (seen.size() >= kMostThreads && !waits) || !seen.insert(thread.frames).second;
  });
  return dump;
}

/// While a call lasts, the return addresses of its callers stay on the stack. The next calls overwrite them.
void StackSampler::noteBlockedCall(const ThreadDump& thread, const watchdog::StackCopy& copy,
                                   const watchdog::Backtrace& trace) {
  constexpr size_t kCallers = 8;
  constexpr size_t kWord = sizeof(uint64_t);
  const std::optional<size_t> caller = evidence::callerOfBlockingCall(thread);
  if (!caller || trace[*caller].slot == 0) return;
  StackPart part{.address = trace[*caller].slot};
  for (size_t index = *caller; index < std::min(trace.size(), *caller + kCallers); ++index) {
    const uint64_t slot = trace[index].slot;
    if (slot < part.address + part.size) break;
    part.return_addresses[slot - part.address] = copy.bytes.substr(slot - copy.sp, kWord);
    part.size = slot - part.address + kWord;
  }
  blocked_.push_back(std::move(part));
}

bool StackSampler::blockedCallReturns(Seconds time) const {
  if (blocked_.empty()) {
    std::this_thread::sleep_for(time);
    return false;
  }
  const watchdog::ProcessMemory memory(pid_);
  for (const Instant end = now() + time; now() < end;) {
    for (const StackPart& part : blocked_) {
      const std::string bytes = memory.read(part.address, part.size);
      const auto stays = [&](const auto& one) { return bytes.compare(one.first, one.second.size(), one.second) == 0; };
      if (bytes.size() == part.size && !std::ranges::all_of(part.return_addresses, stays)) return true;
    }
  }
  return false;
}

PythonStack takePythonStack(int pid) {
  constexpr Seconds kCap{2};
  constexpr size_t kLongestReason = 200;
  try {
    const std::vector<std::string> command{"py-spy",           "dump",  "--nonblocking",
                                           "--full-filenames", "--pid", std::to_string(pid)};
    const std::string output = watchdog::runCommand(command, currentEnvironment(), kCap).output;
    PythonStack stack{evidence::mainThreadFrames(output)};
    const std::string reason = evidence::maskSecrets(output.substr(0, std::min(output.find('\n'), kLongestReason)));
    if (stack.frames.empty())
      stack.obstacle =
          "py-spy could not read Python's stacks: " + (reason.empty() ? "it gave no answer in time" : reason);
    return stack;
  } catch (const Error&) {
    return {.obstacle = "Python's stacks were not read: put py-spy on the PATH (pip install py-spy)"};
  }
}

}  // namespace ncclprobe::repro
