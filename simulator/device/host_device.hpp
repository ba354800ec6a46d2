#pragma once

#include <memory>

#include "collectives/device.hpp"
#include "simulator/world/launch.hpp"

namespace ncclprobe::simulator {

inline constexpr const char* kGpuName = "Simulated GPU";

/// The launch's GPU for this rank, in host memory.
std::unique_ptr<collectives::Device> makeHostDevice(Launch launch);

}  // namespace ncclprobe::simulator
