#pragma once

#include "launch/messenger.hpp"
#include "schema/fields.hpp"

namespace ncclprobe::repro {

/// Routes a coordinator's commands, and the events that answer them. Those of rank 0 itself bypass the messenger, so
/// they arrive even when MPI is stuck.
template <typename CommandType, typename EventType>
class RouterOf {
 public:
  RouterOf(launch::Messenger& messenger, launch::World world) : messenger_(messenger), world_(world) {}

  [[nodiscard]] launch::World world() const { return world_; }

  void send(int rank, const CommandType& command) {
    rank == 0 ? ownCommands_.push({0, encode(command)}) : messenger_.send(rank, encode(command));
  }
  void notify(const EventType& event) {
    world_.rank == 0 ? events().push({0, encode(event)}) : messenger_.send(0, encode(event));
  }

  /// The encoded commands for this rank.
  launch::MessageQueue& commands() { return world_.rank == 0 ? ownCommands_ : messenger_.incoming(); }
  /// The encoded events for the coordinator, on rank 0.
  launch::MessageQueue& events() { return messenger_.incoming(); }

 private:
  launch::Messenger& messenger_;
  launch::World world_;
  launch::MessageQueue ownCommands_;
};

}  // namespace ncclprobe::repro
