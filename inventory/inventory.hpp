#pragma once

#include "model/host.hpp"

namespace ncclprobe::inventory {

/// Reads the live host. NVML can block, so this runs in a worker.
HostFacts inspectHost();

}  // namespace ncclprobe::inventory
