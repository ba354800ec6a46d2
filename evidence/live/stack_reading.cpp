#include "evidence/live/stack_reading.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "evidence/readers/thread_stack.hpp"
#include "evidence/secrets.hpp"
#include "knowledge/frames.hpp"

namespace ncclprobe::evidence {
namespace {

/// The unwinder writes "function (library)", or "library+0x1f" where it has no name.
StackFrame nativeFrame(std::string_view text) {
  const size_t open = text.rfind(" (");
  if (open == std::string_view::npos) return {"", text};
  return {text.substr(0, open), text.substr(open + 2)};
}

bool isInDriver(const std::string& frame) { return nativeFrame(frame).path.starts_with("libcuda.so"); }

/// Tells whether the program has called the CUDA driver in this thread, which is thus not one of the driver's own.
bool callsDriver(const ThreadDump& thread) {
  const auto outermost = std::find_if(thread.frames.rbegin(), thread.frames.rend(), isInDriver);
  if (outermost == thread.frames.rend() || thread.name.starts_with("cuda") || thread.name == "ncclprobe-poll")
    return false;
  const auto isProgram = [](const std::string& frame) {
    const std::string_view library = nativeFrame(frame).path;
    return !library.starts_with("libc.so") && !library.starts_with("libpthread");
  };
  const bool cutShort = outermost == thread.frames.rbegin();
  return cutShort || std::any_of(outermost.base(), thread.frames.end(), isProgram);
}

ThreadStack readNativeThread(const ThreadDump& thread) {
  ThreadStack stack;
  for (const std::string& frame : thread.frames) stack.add(nativeFrame(frame), {});
  stack.service |= thread.name.starts_with("pt_nccl_");
  // NCCL's own threads call the driver too.
  if (stack.doing == Doing::Other && !stack.uses_nccl && callsDriver(thread)) stack.doing = Doing::WaitsForGpu;
  return stack;
}

template <size_t Count>
bool pathHoldsAny(std::string_view path, const std::array<std::string_view, Count>& parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return contains(path, part); });
}

}  // namespace

StackReading readStacks(const std::vector<ThreadDump>& threads, const std::vector<std::string>& python) {
  StackReading reading;
  const auto take = [&](const ThreadStack& stack) {
    if (stack.service || stack.doing <= reading.doing) return;
    reading.doing = stack.doing;
    reading.collective = stack.collective;
  };
  ThreadStack interpreted;
  for (const std::string& text : python) {
    const std::optional<StackFrame> frame = parseFrame(text, StackTool::PySpy);
    if (!frame) continue;
    interpreted.add(*frame, {});
    reading.slow_work |= pathHoldsAny(frame->path, knowledge::kSlowWorkPaths);
    if (reading.place.empty() && !frame->path.starts_with('<') && !pathHoldsAny(frame->path, knowledge::kLibraryPaths))
      reading.place = text;
  }
  if (reading.place.empty() && !python.empty()) reading.place = python.front();
  // Python's frames only suggest a wait for the GPU, where the native ones show it.
  const bool unwound = !threads.empty() && !threads.front().frames.empty();
  if (!unwound || interpreted.doing != Doing::WaitsForGpu) take(interpreted);
  for (const ThreadDump& thread : threads) take(readNativeThread(thread));
  return reading;
}

std::optional<size_t> callerOfBlockingCall(const ThreadDump& thread) {
  const ThreadStack stack = readNativeThread(thread);
  if (stack.service || stack.doing == Doing::Other) return std::nullopt;
  // A launch blocks while the GPU's queue is full. A query returns also in a job that hangs, so it does not count.
  const auto call = std::find_if(thread.frames.rbegin(), thread.frames.rend(), [](const std::string& frame) {
    const std::string_view function = nativeFrame(frame).function;
    ThreadStack alone;
    alone.add({function}, {});
    return alone.doing != Doing::Other || (function.starts_with("cu") && contains(function, "Launch"));
  });
  if (call == thread.frames.rend() || call == thread.frames.rbegin()) return std::nullopt;
  return call.base() - thread.frames.begin();
}

/// py-spy prints "Thread 12 (idle): "MainThread"", and then that thread's frames, indented.
std::vector<std::string> mainThreadFrames(const std::string& output) {
  std::vector<std::string> frames;
  bool wanted = false;
  for (const std::string& line : split(output, '\n')) {
    if (line.starts_with("Thread ")) {
      wanted = frames.empty() || contains(line, "\"MainThread\"");
      if (wanted) frames.clear();
    } else if (wanted && line.starts_with(' ')) {
      frames.push_back(maskSecrets(trim(line)));
    }
  }
  return frames;
}

}  // namespace ncclprobe::evidence
