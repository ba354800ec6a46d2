#pragma once

#include <string>

#include "model/host.hpp"

namespace ncclprobe::inventory {

class SystemFiles;

/// Reads the live host. NVML can block, so this runs in a worker.
HostFacts inspectHost();

/// The same for any tree and NVML library. `nvml_error` is the first NVML call that failed; the rest are still made.
HostFacts inspectHost(const SystemFiles& files, const std::string& nvmlLibrary);

}  // namespace ncclprobe::inventory
