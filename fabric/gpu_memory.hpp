#pragma once

#include "collectives/device.hpp"
#include "fabric/port.hpp"

namespace ncclprobe::fabric {

/// Has the card write from host memory to the open GPU's and back, over a connection to itself, and verifies both.
/// Nothing counts as tested if NCCL could not register GPU memory here, or if the card cannot copy host memory so.
PortState testGpuMemory(const Port& port, const QueuePairSetup& setup, collectives::Device& gpu, GpuDirectUse use,
                        uint64_t seed);

}  // namespace ncclprobe::fabric
