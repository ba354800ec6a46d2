// What the recorder adds to one NCCL call: ncclprobe watch -- recorder_call_cost LIBNCCL [gpu]
//
// One rank makes the same allreduce in alternating batches, through the recorder and past it. Without `gpu` the
// library must be the simulator's, and the cost lacks CUDA's share.
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

constexpr int kBatches = 300;
constexpr int kCallsPerBatch = 100;
constexpr int kFloat = 7;

struct UniqueId {
  std::array<char, 128> bytes;
};

void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "recorder_call_cost: failed: %s\n", what);
  std::exit(1);
}

template <typename... Arguments>
void call(void* library, const char* name, Arguments... arguments) {
  void* function = dlsym(library, name);
  require(function != nullptr && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0, name);
}

struct Device {
  void* driver = nullptr;
  void* stream = nullptr;
  float* buffer = nullptr;
};

Device openGpu() {
  Device device{dlopen("libcuda.so.1", RTLD_NOW)};
  require(device.driver != nullptr, "loading the CUDA driver");
  void* context = nullptr;
  call(device.driver, "cuInit", 0U);
  call(device.driver, "cuDevicePrimaryCtxRetain", &context, 0);
  call(device.driver, "cuCtxSetCurrent", context);
  call(device.driver, "cuStreamCreate", &device.stream, 1U);
  call(device.driver, "cuMemAlloc_v2", &device.buffer, 2 * sizeof(float));
  return device;
}

double microsecondsPerCall(void* function, void* communicator, const Device& device) {
  const auto allReduce = reinterpret_cast<int (*)(const void*, void*, size_t, int, int, void*, void*)>(function);
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kCallsPerBatch; ++i) {
    require(allReduce(device.buffer, device.buffer + 1, 1, kFloat, 0, communicator, device.stream) == 0, "allreduce");
  }
  const std::chrono::duration<double, std::micro> spent = std::chrono::steady_clock::now() - start;
  if (device.driver != nullptr) call(device.driver, "cuStreamSynchronize", device.stream);
  return spent.count() / kCallsPerBatch;
}

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values[static_cast<size_t>(share * static_cast<double>(values.size()))];
}

}  // namespace

int main(int argc, char** argv) {
  void* nccl = argc > 1 ? dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL) : nullptr;
  require(nccl != nullptr, "loading the NCCL library that the first argument names");
  void* real = dlsym(nccl, "ncclAllReduce");
  void* recorded = dlsym(RTLD_DEFAULT, "ncclAllReduce");
  require(real != recorded, "finding the recorder; run this under ncclprobe watch");
  std::array<float, 2> hostBuffer{};
  const Device device = argc > 2 ? openGpu() : Device{.buffer = hostBuffer.data()};
  UniqueId id{};
  void* communicator = nullptr;
  call(RTLD_DEFAULT, "ncclGetUniqueId", &id);
  call(RTLD_DEFAULT, "ncclCommInitRank", &communicator, 1, id, 0);

  std::vector<double> plain;
  std::vector<double> added;
  for (int batch = 0; batch < kBatches; ++batch) {
    plain.push_back(microsecondsPerCall(real, communicator, device));
    added.push_back(microsecondsPerCall(recorded, communicator, device) - plain.back());
  }
  call(RTLD_DEFAULT, "ncclCommDestroy", communicator);
  std::printf("a call takes %.2f us; the recorder adds %.2f us (median of %d batches; 90th percentile %.2f us)\n",
              quantile(plain, 0.5), quantile(added, 0.5), kBatches, quantile(added, 0.9));
}
