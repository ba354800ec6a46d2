// A stand-in NVML. Each line of the file "nvml" beside it is a GPU: its name, then ";KEY=VALUE" items.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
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
  return answer(up, link >= 12 ? -1 : gpu->number("bridged-to") != 0 ? 1 : 0);
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(Device* gpu, unsigned /*link*/, unsigned* pci) {
  return describeBus(pci, gpu->number("bridged-to"));
}

#if PROCESS_LIST_VERSION > 1
int nvmlDeviceGetComputeRunningProcesses_v3(Device* gpu, unsigned* count, Process* processes) {
#else
int nvmlDeviceGetComputeRunningProcesses(Device* gpu, unsigned* count, Process* processes) {
#endif
  const unsigned room = *count;
  if (const int result = answer(count, gpu->number("processes"))) return result;
  if (room < *count) return kInsufficientSize;
  for (unsigned i = 0; i < *count; ++i) processes[i] = {.pid = 100 + i, .memory_bytes = i == 1 ? UINT64_MAX : 4096};
  return 0;
}
}
#pragma GCC visibility pop
