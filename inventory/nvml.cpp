#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/shared_library.hpp"
#include "inventory/parts.hpp"

namespace ncclprobe::inventory {
namespace {

// NVML's binary interface, declared here because its header is not part of every toolkit.
constexpr int kSuccess = 0;
constexpr int kInsufficientSize = 7;
constexpr int kNotSupported = 3;
constexpr int kFunctionNotFound = 13;
constexpr int kGpuIsLost = 15;
constexpr int kResetRequired = 16;
constexpr int kUnknownError = 999;
constexpr unsigned kMostNvLinks = 36;
constexpr uint64_t kValueNotAvailable = ~uint64_t{0};

struct PciRecord {
  std::array<char, 16> legacy_bus_id;
  unsigned domain;
  unsigned bus;
  unsigned device;
  unsigned device_id;
  unsigned subsystem_id;
  std::array<char, 32> bus_id;

  [[nodiscard]] std::string address() const { return fmt::format("{:04x}:{:02x}:{:02x}.0", domain, bus, device); }
};

struct MemoryRecord {
  uint64_t total;
  uint64_t free;
  uint64_t used;
};

struct FabricRecord {
  std::array<unsigned char, 16> cluster;
  int status;
  unsigned clique;
  unsigned char state;
};

struct FieldRecord {
  unsigned field;
  unsigned scope;
  int64_t timestamp;
  int64_t latency;
  int type;
  int result;
  uint64_t value;
};

struct ProcessRecordV1 {
  unsigned pid;
  uint64_t memory_bytes;
};

/// The _v2 and the _v3 function both use this record.
struct ProcessRecordV2 {
  unsigned pid;
  uint64_t memory_bytes;
  unsigned gpu_instance;
  unsigned compute_instance;
};

/// A session with the driver's management library.
class Nvml {
 public:
  explicit Nvml(const std::string& library) : library_(library) {
    if (const int result = call("nvmlInit_v2")) throw Error(ErrorKind::Library, explain(result, "nvmlInit_v2"), result);
  }

  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;

  ~Nvml() { call("nvmlShutdown"); }

  [[nodiscard]] int gpuCount() const {
    unsigned count = 0;
    if (const int result = call("nvmlDeviceGetCount_v2", &count)) {
      throw Error(ErrorKind::Library, explain(result, "nvmlDeviceGetCount_v2"), result);
    }
    return static_cast<int>(count);
  }

  /// Reads all that the driver tells about a GPU, except process names. A failed query does not stop the others.
  [[nodiscard]] GpuFacts gpu(int index) const {
    GpuFacts gpu{.index = index, .processes_unknown = true};
    void* device = nullptr;
    if (const int result = call("nvmlDeviceGetHandleByIndex_v2", static_cast<unsigned>(index), &device)) {
      // Other errors say that this process may not use the GPU, not that it is broken.
      if (result == kGpuIsLost || result == kResetRequired || result == kUnknownError) {
        gpu.lost = explain(result, "nvmlDeviceGetHandleByIndex_v2");
      }
      return gpu;
    }
    gpu.name = text("nvmlDeviceGetName", device);
    gpu.uuid = text("nvmlDeviceGetUUID", device);
    gpu.serial = text("nvmlDeviceGetSerial", device);
    gpu.part_number = text("nvmlDeviceGetBoardPartNumber", device);
    gpu.vbios = text("nvmlDeviceGetVbiosVersion", device);
    gpu.inforom = text("nvmlDeviceGetInforomImageVersion", device);
    if (const auto pci = ask<PciRecord>("nvmlDeviceGetPciInfo_v3", device)) gpu.pci = pci->address();
    addProcesses(gpu, device);
    addModes(gpu, device);
    addMemory(gpu, device);
    addNvLinks(gpu, device);
    addFabric(gpu, device);
    return gpu;
  }

  [[nodiscard]] GpuActivity activity(int index) const {
    struct Rates {
      unsigned kernels;
      unsigned memory;
    };
    GpuFacts gpu;
    void* device = nullptr;
    if (call("nvmlDeviceGetHandleByIndex_v2", static_cast<unsigned>(index), &device) != kSuccess) return {};
    addProcesses(gpu, device);
    const auto pci = ask<PciRecord>("nvmlDeviceGetPciInfo_v3", device);
    const auto rates = ask<Rates>("nvmlDeviceGetUtilizationRates", device);
    return {pci ? pci->address() : "", static_cast<int>(gpu.processes.size()),
            rates ? static_cast<int>(rates->memory) : 0};
  }

