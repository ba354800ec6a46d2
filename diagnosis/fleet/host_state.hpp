#pragma once

#include "diagnosis/fleet/host_run.hpp"

namespace ncclprobe::diagnosis {

/// What a host's runs add up to. It points into them.
struct HostState {
  const HostRun* basis = nullptr;     ///< The run whose status stands.
  std::vector<const HostRun*> open;   ///< The runs that blamed it, and that no later one has cleared.
  std::vector<std::string> remarks;   ///< Why that is not simply the latest run.
  std::optional<HostChange> changed;  ///< The latest change of its status.
};

/// The history has the oldest run first, and is not empty.
HostState stateAfter(const HostRuns& history);

}  // namespace ncclprobe::diagnosis
