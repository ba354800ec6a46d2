#pragma once

#include <functional>
#include <future>
#include <string>
#include <vector>

#include "evidence/worker_log.hpp"
#include "repro/fleet/protocol.hpp"
#include "watchdog/worker_process.hpp"

namespace ncclprobe::repro {

/// How to start this program again in its inner roles.
struct SelfCommands {
  std::vector<std::string> worker;
  std::vector<std::string> unwinder;
};

/// One worker in its agent's care: passes requests in, and turns what happens into notices. Never blocks.
class TendedWorker {
 public:
  using Notify = std::function<void(const Notice&)>;

  TendedWorker(uint64_t id, const SelfCommands& commands, const Environment& environment, Seconds heartbeat,
               Notify notify);

  void perform(const Request& request);
  void gather(const Wanted& wanted);
  void kill();
  /// Sends the notices that are due. False once the worker, killed, is gone or given up on.
  bool tend();

  [[nodiscard]] std::vector<int> descriptors() const { return process_.descriptors(); }
  [[nodiscard]] Step step() const { return process_.step(); }
  [[nodiscard]] std::string log() const { return log_.text(); }

 private:
  [[nodiscard]] Notice notice(NoticeKind kind) const;
  void relayWork();

  uint64_t id_;
  std::vector<std::string> unwinder_;
  Seconds heartbeat_;
  Notify notify_;
  int rasPort_;
  watchdog::WorkerProcess process_;
  evidence::WorkerLog log_;
  std::future<Gathered> gathering_;
  Step reported_;
  Instant reportedAt_;
  std::optional<Instant> killedAt_;
  bool busy_ = false;
  bool died_ = false;
};

}  // namespace ncclprobe::repro
