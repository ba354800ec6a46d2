#include "watchdog/dump.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "base/error.hpp"
#include "base/tcp/tcp.hpp"
#include "base/text.hpp"
#include "watchdog/child_process.hpp"
#include "watchdog/procfs.hpp"
#include "watchdog/unwinder.hpp"

namespace ncclprobe::watchdog {
namespace {

/// It flushes at once, because we may be killed at any moment.
void printLine(std::string_view kind, int tid, std::string_view text) {
  fmt::print("{} {} {}\n", kind, tid, printable(text));
  std::fflush(stdout);
}

/// Reads the lines of `printStacks`: "frame TID TEXT" and "error TID TEXT". Returns the first error.
std::string addFrames(const std::string& output, std::vector<ThreadDump>& threads) {
  std::string error;
  std::vector<std::string> lines = split(output, '\n');
  if (!lines.empty()) lines.pop_back();  // The last line is empty, or was cut short by the kill.
  for (const auto& line : lines) {
    const std::vector<std::string> fields = split(line, ' ');
    if (fields.size() < 3) continue;
    const std::string text = line.substr(fields[0].size() + fields[1].size() + 2);
    const auto tid = parseNumber<int>(fields[1]);
    const auto thread = std::ranges::find_if(threads, [&](const ThreadDump& each) { return each.tid == tid; });
    if (fields[0] == "frame" && thread != threads.end()) thread->frames.push_back(text);
    if (fields[0] == "error" && error.empty()) error = text;
  }
  return error;
}

/// Returns why frames are missing, if they are.
std::string unwind(ProcessDump& dump, std::vector<std::string> command, Seconds cap) {
  command.push_back(std::to_string(dump.pid));
  const CommandResult result = runCommand(command, currentEnvironment(), cap);
  std::string error = addFrames(result.output, dump.threads);
  if (!result.status) return fmt::format("reading the stacks did not finish in {:g} s", cap.count());
  if (!error.empty()) return error;
  if (result.status->code != 0 || result.status->signal != 0) {
    return "the stack reader ended with " + describe(*result.status);
  }
  const bool none = std::all_of(dump.threads.begin(), dump.threads.end(), [](auto& t) { return t.frames.empty(); });
  return none ? "the stack reader found no frames" : "";
}

}  // namespace

int printStacks(int pid) {
  try {
    Unwinder unwinder(pid);
    for (const int tid : threadIds(pid)) {
      try {
        const Backtrace trace = unwinder.unwind(copyByStopping(pid, tid));
        const std::vector<std::string> frames = unwinder.describe({trace}).front();
        for (const std::string& frame : frames) printLine("frame", tid, frame);
      } catch (const Error& error) {
        printLine("error", tid, error.what());
      }
    }
    return 0;
  } catch (const Error& error) {
    printLine("error", pid, error.what());
    return 1;
  }
}

ProcessDump dumpProcess(int pid, const std::vector<std::string>& unwinder, Seconds cap) {
  ProcessDump dump{.pid = pid};
  try {
    dump.threads = readThreads(pid);  // This comes first, because unwinding changes their states.
    dump.stack_error = dump.threads.empty() ? "the process is gone" : unwind(dump, unwinder, cap);
  } catch (const std::exception& error) {
    dump.stack_error = error.what();
  }
  return dump;
}

int freeLoopbackPort() { return tcp::freePort("127.0.0.1"); }

std::string queryRas(const RasQuery& query, Seconds cap) {
  constexpr size_t kLongestReply = 16 << 20;
  // RAS answers only when it has given up on the silent ranks, so it must do that well within our cap.
  const auto timeout = static_cast<int>(std::clamp(cap.count() / 2, 1.0, 60.0));
  std::vector<std::string> requests{"TIMEOUT " + std::to_string(timeout) + "\n", "VERBOSE STATUS\n"};
  if (query.json) requests.insert(requests.begin(), "SET FORMAT json\n");
  return tcp::ask({{query.address, query.port, requests, kLongestReply}}, cap).front().bytes;
}

}  // namespace ncclprobe::watchdog