 private:
  /// Calls a function and returns NVML's result code.
  template <typename... Arguments>
  int call(const char* function, Arguments... arguments) const {
    auto* address = library_.find<int(Arguments...)>(function);
    return address != nullptr ? address(arguments...) : kFunctionNotFound;
  }

  /// Calls a function whose last argument receives the answer, and returns that answer.
  template <typename Value, typename... Arguments>
  [[nodiscard]] std::optional<Value> ask(const char* function, Arguments... arguments) const {
    Value value{};
    return call(function, arguments..., &value) == kSuccess ? std::optional(value) : std::nullopt;
  }

  template <typename Record>
  [[nodiscard]] std::optional<std::vector<GpuProcess>> listProcesses(const char* function, void* device) const {
    constexpr int kAttempts = 4;
    std::vector<Record> records;
    unsigned count = 0;
    int result = kInsufficientSize;
    for (int attempt = 0; attempt < kAttempts && result == kInsufficientSize; ++attempt) {
      count += 16;                            // Room for those that start meanwhile.
      records.assign(size_t{2} * count, {});  // The size is doubled in case a driver's records are longer.
      result = call(function, device, &count, records.data());
    }
    if (result != kSuccess) return std::nullopt;
    records.resize(count);

    std::vector<GpuProcess> processes;
    processes.reserve(count);
    for (const Record& record : records) {
      processes.push_back({.pid = static_cast<int>(record.pid),
                           .memory_bytes = record.memory_bytes == kValueNotAvailable ? 0 : record.memory_bytes});
    }
    return processes;
  }

  [[nodiscard]] std::string explain(int result, const char* function) const {
    auto* describe = library_.find<const char*(int)>("nvmlErrorString");
    const char* words = describe != nullptr ? describe(result) : nullptr;
    return fmt::format("{}: {}", function, words != nullptr ? words : std::to_string(result));
  }

  [[nodiscard]] std::string text(const char* function, void* device) const {
    constexpr unsigned kLongest = 96;
    std::array<char, kLongest + 1> buffer{};
    return call(function, device, buffer.data(), kLongest) == kSuccess ? buffer.data() : "";
  }

  void addProcesses(GpuFacts& gpu, void* device) const {
    const auto list = [&](const std::string& function) {
      auto found = listProcesses<ProcessRecordV2>((function + "_v3").c_str(), device);
      if (!found) found = listProcesses<ProcessRecordV2>((function + "_v2").c_str(), device);
      return found ? found : listProcesses<ProcessRecordV1>(function.c_str(), device);
    };
    auto processes = list("nvmlDeviceGetComputeRunningProcesses");
    gpu.processes_unknown = !processes;
    if (processes) gpu.processes = std::move(*processes);
    if (const auto clients = list("nvmlDeviceGetMPSComputeRunningProcesses"))
      gpu.mps_clients = static_cast<int>(clients->size());
  }

  void addModes(GpuFacts& gpu, void* device) const {
    constexpr std::array kModes{ComputeMode::Shared, ComputeMode::Exclusive, ComputeMode::Prohibited,
                                ComputeMode::Exclusive};
    if (const auto mode = ask<unsigned>("nvmlDeviceGetComputeMode", device); mode && *mode < kModes.size()) {
      gpu.compute_mode = kModes.at(*mode);
    }
    constexpr std::array kKinds{Virtualization::None, Virtualization::Passthrough, Virtualization::Vgpu};
    if (const auto kind = ask<unsigned>("nvmlDeviceGetVirtualizationMode", device); kind && *kind < kKinds.size()) {
      gpu.virtualization = kKinds.at(*kind);
    }
    unsigned current = 0;
    unsigned pending = 0;
    const int result = call("nvmlDeviceGetMigMode", device, &current, &pending);
    if (result == kSuccess || result == kNotSupported) gpu.mig = result == kSuccess && current == 1;
    const unsigned slots = gpu.mig == true ? ask<unsigned>("nvmlDeviceGetMaxMigDeviceCount", device).value_or(0) : 0;
    for (unsigned slot = 0; slot < slots; ++slot) {
      if (const auto part = ask<void*>("nvmlDeviceGetMigDeviceHandleByIndex", device, slot)) {
        gpu.mig_devices.push_back(text("nvmlDeviceGetUUID", *part));
      }
    }
  }

