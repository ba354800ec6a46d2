#include "simulator/simulator.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "inventory/inventory.hpp"
#include "simulator/cards.hpp"

namespace ncclprobe::simulator {
namespace {

// Under `machine=DIR`, the files and the NVML of the host are in a folder. These functions act as its CUDA would.

struct Visible {
  const GpuFacts* gpu;
  std::string uuid;

  [[nodiscard]] bool isMig() const { return uuid != gpu->uuid; }
};

[[noreturn]] void fail(int code, const std::string& words) {
  throw Error(ErrorKind::Cuda, "cudaGetDeviceCount: " + words, code);
}

void startDriver(const HostFacts& host, Identity& identity) {
  const auto libcuda = std::ranges::find(host.libraries, "libcuda", &Library::name);
  if (libcuda != host.libraries.end()) {
    identity.libcuda_path = libcuda->path;
    identity.cuda_driver = cudaMajorOfDriver(libcuda->version) * 1000;
  }
  if (identity.cuda_driver / 1000 < kCudaVersion / 1000) {
    fail(35, "CUDA driver version is insufficient for CUDA runtime version");
  }
  if (versionNumbers(libcuda->version) < versionNumbers(host.kernel_module) ||
      (libcuda->version != host.kernel_module && !contains(libcuda->path, "/compat/"))) {
    fail(803, "system has unsupported display driver / cuda driver combination");
  }
  const auto unregistered = [](const GpuFacts& gpu) {
    return gpu.fabric == FabricState::NotStarted || gpu.fabric == FabricState::InProgress;
  };
  if (host.fabric_manager == false || std::ranges::any_of(host.gpus, unregistered))
    fail(802, "system not yet initialized");
}

/// Gives the devices that one entry of CUDA_VISIBLE_DEVICES names, or nothing if it is invalid.
std::optional<std::vector<Visible>> devicesNamed(const HostFacts& host, const std::string& entry) {
  for (const GpuFacts& gpu : host.gpus) {
    if (std::ranges::count(gpu.mig_devices, entry) > 0) return std::vector<Visible>{{&gpu, entry}};
    if (entry != std::to_string(gpu.index) && entry != gpu.uuid) continue;
    std::vector<Visible> devices;
    if (gpu.mig != true && gpu.lost.empty()) devices.push_back({&gpu, gpu.uuid});
    for (const std::string& uuid : gpu.mig_devices) devices.push_back({&gpu, uuid});
    return devices;
  }
  return std::nullopt;
}

std::vector<Visible> visibleDevices(const HostFacts& host, const std::optional<std::string>& chosen) {
  std::vector<std::string> entries = split(chosen.value_or(""), ',');
  for (size_t i = 0; !chosen && i < host.gpus.size(); ++i) entries.push_back(std::to_string(i));
  std::vector<Visible> visible;
  for (const std::string& entry : entries) {
    const auto devices = devicesNamed(host, entry);
    if (!devices) break;
    visible.insert(visible.end(), devices->begin(), devices->end());
  }
  const auto mig = std::ranges::find_if(visible, &Visible::isMig);
  if (mig != visible.end() && versionNumbers(host.kernel_module) < std::vector{570}) return {*mig};
  return visible;
}

}  // namespace

std::optional<inventory::Machine> machine() {
  const ClusterView cluster = readClusterView(currentEnvironment());
  if (!cluster.spec.machine) return std::nullopt;
  const inventory::SystemFiles common(*cluster.spec.machine);
  const inventory::SystemFiles files =
      common.exists(cluster.host_name) ? inventory::SystemFiles(common.locate(cluster.host_name)) : common;
  return inventory::Machine{.files = files, .nvml = files.locate("/usr/lib/libnvidia-ml.so.1")};
}

HostFacts identifyOn(inventory::Machine machine, int localRank, Identity& identity) {
  // CUDA sees the GPUs that NVML lists, unless the folder has a second NVML for it. A stuck driver blocks CUDA forever.
  const std::string own = machine.files.locate("/usr/lib/cuda/libnvidia-ml.so.1");
  if (::access(own.c_str(), F_OK) == 0) machine.nvml = own;
  HostFacts host = inventory::inspectHost(machine);
  while (host.nvml_hung) ::pause();
  identity.cuda_runtime = kCudaVersion;
  startDriver(host, identity);
  const auto visible = visibleDevices(host, lookup(machine.environment, "CUDA_VISIBLE_DEVICES"));
  if (visible.empty()) fail(100, "no CUDA-capable device is detected");
  identity.visible_gpus = static_cast<int>(visible.size());
  identity.device = localRank % identity.visible_gpus;
  const Visible& device = visible[identity.device];
  identity.gpu_name = device.gpu->name;
  identity.gpu_uuid = device.uuid;
  identity.pci = device.gpu->pci;
  return host;
}

double speedFactor(const HostFacts& host) {
  constexpr double kModelledAs = 32;  // The modelled rates are those of PCIe 4 with 16 lanes.
  double fastest = kModelledAs;
  for (const GpuFacts& gpu : host.gpus) fastest = std::max({fastest, gpu.nvlinks.gbps, host.ratedPcieGbps(gpu.pci)});
  return fastest / kModelledAs;
}

void checkSpec(const std::string& spec, std::optional<int> ranks) { parseSpec(spec, ranks); }

std::optional<std::string> hostName(const std::string& spec, int rank, int ranks) {
  const ClusterView cluster = makeClusterView(parseSpec(spec), {rank, ranks, rank, ranks});
  return cluster.spec.hosts ? std::optional(cluster.host_name) : std::nullopt;
}

Settings workerSettings(const std::string& spec, const Placement& placement) {
  const auto& [rank, ranks, localRank, localRanks] = placement;
  return {{kSpecVariable, spec}, {kPlacementVariable, fmt::format("{},{},{},{}", rank, ranks, localRank, localRanks)}};
}

bool active() {
  const Environment environment = currentEnvironment();
  return environment.contains(kSpecVariable) && environment.contains(kPlacementVariable);
}

FabricTasks makeCards() { return makeCards(readClusterView(currentEnvironment())); }

HostFacts inspectHost() {
  constexpr uint64_t kShmBytes = uint64_t{64} << 30;
  constexpr uint64_t kGpuBytes = uint64_t{80} << 30;
  const ClusterView cluster = readClusterView(currentEnvironment());
  HostFacts host;
  host.name = cluster.host_name;
  host.kernel_module = "570.0.0";
  host.rdma = rdmaOf(cluster.spec, cluster.location.host);
  host.shm_bytes = host.shm_free_bytes = kShmBytes;
  for (int gpu = 0; gpu < cluster.host_gpus; ++gpu) {
    host.nvidia_pci.push_back(pciAddress(gpu));
    host.gpus.push_back({.index = gpu,
                         .name = kGpuName,
                         .uuid = gpuUuid(host.name, gpu),
                         .pci = pciAddress(gpu),
                         .compute_mode = ComputeMode::Shared,
                         .memory_bytes = kGpuBytes,
                         .free_bytes = kGpuBytes});
  }
  return host;
}

}  // namespace ncclprobe::simulator
