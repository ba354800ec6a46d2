#include "inventory/nvml.hpp"

#include <fmt/core.h>

#include <array>

#include "model/error.hpp"

namespace ncclprobe::inventory {
namespace {

// NVML's binary interface, declared here because its header is not part of every toolkit.
constexpr int kSuccess = 0;
constexpr int kInsufficientSize = 7;
constexpr uint64_t kValueNotAvailable = ~uint64_t{0};

struct PciRecord {
  std::array<char, 16> legacy_bus_id;
  unsigned domain;
  unsigned bus;
  unsigned device;
  unsigned device_id;
  unsigned subsystem_id;
  std::array<char, 32> bus_id;
};

struct ProcessRecordV1 {
  unsigned pid;
  uint64_t memory_bytes;
};

/// For both the _v2 and the _v3 function.
struct ProcessRecordV2 {
  unsigned pid;
  uint64_t memory_bytes;
  unsigned gpu_instance;
  unsigned compute_instance;
};

}  // namespace

template <typename... Arguments>
void Nvml::call(const char* function, Arguments... arguments) const {
  check(library_.require<int(Arguments...)>(function)(arguments...), function);
}

template <typename Record>
std::vector<GpuProcess> Nvml::listProcesses(const char* function, int index) const {
  constexpr int kAttempts = 4;
  auto* list = library_.require<int(void*, unsigned*, Record*)>(function);
  std::vector<Record> records;
  unsigned count = 0;
  int result = kInsufficientSize;
  for (int attempt = 0; attempt < kAttempts && result == kInsufficientSize; ++attempt) {
    count += 16;                            // Room for those that start meanwhile.
    records.assign(size_t{2} * count, {});  // Twice over, so that a driver with longer records cannot overrun it.
    result = list(device(index), &count, records.data());
  }
  check(result, function);
  records.resize(count);

  std::vector<GpuProcess> processes;
  processes.reserve(count);
  for (const Record& record : records) {
    processes.push_back({.pid = static_cast<int>(record.pid),
                         .memory_bytes = record.memory_bytes == kValueNotAvailable ? 0 : record.memory_bytes});
  }
  return processes;
}

Nvml::Nvml(const std::string& library) : library_(library) { call("nvmlInit_v2"); }

Nvml::~Nvml() {
  if (auto* shutdown = library_.find<int()>("nvmlShutdown")) shutdown();
}

int Nvml::gpuCount() const {
  unsigned count = 0;
  call("nvmlDeviceGetCount_v2", &count);
  return static_cast<int>(count);
}

std::string Nvml::name(int index) const { return text("nvmlDeviceGetName", index); }

std::string Nvml::uuid(int index) const { return text("nvmlDeviceGetUUID", index); }

std::string Nvml::pciAddress(int index) const {
  PciRecord pci{};
  call("nvmlDeviceGetPciInfo_v3", device(index), &pci);
  return fmt::format("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device);
}

std::vector<GpuProcess> Nvml::computeProcesses(int index) const {
  for (const char* function : {"nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetComputeRunningProcesses_v2"}) {
    if (library_.find<void()>(function) != nullptr) return listProcesses<ProcessRecordV2>(function, index);
  }
  return listProcesses<ProcessRecordV1>("nvmlDeviceGetComputeRunningProcesses", index);
}

void Nvml::check(int result, const char* function) const {
  if (result == kSuccess) return;
  auto* explain = library_.find<const char*(int)>("nvmlErrorString");
  const char* words = explain != nullptr ? explain(result) : nullptr;
  throw Error(ErrorKind::Library, fmt::format("{}: {}", function, words != nullptr ? words : std::to_string(result)),
              result);
}

void* Nvml::device(int index) const {
  void* handle = nullptr;
  call("nvmlDeviceGetHandleByIndex_v2", static_cast<unsigned>(index), &handle);
  return handle;
}

std::string Nvml::text(const char* function, int index) const {
  constexpr unsigned kLongest = 96;
  std::array<char, kLongest + 1> buffer{};
  call(function, device(index), buffer.data(), kLongest);
  return buffer.data();
}

}  // namespace ncclprobe::inventory
