#include "fabric/gpu_memory.hpp"

#include <fmt/core.h>

#include "base/waiting.hpp"
#include "collectives/host_pattern.hpp"
#include "fabric/round.hpp"

namespace ncclprobe::fabric {
namespace {

constexpr size_t kGpuPageBytes = 2 << 20;  // CUDA gives such an allocation pages of its own.
constexpr size_t kCopiedBytes = 128 << 10;
constexpr Seconds kLatestArrival{0.02};

/// Memory as a card sees it.
struct Registered {
  std::byte* start = nullptr;
  Handle<ibv_mr> region;
};

/// A queue pair that is connected to itself, as the one that NCCL flushes GPU memory with.
class Loopback {
 public:
  Loopback(const Port& port, const QueuePairSetup& setup)
      : completions_(port.makeCompletionQueue(QueuePair::kDepth)), queuePair_(port, completions_.get(), setup) {
    queuePair_.connect({queuePair_.address(), port.mtu()}, true);
  }

  void copy(const Registered& to, const Registered& from, const char* what) {
    ibv_wc done{};
    const bool posted = queuePair_.write(0, from.start, from.region->lkey, kCopiedBytes,
                                         reinterpret_cast<uintptr_t>(to.start), to.region->rkey);
    if (!posted || !waitUntil([&] { return ibv_poll_cq(completions_.get(), 1, &done) > 0; }, kLongestSilence))
      throw Error(ErrorKind::System, fmt::format("a write {} never completes", what));
    if (done.status == IBV_WC_SUCCESS) return;
    throw Error(ErrorKind::System, fmt::format("a write {} ends with status {}, vendor error {}", what,
                                               static_cast<int>(done.status), done.vendor_err));
  }

 private:
  Handle<ibv_cq> completions_;
  QueuePair queuePair_;
};

void expectRight(const std::optional<Mismatch>& mismatch, const char* what) {
  if (!mismatch) return;
  throw Error(ErrorKind::System, fmt::format("a write {} completes, but {}", what,
                                             mismatch->untouched ? "nothing arrives" : "the data is wrong"));
}

void copyToHost(Loopback& loopback, const Registered& to, const Registered& from,
                const collectives::PatternSpec& pattern, const char* what) {
  collectives::poisonOnHost(to.start, pattern);
  loopback.copy(to, from, what);
  // Under relaxed ordering, the completion can overtake the data.
  std::optional<Mismatch> mismatch;
  const auto arrived = [&] {
    mismatch.reset();
    collectives::verifyOnHost(to.start, 0, pattern, mismatch);
    return !mismatch;
  };
  waitUntil(arrived, kLatestArrival);
  expectRight(mismatch, what);
}

/// The supervisor keeps the deadline.
void awaitGpu(collectives::Device& gpu) {
  while (!gpu.idle()) gpu.sleep(Seconds(100e-6));
}

}  // namespace

PortState testGpuMemory(const Port& port, const QueuePairSetup& setup, collectives::Device& gpu, GpuDirectUse use,
                        uint64_t seed) {
  if (!gpu.supportsGpuDirect()) return {};
  const collectives::Memory gpuBytes = gpu.allocate(kGpuPageBytes);
  const Descriptor dmaBuf =
      use.dma_buf && port.takesDmaBuf() ? gpu.exportDmaBuf(gpuBytes.get(), kGpuPageBytes) : Descriptor();
  if (!dmaBuf && !use.peermem) return {};

  const auto pattern = patternOf(seed, kCopiedBytes);
  std::vector<std::byte> sent(kCopiedBytes);
  std::vector<std::byte> received(kCopiedBytes);
  collectives::fillOnHost(sent.data(), pattern);
  PortState state;
  try {
    const Registered source{sent.data(), port.registerMemory(sent.data(), kCopiedBytes)};
    const Registered target{received.data(), port.registerMemory(received.data(), kCopiedBytes)};
    Loopback loopback(port, setup);
    copyToHost(loopback, target, source, pattern, "to host memory");
    state.gpu_tested = true;

    const Registered onGpu{gpuBytes.get(), dmaBuf ? port.registerDmaBuf(gpuBytes.get(), kGpuPageBytes, dmaBuf.get())
                                                  : port.registerMemory(gpuBytes.get(), kGpuPageBytes)};
    gpu.poison(onGpu.start, pattern);
    awaitGpu(gpu);
    loopback.copy(onGpu, source, "to GPU memory");
    // The card's read cannot overtake its write, so the data is in place when the GPU looks.
    std::optional<Error> readFailure;
    try {
      use.reads ? copyToHost(loopback, target, onGpu, pattern, "from GPU memory")
                : std::this_thread::sleep_for(kLatestArrival);
    } catch (const Error& error) {
      readFailure = error;
    }
    gpu.verify(onGpu.start, 0, pattern);
    awaitGpu(gpu);
    expectRight(gpu.takeMismatch(), "to GPU memory");
    if (readFailure) throw Error(*readFailure);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Cuda) throw;
    if (state.gpu_tested)
      state.error = {error.kind(), error.code(), fmt::format("{} ({})", error.what(), dmaBuf ? "DMA-BUF" : "peermem")};
  }
  return state;
}

}  // namespace ncclprobe::fabric
