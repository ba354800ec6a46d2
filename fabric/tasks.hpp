#pragma once

#include "collectives/device.hpp"
#include "model/fabric_work.hpp"

namespace ncclprobe::fabric {

/// Performs the fabric stage's tasks on this host's real cards. Nothing is loaded before the first, and only GpuMemory
/// uses the GPU.
FabricTasks makeTasks(collectives::Device& gpu);

}  // namespace ncclprobe::fabric
