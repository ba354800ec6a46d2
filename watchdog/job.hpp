#pragma once

#include <csignal>
#include <functional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "base/environment.hpp"
#include "model/process.hpp"

namespace ncclprobe::watchdog {

/// The user's command. It shares our process group, terminal, descriptors and signal settings, and outlives us.
class Job {
 public:
  /// Must run before any thread starts, because signals then reach this process only through `wait`. Throws
  /// ErrorKind::System with the errno of exec.
  Job(const std::vector<std::string>& command, const Environment& environment);

  [[nodiscard]] int pid() const { return pid_; }
  /// Passes signals on until the command ends, and tells `onSignal` of each first.
  ExitStatus wait(const std::function<void(int)>& onSignal);
  /// Ends the command and its descendants. SIGTERM comes first, so that a launcher can clean up, and then SIGKILL.
  void kill(const std::vector<int>& otherRoots) const;

 private:
  void startSignalMonitor();
  [[nodiscard]] bool commandAlsoReceived(int signal) const;
  void stopWithCommand() const;

  int pid_ = -1;
  sigset_t relayed_{};
  /// An idle child in our process group. If it gets a signal too, the whole group got it, so it is not relayed.
  int signalMonitor_ = -1;
  Descriptor signalMonitorLink_;
};

/// Ends this process with the command's exit code or signal.
[[noreturn]] void exitLike(ExitStatus status);

}  // namespace ncclprobe::watchdog
