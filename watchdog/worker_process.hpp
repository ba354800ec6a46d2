#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/message_channel.hpp"
#include "watchdog/child_process.hpp"
#include "watchdog/status_page.hpp"

// The two ends of the link between a supervisor and its worker.
namespace ncclprobe::watchdog {

/// The descriptors that a worker starts with, after stdin, stdout and stderr.
enum WorkerDescriptor : int { kMessageDescriptor = 3, kStatusDescriptor = 4, kScratchDescriptor = 5 };

/// Paths that a worker can open to write to its supervisor, whatever the state of the disks.
inline constexpr const char* kWorkerOutputPath = "/proc/self/fd/2";
inline constexpr const char* kWorkerScratchPath = "/proc/self/fd/5";

/// The supervisor's side of one worker. No call blocks, except `waitUntilGone` up to its cap.
///
/// The worker gets its own process group and no descriptor but ours, and dies with the thread that started it.
class WorkerProcess {
 public:
  /// Throws ErrorKind::System.
  WorkerProcess(const std::vector<std::string>& command, const Environment& environment)
      : WorkerProcess(command, environment, makeSocketPair(), makeOutputPipe()) {}
  /// Kills the worker if that has not happened.
  ~WorkerProcess() { kill(); }

  [[nodiscard]] int pid() const { return child_.pid(); }
  /// These are readable when `receive` or `readOutput` has something. One that is at its end is left out.
  [[nodiscard]] std::vector<int> descriptors() const;

  /// Queues what the worker does not take at once; `receive` sends the rest.
  void send(const std::string& message);
  [[nodiscard]] std::optional<std::string> receive();
  /// New bytes of its stdout and stderr; at most 256 KiB a call, so that a flood cannot hold the caller.
  [[nodiscard]] std::string readOutput();
  /// What it wrote to kWorkerScratchPath, up to 4 MiB.
  [[nodiscard]] std::string readScratch() const;

  /// Its last step. Safe when the worker stopped or died while it was publishing.
  [[nodiscard]] Step step() const { return page_.step(); }
  /// The time since its heartbeat thread last ran.
  [[nodiscard]] Seconds silence() const { return page_.silence(); }
  /// Whether a signal has stopped it.
  [[nodiscard]] bool stopped() const;
  [[nodiscard]] std::optional<ExitStatus> exitStatus() const { return child_.exitStatus(); }

  /// Stops it, notes the /dev/shm/nccl-* files that it has open or mapped, sends SIGKILL and removes those files.
  /// `alsoRemove` are further such files that it made, for a worker that has died already.
  void kill(const std::vector<std::string>& alsoRemove = {});
  /// Returns false if it outlives the cap.
  [[nodiscard]] bool waitUntilGone(Seconds cap) const { return child_.waitUntilGone(cap); }

 private:
  WorkerProcess(const std::vector<std::string>& command, const Environment& environment, SocketPair sockets,
                OutputPipe pipe);

  MessageChannel channel_;
  Descriptor output_;
  Descriptor statusFile_ = StatusPage::create();
  Descriptor scratch_ = makeMemoryFile("ncclprobe-scratch");
  StatusPage page_{statusFile_.get()};
  ChildProcess child_;
  bool killed_ = false;
};

/// The worker's side of WorkerProcess. Starts the heartbeat, and lets the supervisor's children read our stacks.
class SupervisorLink {
 public:
  /// Throws ErrorKind::Usage in a process that no supervisor started.
  SupervisorLink();

  /// Waits for the next message. Gives nothing once the supervisor is gone.
  [[nodiscard]] std::optional<std::string> receive();
  void send(const std::string& message);
  void publish(const Step& step);

 private:
  MessageChannel channel_;
  StatusPage page_{kStatusDescriptor};
  std::mutex sendMutex_;
  std::mutex pageMutex_;
  std::jthread heartbeat_;
};

/// Paths may come from a log, so nothing but a plain file of ours, directly in /dev/shm, is touched.
void removeIfNcclSegment(const std::string& path);

}  // namespace ncclprobe::watchdog
