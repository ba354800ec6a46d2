#include "watchdog/stack_copy.hpp"

#include <elf.h>
#include <fmt/core.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <future>

#include "base/text.hpp"
#include "base/waiting.hpp"
#include "watchdog/process_memory.hpp"
#include "watchdog/procfs.hpp"

namespace ncclprobe::watchdog {
namespace {

constexpr size_t kMostStackBytes = 256 << 10;
constexpr Seconds kPauseCap{1};
constexpr Seconds kPauseCapInStateD{0.1};

/// Holds one thread still. Unlike libdw's own attach it sends no SIGSTOP, which would freeze the process later if we
/// were killed now, and it gives up on a thread that does not leave the kernel, so that the others are still read.
class PausedThread {
 public:
  PausedThread(int pid, int tid) : tid_(tid) {
    const Seconds cap = readThread(pid, tid).state == "D" ? kPauseCapInStateD : kPauseCap;
    if (::ptrace(PTRACE_SEIZE, tid, nullptr, nullptr) != 0) throw systemError("cannot attach with ptrace");
    ::ptrace(PTRACE_INTERRUPT, tid, nullptr, nullptr);
    if (!waitUntil([&] { return ::waitpid(tid, &status_, __WALL | WNOHANG) == tid; }, cap, Seconds(50e-6))) {
      throw Error(ErrorKind::System, fmt::format("thread {} does not leave the kernel", tid));
    }
    iovec place{&registers_, sizeof registers_};
    ::ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, &place);
    if (!caughtSignal()) restartInterruptedCall();
  }
  PausedThread(const PausedThread&) = delete;
  PausedThread& operator=(const PausedThread&) = delete;
  ~PausedThread() { ::ptrace(PTRACE_DETACH, tid_, nullptr, static_cast<long>(caughtSignal() ? WSTOPSIG(status_) : 0)); }

  [[nodiscard]] StackCopy registers() const {
    const user_regs_struct& all = registers_;
#if defined(__x86_64__)
    return {all.rip,
            all.rsp,
            {all.rax, all.rdx, all.rcx, all.rbx, all.rsi, all.rdi, all.rbp, all.rsp, all.r8, all.r9, all.r10, all.r11,
             all.r12, all.r13, all.r14, all.r15}};
#else
    StackCopy copy{all.pc, all.sp, {std::begin(all.regs), std::end(all.regs)}};
    copy.registers.push_back(all.sp);
    return copy;
#endif
  }

 private:
  /// Such a signal is passed on.
  [[nodiscard]] bool caughtSignal() const { return WIFSTOPPED(status_) && (status_ >> 16) == 0; }

  /// The thread may have entered a call such as epoll_wait just as we stopped it. The kernel is told to repeat that
  /// call instead of failing it.
  void restartInterruptedCall() {
#if defined(__x86_64__)
    constexpr int64_t kRestartUnlessHandled = -514;
    if (static_cast<int64_t>(registers_.orig_rax) < 0 || static_cast<int64_t>(registers_.rax) != -EINTR) return;
    registers_.rax = kRestartUnlessHandled;
    ::ptrace(PTRACE_SETREGS, tid_, nullptr, &registers_);
#endif
  }

  int tid_;
  int status_ = 0;
  user_regs_struct registers_{};
};

/// The file reads "running", or else a system call and its arguments, and then the stack pointer and the pc.
std::optional<StackCopy> copyBlocked(const ProcessMemory& memory, const std::string& file, const std::string& line) {
  const std::vector<std::string> fields = words(line);
  if (fields.size() < 3) return std::nullopt;
  const auto fromEnd = [&](size_t place) { return std::strtoull(fields[fields.size() - place].c_str(), nullptr, 16); };
  StackCopy copy{.pc = fromEnd(1), .sp = fromEnd(2)};
  copy.bytes = memory.read(copy.sp, kMostStackBytes);
  return readProcFile(file) == line ? std::optional(std::move(copy)) : std::nullopt;
}

/// It grows whenever the thread sleeps, reads or writes.
uint64_t blockingActivity(const std::string& folder) {
  return procCounter(folder + "/status", "voluntary_ctxt_switches") + procCounter(folder + "/io", "syscr") +
         procCounter(folder + "/io", "syscw");
}

}  // namespace

/// A thread of its own is the tracer. Its end releases a thread that did not stop in time, which ptrace itself cannot.
StackCopy copyByStopping(int pid, int tid) {
  const auto pauseAndCopy = [=] {
    const ProcessMemory memory(pid);
    const PausedThread paused(pid, tid);
    StackCopy copy = paused.registers();
    copy.bytes = memory.read(copy.sp, kMostStackBytes);
    return copy;
  };
  return std::async(std::launch::async, pauseAndCopy).get();
}

std::optional<StackCopy> copyHarmlessly(int pid, int tid) {
  constexpr int kTries = 60;
  constexpr int kQuietTries = 10;
  constexpr Seconds kBetweenTries{0.002};
  const ProcessMemory memory(pid);
  const std::string folder = fmt::format("/proc/{}/task/{}", pid, tid);
  uint64_t activity = UINT64_MAX;
  int quiet = 0;
  double userSeconds = 0;
  for (int tried = 0; tried < kTries; ++tried, std::this_thread::sleep_for(kBetweenTries)) {
    const std::string line = readProcFile(folder + "/syscall");
    if (line.empty()) return std::nullopt;
    if (auto copy = copyBlocked(memory, folder + "/syscall", line)) return copy;
    const uint64_t before = std::exchange(activity, blockingActivity(folder));
    quiet = activity == before && line.starts_with("running") ? quiet + 1 : 0;
    // One long system call looks quiet too, and stopping would cut it short. It uses no time outside the kernel.
    const double userBefore = std::exchange(userSeconds, readStat(folder).user_seconds);
    if (quiet >= kQuietTries && userSeconds > userBefore) return copyByStopping(pid, tid);
  }
  return std::nullopt;
}

}  // namespace ncclprobe::watchdog
