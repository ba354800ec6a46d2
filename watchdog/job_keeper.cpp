#include "watchdog/job_keeper.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "watchdog/child_process.hpp"
#include "watchdog/procfs.hpp"
#include "watchdog/worker_process.hpp"

namespace ncclprobe::watchdog {
namespace {

constexpr Seconds kToCleanUp{3};
constexpr Seconds kToFinishWriting{60};

std::vector<ProcessId> runningDescendants() {
  std::vector<ProcessId> tree = processTree(getpid());
  std::erase_if(tree, [](const ProcessId& process) { return process.pid == getpid() || !isRunning(process); });
  return tree;
}

/// A job that is ended while it saves a checkpoint would leave half of it.
void awaitPauseInWriting(Instant deadline) {
  constexpr Seconds kWindow{0.5};
  constexpr uint64_t kMoreThanLogging = 256 << 10;
  const auto written = [] {
    uint64_t bytes = 0;
    for (const ProcessId& process : runningDescendants())
      bytes += procCounter(fmt::format("/proc/{}/io", process.pid), "write_bytes");
    return bytes;
  };
  for (uint64_t before = written(); now() < deadline && !runningDescendants().empty();) {
    std::this_thread::sleep_for(kWindow);
    const uint64_t after = written();
    if (after < std::exchange(before, after) + kMoreThanLogging) return;
  }
}

/// The command itself is left for its owner to reap.
void reapOrphans(int command) {
  for (const ProcessId& process : processTree(getpid())) {
    if (process.pid != command && process.pid != getpid()) waitpid(process.pid, nullptr, WNOHANG);
  }
}

/// SIGTERM comes first, so that a launcher can clean up.
void endDescendants(const ChildProcess& command) {
  const Instant deadline = now() + kToFinishWriting;
  awaitPauseInWriting(deadline);
  std::set<std::string> files;
  for (const ProcessId& process : runningDescendants()) files.merge(filesInUse(process.pid, Seconds(0.3)));
  if (command.exitStatus()) {
    for (const ProcessId& process : runningDescendants()) kill(process.pid, SIGTERM);
  } else {
    command.signal(SIGTERM);
  }
  if (!waitUntil([] { return runningDescendants().empty(); }, kToCleanUp, Seconds(0.02))) awaitPauseInWriting(deadline);
  // A process whose main thread has ended looks like a zombie, and holds its GPU until it can be reaped.
  while (processTree(getpid()).size() > 2 || !command.exitStatus()) {
    for (const ProcessId& process : processTree(getpid())) {
      if (process.pid != getpid()) kill(process.pid, SIGKILL);
    }
    std::this_thread::sleep_for(Seconds(0.02));
    reapOrphans(command.pid());
  }
  std::ranges::for_each(files, removeIfNcclSegment);
}

}  // namespace

ExitStatus keepJob(const std::vector<std::string>& command, const Environment& environment) {
  sigset_t awaited;
  sigfillset(&awaited);  // A scheduler may send any signal to all processes of a job.
  sigprocmask(SIG_BLOCK, &awaited, nullptr);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const ChildProcess child(command, environment, {STDOUT_FILENO, STDERR_FILENO});
  while (!child.exitStatus()) {
    const int number = sigwaitinfo(&awaited, nullptr);
    if (number == SIGTERM || number == SIGINT || number == SIGHUP) break;
    reapOrphans(child.pid());
  }
  endDescendants(child);
  return child.exitStatus().value_or(ExitStatus{});
}

}  // namespace ncclprobe::watchdog
