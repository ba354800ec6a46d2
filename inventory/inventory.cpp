#include "inventory/inventory.hpp"

#include <fmt/core.h>
#include <sys/utsname.h>

#include "inventory/nvml.hpp"
#include "inventory/system_files.hpp"
#include "model/error.hpp"
#include "model/text.hpp"

namespace ncclprobe::inventory {
namespace {

std::string hostName(const SystemFiles& files) {
  if (auto name = files.read("/proc/sys/kernel/hostname")) return *name;
  utsname system{};
  return ::uname(&system) == 0 ? system.nodename : "";
}

std::vector<std::string> nvidiaGpusOnBus(const SystemFiles& files) {
  constexpr std::string_view kNvidia = "0x10de";
  constexpr std::string_view kDisplayClass = "0x03";  // Leaves out NVSwitches and the cards' audio functions.
  std::vector<std::string> addresses;
  for (const auto& address : files.list("/sys/bus/pci/devices")) {
    const std::string device = "/sys/bus/pci/devices/" + address;
    if (files.read(device + "/vendor") != kNvidia) continue;
    if (files.read(device + "/class").value_or("").starts_with(kDisplayClass)) addresses.push_back(address);
  }
  return addresses;
}

std::string kernelModuleVersion(const SystemFiles& files) {
  if (auto version = files.read("/sys/module/nvidia/version")) return *version;
  // The open and the proprietary module word this line differently; in both the version is its first dotted number.
  const std::string banner = files.read("/proc/driver/nvidia/version").value_or("");
  for (const auto& word : words(banner.substr(0, banner.find('\n')))) {
    if (contains(word, ".") && word.find_first_not_of("0123456789.") == std::string::npos) return word;
  }
  return {};
}

/// NVML may give a pid of the host's namespace, which in a container is some other process: name only a driver's user.
std::string gpuProcessName(const SystemFiles& files, int pid) {
  const auto maps = files.read(fmt::format("/proc/{}/maps", pid));
  if (maps && !contains(*maps, "/dev/nvidia") && !contains(*maps, "libcuda")) return {};
  return files.read(fmt::format("/proc/{}/comm", pid)).value_or("");
}

/// One failed query must not hide what the others can tell.
GpuFacts readGpu(const Nvml& nvml, int index, std::string& firstError) {
  GpuFacts gpu{.index = index};
  const auto attempt = [&](auto& field, auto query) {
    try {
      field = (nvml.*query)(index);
    } catch (const Error& error) {
      if (firstError.empty()) firstError = fmt::format("GPU {}: {}", index, error.what());
    }
  };
  attempt(gpu.name, &Nvml::name);
  attempt(gpu.uuid, &Nvml::uuid);
  attempt(gpu.pci, &Nvml::pciAddress);
  attempt(gpu.processes, &Nvml::computeProcesses);
  return gpu;
}

void addGpus(HostFacts& host, const SystemFiles& files, const std::string& nvmlLibrary) {
  try {
    const Nvml nvml(nvmlLibrary);
    const int count = nvml.gpuCount();
    for (int index = 0; index < count; ++index) host.gpus.push_back(readGpu(nvml, index, host.nvml_error));
  } catch (const Error& error) {
    host.nvml_error = error.what();
  }
  for (auto& gpu : host.gpus) {
    for (auto& process : gpu.processes) process.name = gpuProcessName(files, process.pid);
  }
}

}  // namespace

HostFacts inspectHost() { return inspectHost(SystemFiles(), kNvmlLibrary); }

HostFacts inspectHost(const SystemFiles& files, const std::string& nvmlLibrary) {
  HostFacts host{
      .name = hostName(files), .nvidia_pci = nvidiaGpusOnBus(files), .kernel_module = kernelModuleVersion(files)};
  if (const auto shm = files.capacity("/dev/shm")) {
    host.shm_bytes = shm->bytes;
    host.shm_free_bytes = shm->free_bytes;
  }
  addGpus(host, files, nvmlLibrary);
  return host;
}

}  // namespace ncclprobe::inventory