  void addMemory(GpuFacts& gpu, void* device) const {
    if (const auto memory = ask<MemoryRecord>("nvmlDeviceGetMemoryInfo", device)) {
      gpu.memory_bytes = memory->total;
      gpu.free_bytes = memory->free;
    }
    constexpr int kUncorrected = 1;
    constexpr int kSinceDriverLoad = 0;
    gpu.ecc_errors = ask<uint64_t>("nvmlDeviceGetTotalEccErrors", device, kUncorrected, kSinceDriverLoad);
    unsigned corrected = 0;
    unsigned uncorrected = 0;
    unsigned pending = 0;
    unsigned failed = 0;
    if (call("nvmlDeviceGetRemappedRows", device, &corrected, &uncorrected, &pending, &failed) == kSuccess) {
      gpu.remap_pending = pending != 0;
      gpu.remap_failed = failed != 0;
    }
  }

  /// Gives a link's rate in GB/s one way, or 0. Older drivers know only the rate that all active links have in common.
  [[nodiscard]] double nvLinkGbps(void* device, unsigned link) const {
    constexpr unsigned kSpeedOfLink = 164;
    constexpr unsigned kCommonSpeed = 90;
    constexpr int kUnsignedInt = 1;
    for (FieldRecord record : {FieldRecord{.field = kSpeedOfLink, .scope = link}, FieldRecord{.field = kCommonSpeed}}) {
      if (call("nvmlDeviceGetFieldValues", device, 1, &record) != kSuccess || record.result != kSuccess) continue;
      const auto megabytes = static_cast<uint32_t>(record.value);
      if (record.type == kUnsignedInt && megabytes > 0) return megabytes / 1e3;
    }
    return 0;
  }

  void addNvLinks(GpuFacts& gpu, void* device) const {
    constexpr unsigned kSwitch = 2;
    constexpr unsigned kHiddenBus = 0xff;  // NVML gives this bus for a peer that the host cannot see.
    NvLinks& links = gpu.nvlinks;
    for (unsigned link = 0; link < kMostNvLinks; ++link) {
      const auto up = ask<unsigned>("nvmlDeviceGetNvLinkState", device, link);
      if (up) ++(*up != 0 ? links.active : links.inactive);
      if (up.value_or(0) == 0) continue;
      links.gbps += nvLinkGbps(device, link);
      if (ask<unsigned>("nvmlDeviceGetNvLinkRemoteDeviceType", device, link) == kSwitch) {
        ++links.to_switches;
      } else if (const auto far = ask<PciRecord>("nvmlDeviceGetNvLinkRemotePciInfo_v2", device, link)) {
        if (far->bus < kHiddenBus && std::ranges::count(links.peers, far->address()) == 0) {
          links.peers.push_back(far->address());
        }
      }
    }
  }

  void addFabric(GpuFacts& gpu, void* device) const {
    constexpr std::array kStates{FabricState::Unsupported, FabricState::NotStarted, FabricState::InProgress,
                                 FabricState::Ready};
    const auto fabric = ask<FabricRecord>("nvmlDeviceGetGpuFabricInfo", device);
    if (!fabric || fabric->state >= kStates.size()) return;
    gpu.fabric = kStates.at(fabric->state);
    if (gpu.fabric != FabricState::Ready) return;
    if (fabric->status != kSuccess) gpu.fabric = FabricState::Failed;
    gpu.multi_node_nvlink = std::ranges::any_of(fabric->cluster, [](unsigned char byte) { return byte != 0; });
    if (gpu.multi_node_nvlink)
      gpu.nvlink_domain = fmt::format("{:02x}.{}", fmt::join(fabric->cluster, ""), fabric->clique);
  }

  SharedLibrary library_;
};

}  // namespace

std::vector<GpuFacts> readGpus(const std::string& library) {
  const Nvml nvml(library);
  std::vector<GpuFacts> gpus(nvml.gpuCount());
  for (int index = 0; index < std::ssize(gpus); ++index) gpus[index] = nvml.gpu(index);
  return gpus;
}

std::vector<GpuActivity> readGpuActivity(const std::string& library) {
  const Nvml nvml(library);
  std::vector<GpuActivity> gpus(nvml.gpuCount());
  for (int index = 0; index < std::ssize(gpus); ++index) gpus[index] = nvml.activity(index);
  return gpus;
}

}  // namespace ncclprobe::inventory
