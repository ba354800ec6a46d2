#pragma once

#include <memory>
#include <optional>
#include <string>

#include "model/step.hpp"

namespace ncclprobe::watchdog {

/// The worker's side of WorkerProcess. Starts the heartbeat, and lets the supervisor's children read our stacks.
class SupervisorLink {
 public:
  /// Throws ErrorKind::Usage in a process that no supervisor started.
  SupervisorLink();
  SupervisorLink(const SupervisorLink&) = delete;
  SupervisorLink& operator=(const SupervisorLink&) = delete;
  ~SupervisorLink();

  /// Blocks; nothing once the supervisor is gone.
  [[nodiscard]] std::optional<std::string> receive();
  void send(const std::string& message);
  void publish(const Step& step);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ncclprobe::watchdog
