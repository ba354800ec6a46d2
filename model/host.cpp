#include "model/host.hpp"

#include <algorithm>

#include "model/json.hpp"
#include "model/text.hpp"

namespace ncclprobe {

bool Xid::pointsToHardware() const {
  constexpr std::array kCodes{48, 62, 64, 74, 79, 95, 119, 120, 140, 143, 145, 149};
  return std::ranges::count(kCodes, code) > 0;
}

const PciDevice* HostFacts::findPci(std::string_view address) const {
  const auto found = std::ranges::find(pci, address, &PciDevice::address);
  return found == pci.end() ? nullptr : &*found;
}

std::vector<const PciDevice*> HostFacts::bridgesAbove(std::string_view address) const {
  std::vector<const PciDevice*> bridges;
  const PciDevice* device = findPci(address);
  // The size bounds the walk: a saved report may have been edited into a cycle.
  while (device != nullptr && bridges.size() < pci.size()) {
    device = findPci(device->parent);
    if (device != nullptr) bridges.push_back(device);
  }
  return bridges;
}

const GpuFacts* HostFacts::findGpu(std::string_view address) const {
  const auto found = std::ranges::find(gpus, address, &GpuFacts::pci);
  return found == gpus.end() || address.empty() ? nullptr : &*found;
}

std::vector<int> versionNumbers(std::string_view version) {
  std::vector<int> numbers;
  for (const std::string& part : split(version, '.')) {
    const auto number = parseNumber<int>(part);
    if (!number) break;
    numbers.push_back(*number);
  }
  return numbers;
}

int cudaMajorOfDriver(std::string_view driver) {
  const std::vector<int> numbers = versionNumbers(driver);
  if (numbers.empty()) return 0;
  return numbers[0] >= 580 ? 13 : numbers[0] >= 525 ? 12 : numbers[0] >= 450 ? 11 : 10;
}

NCCLPROBE_JSON_ENUM(ComputeMode)
NCCLPROBE_JSON_ENUM(Virtualization)
NCCLPROBE_JSON_ENUM(FabricState)
NCCLPROBE_JSON_ENUM(PciKind)
NCCLPROBE_JSON_ENUM(LibraryOrigin)
NCCLPROBE_JSON_FIELDS(GpuProcess, pid, name, memory_bytes)
NCCLPROBE_JSON_FIELDS(NvLinks, active, inactive, to_switches, peers)
NCCLPROBE_JSON_FIELDS(GpuFacts, index, name, uuid, pci, processes, processes_unknown, lost, mig, mig_devices,
                      compute_mode, virtualization, memory_bytes, free_bytes, ecc_errors, remap_pending, remap_failed,
                      nvlinks, fabric, multi_node_nvlink)
NCCLPROBE_JSON_FIELDS(Xid, code, pci, age_seconds, text)
NCCLPROBE_JSON_FIELDS(PciDevice, address, kind, parent, id, numa, width, max_width, iommu, acs)
NCCLPROBE_JSON_FIELDS(NumaNode, id, cpus, memory_bytes)
NCCLPROBE_JSON_FIELDS(Platform, board, bios, kernel, iommu_options, cpu_vendor, cpu, container, virtual_machine, numa,
                      numa_calls_denied)
NCCLPROBE_JSON_FIELDS(Gid, index, roce_v2, address)
NCCLPROBE_JSON_FIELDS(IbPort, device, port, pci, roce, state, gbits, netdev, mtu, gids, link_downed, symbol_errors)
NCCLPROBE_JSON_FIELDS(Rdma, ports, verbs_library, verbs_devices, peermem)
NCCLPROBE_JSON_FIELDS(Library, name, path, soname, version, origin)
NCCLPROBE_JSON_FIELDS(HostFacts, name, nvidia_pci, kernel_module, open_kernel_module, nvml_error, nvml_hung, gpus, xids,
                      nvswitches, fabric_manager, imex_channel, shm_bytes, shm_free_bytes, pci, platform, rdma, python,
                      libraries)
NCCLPROBE_JSON_FIELDS(ProcessFacts, cpus, gpus_asked, open_files, locked_bytes, file_settings, net_plugin)

}  // namespace ncclprobe
