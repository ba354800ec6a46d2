#pragma once

#include <string>

#include "base/clock.hpp"
#include "model/evidence.hpp"
#include "model/fabric.hpp"
#include "model/fabric_work.hpp"

namespace ncclprobe::benchmarks {

/// The fabric stage's own logic over the simulator's cards, in one process. Messages are encoded as between hosts.
class ModelFabric {
 public:
  /// The spec needs `hosts=N` and `cards=N`. Each host has one rank.
  explicit ModelFabric(const std::string& spec);

  /// Runs the stage on the evidence as it now is, and adds the result to it.
  FabricResult test();

  Evidence evidence;
  /// It may change a host's reply, or return false if that host's worker is to die.
  std::function<bool(int host, const FabricRequest&, FabricReply&)> tamper;

  size_t steps = 0;
  size_t message_bytes = 0;
  size_t most_queue_pairs = 0;  ///< On one host at a time.
  Seconds waited{0};            ///< For timeouts and timed writes, as real cards would take.
  Seconds hosts_cpu{0};         ///< What the hosts' side took, which a real cluster does side by side.

 private:
  std::map<int, FabricReply> ask(const std::map<int, FabricRequest>& requests);

  std::vector<FabricTasks> cards_;
  bool patient_ = false;
  Seconds timed_{0};
};

}  // namespace ncclprobe::benchmarks
