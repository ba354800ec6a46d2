#pragma once

#include <set>
#include <string>
#include <vector>

#include "collectives/operation.hpp"

namespace ncclprobe::collectives {

struct SweepPlan {
  std::vector<Operation> rows;
  std::optional<Operation> bandwidth;  ///< The first collective, type and operator at the largest size.
  std::set<std::string> skipped;       ///< What cannot run here, and why.
};

/// Why this NCCL or GPU cannot run the operation, or its result cannot be verified.
std::optional<std::string> obstacleTo(const Operation& operation, const Identity& identity);

/// The same on all ranks, given equal NCCL versions and GPUs.
SweepPlan planSweep(const Workload& workload, uint64_t seed, const Communicator& communicator,
                    const Identity& identity);

}  // namespace ncclprobe::collectives
