#pragma once

#include "inventory/machine.hpp"
#include "model/sample.hpp"

// The readers that inspectHost puts together.
namespace ncclprobe::inventory {

/// Asks NVML, which may block when the driver is stuck. Throws ErrorKind::Library, with NVML's own words if it has any.
std::vector<GpuFacts> readGpus(const std::string& library);
std::vector<GpuActivity> readGpuActivity(const std::string& library);
std::vector<PortActivity> readPortActivity(const SystemFiles& files);
/// Reads everything about RDMA except whether libibverbs is installed.
Rdma readRdma(const SystemFiles& files);
/// NVIDIA's GPUs and switches, the NICs of these ports, and the bridges above them.
std::vector<PciDevice> readPciTree(const SystemFiles& files, const std::vector<IbPort>& ports);
Platform readPlatform(const SystemFiles& files);
/// The kernel module, its Xid lines, and the services around it. Needs the host's platform.
void addDriverFacts(HostFacts& host, const SystemFiles& files);

}  // namespace ncclprobe::inventory
