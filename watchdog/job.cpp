#include "watchdog/job.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/waiting.hpp"
#include "watchdog/child_process.hpp"
#include "watchdog/procfs.hpp"

namespace ncclprobe::watchdog {
namespace {

constexpr Seconds kGrace{3};
constexpr timespec kSignalWait{0, 50'000'000};

/// Faults are not relayed. Nor are the signals by which a terminal stops the background group that touches it.
sigset_t relayedSignals() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTTIN, SIGTTOU}) sigdelset(&signals, number);
  return signals;
}

sigset_t setOf(int number) {
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, number);
  return one;
}

bool isPending(int number) {
  sigset_t pending;
  sigpending(&pending);
  return sigismember(&pending, number) == 1;
}

/// Reads signal numbers, and answers for each whether this process has received it.
[[noreturn]] void runSignalMonitor(int link) {
  prctl(PR_SET_NAME, "signal-witness");
  for (int number = 0; read(link, &number, sizeof number) == sizeof number;) {
    const sigset_t one = setOf(number);
    const bool got = sigtimedwait(&one, nullptr, &kSignalWait) == number;
    if (write(link, &got, sizeof got) < 0) break;
  }
  _exit(0);
}

}  // namespace

Job::Job(const std::vector<std::string>& command, const Environment& environment) : relayed_(relayedSignals()) {
  std::vector<std::string> variables;
  for (const auto& [key, value] : environment) variables.emplace_back(key).append("=").append(value);
  const std::vector<char*> arguments = pointersTo(command);
  const std::vector<char*> entries = pointersTo(variables);

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw systemError("cannot run " + command.front());
  const Descriptor failure(ends[0]);
  sigset_t original;
  sigprocmask(SIG_BLOCK, &relayed_, &original);
  const auto onChild = signal(SIGCHLD, SIG_DFL);
  pid_ = fork();
  int code = errno;
  if (pid_ == 0) {
    signal(SIGCHLD, onChild);
    sigprocmask(SIG_SETMASK, &original, nullptr);
    execvpe(arguments[0], arguments.data(), entries.data());
    code = errno;
    _exit(write(ends[1], &code, sizeof code) < 0 ? 1 : 0);
  }
  close(ends[1]);
  if (pid_ < 0 || read(failure.get(), &code, sizeof code) > 0) throw systemError("cannot run " + command.front(), code);
  startSignalMonitor();
}

void Job::startSignalMonitor() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  signalMonitorLink_ = Descriptor(ends[0]);
  const Descriptor theirs(ends[1]);
  signalMonitor_ = fork();
  if (signalMonitor_ != 0) return;
  close(ends[0]);
  runSignalMonitor(theirs.get());
}

bool Job::commandAlsoReceived(int signal) const {
  bool toGroup = false;
  if (send(signalMonitorLink_.get(), &signal, sizeof signal, MSG_NOSIGNAL) > 0 &&
      waitFor(signalMonitorLink_.get(), POLLIN, now() + Seconds(1)) &&
      read(signalMonitorLink_.get(), &toGroup, 1) < 0) {
    return false;
  }
  return toGroup && getpgid(pid_) == getpgrp();
}

/// We stop too, because a shell learns of Ctrl-Z that way, and a stopped job must not count as hung. The signal stays
/// pending until then, so that a SIGCONT in between cancels it.
void Job::stopWithCommand() const {
  if (!commandAlsoReceived(SIGTSTP) && isPending(SIGTSTP)) ::kill(pid_, SIGTSTP);
  const sigset_t stop = setOf(SIGTSTP);
  pthread_sigmask(SIG_UNBLOCK, &stop, nullptr);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);
}

ExitStatus Job::wait(const std::function<void(int)>& onSignal) {
  const Descriptor arrivals(signalfd(-1, &relayed_, SFD_CLOEXEC));
  sigset_t others = relayed_;
  sigdelset(&others, SIGTSTP);
  for (;;) {
    // The child is not reaped, so that its pid cannot be reused while `kill` may still be called.
    siginfo_t child{};
    if (waitid(P_PID, pid_, &child, WEXITED | WNOHANG | WNOWAIT) == 0 && child.si_pid == pid_) {
      // A signal to the group may have ended it before we looked.
      for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
        if (isPending(number)) onSignal(number);
      }
      if (signalMonitor_ > 0) {
        ::kill(signalMonitor_, SIGKILL);
        waitpid(signalMonitor_, nullptr, 0);
      }
      return child.si_code == CLD_EXITED ? ExitStatus{.code = child.si_status} : ExitStatus{.signal = child.si_status};
    }
    waitForInput({arrivals.get()}, arrivals ? Seconds(1) : Seconds(0.05));
    siginfo_t signal{};
    const timespec atOnce{};
    if (sigtimedwait(&others, &signal, &atOnce) < 0) {
      if (isPending(SIGTSTP)) stopWithCommand();
    } else if (signal.si_signo != SIGCHLD && signal.si_pid != getpid()) {
      onSignal(signal.si_signo);
      if (!commandAlsoReceived(signal.si_signo)) ::kill(pid_, signal.si_signo);
    }
  }
}

void Job::kill(const std::vector<int>& otherRoots) const {
  std::vector<ProcessId> targets = processTree(pid_);
  for (const int pid : otherRoots) {
    for (const ProcessId& process : processTree(pid)) targets.push_back(process);
  }
  const auto allGone = [&] { return std::ranges::none_of(targets, isRunning); };
  ::kill(pid_, SIGTERM);
  waitUntil([&] { return targets.empty() || !isRunning(targets.front()); }, kGrace);
  for (const ProcessId& process : processTree(pid_)) targets.push_back(process);
  for (const ProcessId& process : targets) {
    if (isRunning(process)) ::kill(process.pid, SIGKILL);
  }
  ::kill(pid_, SIGKILL);
  waitUntil(allGone, kGrace);
}

void exitLike(ExitStatus status) {
  if (status.signal == 0) _exit(status.code);
  prctl(PR_SET_DUMPABLE, 0);  // Our core file would replace the command's.
  const sigset_t one = setOf(status.signal);
  signal(status.signal, SIG_DFL);
  pthread_sigmask(SIG_UNBLOCK, &one, nullptr);
  raise(status.signal);
  _exit(128 + status.signal);
}

}  // namespace ncclprobe::watchdog
