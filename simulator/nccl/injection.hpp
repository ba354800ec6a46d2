#pragma once

#include <set>
#include <vector>

#include "simulator/nccl/call.hpp"
#include "simulator/nccl/mesh.hpp"
#include "simulator/world/faults.hpp"

// Where the spec's faults meet a communicator. Each of these may hang, throw, or stop the process.
namespace ncclprobe::simulator {

/// What is left for a call to do once its faults have struck.
struct Damage {
  std::set<int> corrupt_senders;  ///< Data from these ranks arrives wrong; from this rank itself if it is alone.
  double seconds = 0;             ///< The call's modelled time.
};

/// Init faults of this GPU or host alone, which strike before it reaches the others.
void injectBeforeBootstrap(const std::vector<Fault>& faults, const Seat& seat, int ranks);
/// Init faults of the communicator's connections.
void injectAfterBootstrap(const std::vector<Fault>& faults, const Mesh& mesh);
Damage injectIntoCall(const std::vector<Fault>& faults, const Mesh& mesh, const Call& call);

}  // namespace ncclprobe::simulator
