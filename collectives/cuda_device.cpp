#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/shared_library.hpp"
#include "base/text.hpp"
#include "collectives/device.hpp"
#include "collectives/host_pattern.hpp"
#include "collectives/kernels.hpp"

namespace ncclprobe::collectives {
namespace {

/// CUDA packs smaller allocations into blocks of this size, and an IPC handle exposes the whole block.
constexpr size_t kIpcBlockBytes = 2 << 20;

std::string describeStatus(cudaError_t status, std::string_view action) {
  return fmt::format("{}: {} ({})", action, cudaGetErrorString(status), cudaGetErrorName(status));
}

/// Clears the runtime's last error, which the next kernel launch would otherwise report as its own.
cudaError_t handled(cudaError_t status) {
  if (status != cudaSuccess) cudaGetLastError();
  return status;
}

void check(cudaError_t status, std::string_view action) {
  if (handled(status) != cudaSuccess) throw Error(ErrorKind::Cuda, describeStatus(status, action), status);
}

template <auto Release>
struct Releaser {
  void operator()(auto* handle) const { handled(Release(handle)); }
};
using Stream = std::unique_ptr<CUstream_st, Releaser<cudaStreamDestroy>>;
using Event = std::unique_ptr<CUevent_st, Releaser<cudaEventDestroy>>;

Event makeEvent() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "cudaEventCreate");
  return Event(event);
}

std::string formatUuid(const cudaUUID_t& uuid) {
  std::string text = "GPU";
  for (int i = 0; i < 16; ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += fmt::format("{:02x}", static_cast<unsigned char>(uuid.bytes[i]));
  }
  return text;
}

/// Gives nothing if there is no driver, which the runtime then reports.
std::string libcudaPath() {
  try {
    return SharedLibrary("libcuda.so.1").path();
  } catch (const Error&) {
    return {};
  }
}

Mismatch mismatchOf(const Tally& tally) {
  const auto piece = [&](int index) -> uint64_t { return static_cast<uint16_t>(tally.first[index]); };
  const auto value = [&](int start) {
    uint64_t bits = 0;
    for (int i = 0; i < Tally::kPiecesPerValue; ++i) bits |= piece(start + i) << (i * Tally::kPieceBits);
    return bits;
  };
  Mismatch mismatch =
      mismatchAt(tally.first[Tally::kType] >> Tally::kPieceBits, static_cast<DataType>(piece(Tally::kType)),
                 value(Tally::kExpected), value(Tally::kFound));
  mismatch.wrong = tally.wrong;
  return mismatch;
}

