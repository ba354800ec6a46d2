// Two GPUs: the first runs forty processes, the second has fallen off the bus.
#include <cstdint>
#include <cstdio>
#include <cstring>

namespace {

constexpr int kInsufficientSize = 7;
constexpr int kGpuIsLost = 15;
constexpr unsigned kProcesses = 40;

struct Process {
  unsigned pid;
  uint64_t memory_bytes;
#if PROCESS_LIST_VERSION > 1
  unsigned gpu_instance;
  unsigned compute_instance;
#endif
};

int copyText(char* target, unsigned size, const char* text) { return std::snprintf(target, size, "%s", text) < 0; }

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int nvmlInit_v2() { return 0; }
const char* nvmlErrorString(int code) { return code == kGpuIsLost ? "GPU is lost" : "Unknown Error"; }
int nvmlDeviceGetName(void* /*device*/, char* name, unsigned size) { return copyText(name, size, "NVIDIA A100"); }
int nvmlDeviceGetUUID(void* /*device*/, char* uuid, unsigned size) { return copyText(uuid, size, "GPU-0a1b"); }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = 2;
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** device) {
  *device = device;
  return index == 0 ? 0 : kGpuIsLost;
}

int nvmlDeviceGetPciInfo_v3(void* /*device*/, unsigned* pci) {
  std::memset(pci, 0, 68);
  pci[5] = 0x3b;  // The bus follows 16 bytes of text and the domain.
  return 0;
}

#if PROCESS_LIST_VERSION > 1
int nvmlDeviceGetComputeRunningProcesses_v3(void* /*device*/, unsigned* count, Process* processes) {
#else
int nvmlDeviceGetComputeRunningProcesses(void* /*device*/, unsigned* count, Process* processes) {
#endif
  const bool fits = *count >= kProcesses;
  *count = kProcesses;
  if (!fits) return kInsufficientSize;
  for (unsigned i = 0; i < kProcesses; ++i) processes[i] = {.pid = 100 + i, .memory_bytes = i == 1 ? UINT64_MAX : 4096};
  return 0;
}
}
#pragma GCC visibility pop
