#pragma once

#include "diagnosis/detector.hpp"

// What NVML and the kernel's log say about the health of GPUs and NVLinks. gpuDetectors lists these.
namespace ncclprobe::diagnosis {

Candidates gpuHardware(const Evidence& evidence);
Candidates nvlinkMissing(const Evidence& evidence);
Candidates xidsUnread(const Evidence& evidence);

}  // namespace ncclprobe::diagnosis
