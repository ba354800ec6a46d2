// A stand-in NVML. Each line of the file "nvml" beside it is a GPU: its name, then ";KEY=VALUE" items.
// The first item with a key counts, and a negative value makes the query unsupported.
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

namespace {

constexpr int kNotSupported = 3;
constexpr int kNotFound = 6;
constexpr int kInsufficientSize = 7;
constexpr int kGpuIsLost = 15;
constexpr unsigned kMigSlots = 7;

struct Device {
  std::string line;
  std::string uuid;
  std::vector<Device> parts;

  [[nodiscard]] int number(const std::string& key, int otherwise = 0) const {
    const size_t at = line.find(";" + key + "=");
    return at == std::string::npos ? otherwise : std::stoi(line.substr(at + key.size() + 2), nullptr, 0);
  }
};

std::vector<Device>& devices() {
  static std::vector<Device> all;
  return all;
}

struct Process {
  unsigned pid;
  uint64_t memory_bytes;
#if PROCESS_LIST_VERSION > 1
  unsigned gpu_instance;
  unsigned compute_instance;
#endif
};

int copyText(char* target, unsigned size, const std::string& text) {
  return std::snprintf(target, size, "%s", text.c_str()) < 0;
}

template <typename Value>
int answer(Value* target, int value) {
  if (value < 0) return kNotSupported;
  *target = static_cast<Value>(value);
  return 0;
}

int listProcesses(Device* gpu, const std::string& key, unsigned* count, Process* processes) {
  const unsigned room = *count;
  if (const int result = answer(count, gpu->number(key))) return result;
  if (room < *count) return kInsufficientSize;
  const uint64_t bytes = gpu->number("process-kib", 4) * uint64_t{1024};
  for (unsigned i = 0; i < *count; ++i) processes[i] = {.pid = 100 + i, .memory_bytes = i == 1 ? UINT64_MAX : bytes};
  return 0;
}

struct Field {
  unsigned id;
  unsigned scope;
  int64_t timestamp;
  int64_t latency;
  int type;
  int result;
  unsigned value;
};

struct Fabric {
  std::array<unsigned char, 16> cluster;
  int status;
  unsigned clique;
  unsigned char state;
};

int describeBus(unsigned* pci, int bus) {
  std::memset(pci, 0, 68);
  return answer(pci + 5, bus);  // The bus follows 16 bytes of text and the domain.
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int nvmlInit_v2() {
  Dl_info self{};
  ::dladdr(reinterpret_cast<void*>(&devices), &self);
  std::ifstream file(std::filesystem::path(self.dli_fname).replace_filename("nvml"));
  devices().clear();
  for (std::string line; std::getline(file, line);) {
    while (line == "hang") ::pause();
    Device gpu{line, "GPU-" + std::to_string(devices().size())};
    for (int i = 0; i < gpu.number("mig"); ++i)
      gpu.parts.push_back({line, "MIG-" + gpu.uuid + "-" + std::to_string(i)});
    devices().push_back(gpu);
  }
  return 0;
}

const char* nvmlErrorString(int code) { return code == kGpuIsLost ? "GPU is lost" : "Unknown Error"; }
int nvmlDeviceGetCount_v2(unsigned* count) { return answer(count, static_cast<int>(devices().size())); }
int nvmlDeviceGetName(Device* gpu, char* name, unsigned size) {
  return copyText(name, size, gpu->line.substr(0, gpu->line.find(';')));
}
int nvmlDeviceGetUUID(Device* gpu, char* uuid, unsigned size) { return copyText(uuid, size, gpu->uuid); }
int nvmlDeviceGetSerial(Device* gpu, char* serial, unsigned size) {
  return copyText(serial, size, "16539220" + std::to_string(10000 + gpu->number("bus")));
}
int nvmlDeviceGetVbiosVersion(Device* /*gpu*/, char* version, unsigned size) {
  return copyText(version, size, "96.10.74.11.21");
}
int nvmlDeviceGetPciInfo_v3(Device* gpu, unsigned* pci) { return describeBus(pci, gpu->number("bus")); }
int nvmlDeviceGetVirtualizationMode(Device* gpu, unsigned* mode) { return answer(mode, gpu->number("virtual")); }
int nvmlDeviceGetMaxMigDeviceCount(Device* /*gpu*/, unsigned* count) { return answer(count, kMigSlots); }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device** gpu) {
  *gpu = &devices().at(index);
  return (*gpu)->number("lost") != 0 ? kGpuIsLost : 0;
}

int nvmlDeviceGetMigMode(Device* gpu, unsigned* current, unsigned* pending) {
  *current = *pending = gpu->number("mig", -1) >= 0 ? 1 : 0;
  return 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device* gpu, unsigned index, Device** part) {
  if (index >= gpu->parts.size()) return kNotFound;
  *part = &gpu->parts[index];
  return 0;
}

int nvmlDeviceGetNvLinkState(Device* gpu, unsigned link, unsigned* up) {
  if (std::cmp_greater_equal(link, gpu->number("links", 12))) return kNotSupported;
  const bool wired = gpu->number("bridged-to") != 0 || gpu->number("switched") != 0;
  return answer(up, wired && std::cmp_greater_equal(link, gpu->number("links-down")) ? 1 : 0);
}

int nvmlDeviceGetNvLinkRemoteDeviceType(Device* gpu, unsigned /*link*/, unsigned* type) {
  return answer(type, gpu->number("switched") != 0 ? 2 : 0);
}

int nvmlDeviceGetFieldValues(Device* gpu, int /*count*/, Field* field) {
  constexpr unsigned kSpeed = PROCESS_LIST_VERSION > 1 ? 164 : 90;
  field->type = 1;
  field->result = answer(&field->value, field->id == kSpeed ? gpu->number("link-mbps", -1) : -1);
  return 0;
}

int nvmlDeviceGetGpuFabricInfo(Device* gpu, Fabric* fabric) {
  *fabric = {.status = gpu->number("fabric-error"), .clique = static_cast<unsigned>(gpu->number("clique"))};
  fabric->cluster.back() = static_cast<unsigned char>(gpu->number("cluster"));
  return answer(&fabric->state, gpu->number("fabric", -1));
}

int nvmlDeviceGetComputeMode(Device* gpu, unsigned* mode) { return answer(mode, gpu->number("compute-mode", -1)); }

int nvmlDeviceGetTotalEccErrors(Device* gpu, int /*kind*/, int /*counter*/, uint64_t* count) {
  return answer(count, gpu->number("ecc-errors", -1));
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(Device* gpu, unsigned /*link*/, unsigned* pci) {
  return describeBus(pci, gpu->number("bridged-to"));
}

#if PROCESS_LIST_VERSION > 1
int nvmlDeviceGetComputeRunningProcesses_v3(Device* gpu, unsigned* count, Process* processes) {
#else
int nvmlDeviceGetComputeRunningProcesses(Device* gpu, unsigned* count, Process* processes) {
#endif
  return listProcesses(gpu, "processes", count, processes);
}

#if PROCESS_LIST_VERSION > 1
int nvmlDeviceGetMPSComputeRunningProcesses_v3(Device* gpu, unsigned* count, Process* processes) {
  return listProcesses(gpu, "mps-clients", count, processes);
}
#endif
}
#pragma GCC visibility pop