class CudaDevice final : public Device {
 public:
  void identify(int localRank, Identity& identity) override {
    identity.cuda_runtime = CUDART_VERSION;
    identity.libcuda_path = libcudaPath();
    handled(cudaDriverGetVersion(&identity.cuda_driver));
    int count = 0;
    check(cudaGetDeviceCount(&count), "cudaGetDeviceCount");
    if (count == 0) check(cudaErrorNoDevice, "cudaGetDeviceCount");
    identity.visible_gpus = count;
    identity.device = ordinal_ = localRank % count;

    std::array<char, 32> busId{};
    check(cudaDeviceGetPCIBusId(busId.data(), busId.size(), ordinal_), "cudaDeviceGetPCIBusId");
    identity.pci = lowerCase(busId.data());
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, ordinal_), "cudaGetDeviceProperties");
    identity.gpu_name = properties.name;
    identity.gpu_uuid = formatUuid(properties.uuid);
    identity.compute_capability = properties.major * 10 + properties.minor;
  }

  void open() override {
    check(cudaSetDevice(ordinal_), "cudaSetDevice");
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
    stream_.reset(stream);
    check(loadKernels(), "loading the probe's kernels");
    start_ = makeEvent();
    stop_ = makeEvent();
    tally_ = allocate(sizeof(Tally));
    hostTallies_ = allocatePinned(sizeof(HostTallies));
    host().clean.wrong = 0;
    std::ranges::fill(host().clean.first, ~0ULL);
    host().fetched = host().clean;
    resetTally();
  }

  [[nodiscard]] void* stream() const override { return stream_.get(); }

  bool idle() override {
    if (std::exchange(tallyStale_, false)) fetchTally();
    const cudaError_t status = handled(cudaStreamQuery(stream_.get()));
    if (status == cudaErrorNotReady) return false;
    check(status, "cudaStreamQuery");
    return true;
  }

  Memory allocate(size_t bytes) override {
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes), "cudaMalloc of " + formatSize(bytes));
    return {static_cast<std::byte*>(memory), Releaser<cudaFree>{}};
  }

  Memory allocatePinned(size_t bytes) override {
    void* memory = nullptr;
    check(cudaMallocHost(&memory, bytes), "cudaMallocHost of " + formatSize(bytes));
    return {static_cast<std::byte*>(memory), Releaser<cudaFreeHost>{}};
  }

  Memory allocateShared(size_t bytes, std::string& handle) override {
    Memory memory = allocate((bytes + kIpcBlockBytes - 1) / kIpcBlockBytes * kIpcBlockBytes);
    cudaIpcMemHandle_t ipc{};
    // A refusal is a limit of the platform. An error of the GPU itself comes again from the next call.
    handle.clear();
    if (handled(cudaIpcGetMemHandle(&ipc, memory.get())) == cudaSuccess)
      handle.assign(ipc.reserved, sizeof ipc.reserved);
    return memory;
  }

  PeerMapping mapPeer(const std::string& handle, const std::string& pci) override {
    if (handle.empty()) return {.access = PeerAccess::Unknown, .note = "CUDA gave the peer no IPC handle"};
    cudaIpcMemHandle_t ipc{};
    if (handle.size() != sizeof ipc.reserved)
      throw Error(ErrorKind::Input, "the peer's handle is not a CUDA IPC handle");
    handle.copy(ipc.reserved, sizeof ipc.reserved);

    int peer = -1;
    const bool visibleOther = handled(cudaDeviceGetByPCIBusId(&peer, pci.c_str())) == cudaSuccess && peer != ordinal_;
    if (visibleOther) {
      int accessible = 0;
      check(cudaDeviceCanAccessPeer(&accessible, ordinal_, peer), "cudaDeviceCanAccessPeer");
      if (accessible == 0) return {.access = PeerAccess::Unsupported};
    }
    void* memory = nullptr;
    const cudaError_t status = handled(cudaIpcOpenMemHandle(&memory, ipc, cudaIpcMemLazyEnablePeerAccess));
    if (status == cudaErrorPeerAccessUnsupported) return {.access = PeerAccess::Unsupported};
    // A failure is a fault only if CUDA said that access is possible. A hidden GPU or another MIG slice may refuse it.
    if (status != cudaSuccess && (!visibleOther || status == cudaErrorTooManyPeers)) {
      return {.access = PeerAccess::Unknown, .note = describeStatus(status, "cudaIpcOpenMemHandle")};
    }
    check(status, "cudaIpcOpenMemHandle");
    return {.memory = Memory(static_cast<std::byte*>(memory), Releaser<cudaIpcCloseMemHandle>{})};
  }

  bool supportsGpuDirect() override {
    int supported = 0;
    handled(cudaDeviceGetAttribute(&supported, cudaDevAttrGPUDirectRDMASupported, ordinal_));
    return supported != 0;
  }

  /// The runtime has no such call, so this asks the driver. It refuses under the closed kernel module.
  Descriptor exportDmaBuf(std::byte* memory, size_t bytes) override {
    constexpr int kDmaBufDescriptor = 1;  // CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD
    using GetHandle = int(void* handle, uintptr_t address, size_t bytes, int type, unsigned long long flags);
    auto* getHandle = SharedLibrary("libcuda.so.1").find<GetHandle>("cuMemGetHandleForAddressRange");
    int descriptor = -1;
    const bool exported = getHandle != nullptr &&
                          getHandle(&descriptor, reinterpret_cast<uintptr_t>(memory), bytes, kDmaBufDescriptor, 0) == 0;
    return Descriptor(exported ? descriptor : -1);
  }

  void fill(std::byte* target, const PatternSpec& pattern) override {
    check(launchWrite(stream_.get(), target, pattern, /*complement=*/false), "launching the fill kernel");
  }

  void poison(std::byte* target, const PatternSpec& pattern) override {
    check(launchWrite(stream_.get(), target, pattern, /*complement=*/true), "launching the poison kernel");
  }

  void verify(const std::byte* base, size_t offset, const PatternSpec& pattern) override {
    check(launchVerify(stream_.get(), base, offset, pattern, reinterpret_cast<Tally*>(tally_.get())),
          "launching the verify kernel");
    tallyStale_ = true;
  }

  std::optional<Mismatch> takeMismatch() override {
    const Tally tally = std::exchange(host().fetched, host().clean);
    if (tallyStale_ || tally.wrong == kNotFetched) {
      throw Error(ErrorKind::Cuda, "the result of verification did not reach the host", cudaErrorUnknown);
    }
    if (tally.wrong == 0) return std::nullopt;
    resetTally();
    return mismatchOf(tally);
  }

  void copy(CopyMethod method, std::byte* target, const std::byte* source, size_t bytes) override {
    if (method == CopyMethod::Engine) {
      check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream_.get()), "cudaMemcpyAsync");
    } else {
      check(launchCopy(stream_.get(), target, source, bytes), "launching the copy kernel");
    }
  }

  void startTimer() override { check(cudaEventRecord(start_.get(), stream_.get()), "cudaEventRecord"); }
  void stopTimer() override { check(cudaEventRecord(stop_.get(), stream_.get()), "cudaEventRecord"); }

  double timedSeconds() override {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()), "cudaEventElapsedTime");
    return milliseconds / 1e3;
  }

 private:
  static constexpr unsigned long long kNotFetched = ~0ULL;

  struct HostTallies {
    Tally clean;
    Tally fetched;
  };

  HostTallies& host() { return *reinterpret_cast<HostTallies*>(hostTallies_.get()); }

  void resetTally() {
    copy(CopyMethod::Engine, tally_.get(), reinterpret_cast<const std::byte*>(&host().clean), sizeof(Tally));
  }

  /// The copy is queued behind the verifications, so that their result needs no extra wait.
  void fetchTally() {
    host().fetched.wrong = kNotFetched;
    copy(CopyMethod::Engine, reinterpret_cast<std::byte*>(&host().fetched), tally_.get(), sizeof(Tally));
  }

  int ordinal_ = -1;
  Stream stream_;
  Event start_;
  Event stop_;
  Memory tally_;
  Memory hostTallies_;
  bool tallyStale_ = false;
};

}  // namespace

std::unique_ptr<Device> makeCudaDevice() { return std::make_unique<CudaDevice>(); }

}  // namespace ncclprobe::collectives
