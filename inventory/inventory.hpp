#pragma once

#include "inventory/machine.hpp"
#include "model/host.hpp"

namespace ncclprobe::inventory {

/// A thread that is stuck in NVML is left behind, so this runs in a worker.
HostFacts inspectHost(const Machine& machine);

/// Of the calling process.
ProcessFacts inspectProcess(const Machine& machine);

}  // namespace ncclprobe::inventory
