// The fill and verify kernels on 1 GiB, against the memory bandwidth that CUDA's own copy reaches. Needs a GPU.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <functional>

#include "collectives/device.hpp"

namespace ncclprobe::collectives {
namespace {

constexpr size_t kBytes = 1 << 30;

/// GB/s for work that touches `bytes`: the median of several batches.
double rateOf(Device& device, size_t bytes, const std::function<void()>& work) {
  constexpr int kBatch = 10;
  std::array<double, 7> seconds{};
  for (double& each : seconds) {
    work();  // The timed ones queue up behind it.
    device.startTimer();
    for (int i = 0; i < kBatch; ++i) work();
    device.stopTimer();
    while (!device.idle()) continue;
    each = device.timedSeconds() / kBatch;
  }
  std::ranges::sort(seconds);
  return static_cast<double>(bytes) / seconds[seconds.size() / 2] / 1e9;
}

void measure() {
  const auto device = makeCudaDevice();
  Identity identity;
  device->identify(0, identity);
  device->open();
  const Memory buffer = device->allocate(kBytes);
  const Memory other = device->allocate(kBytes);
  device->fill(buffer.get(), {.count = kBytes / sizeof(float)});
  const double bandwidth =
      rateOf(*device, 2 * kBytes, [&] { device->copy(CopyMethod::Engine, other.get(), buffer.get(), kBytes); });
  fmt::print("{}: cudaMemcpy reads and writes {:.0f} GB/s. The target is 85% of that.\n", identity.gpu_name, bandwidth);

  for (ReduceOp op : {ReduceOp::Sum, ReduceOp::Max}) {
    for (DataType type :
         {DataType::Float, DataType::Double, DataType::Int32, DataType::Half, DataType::Bfloat16, DataType::Int8}) {
      PatternSpec pattern{
          .type = type, .op = op, .for_reduction = true, .rank = 1, .ranks = 4, .count = kBytes / elementSize(type)};
      const double fill = rateOf(*device, kBytes, [&] { device->fill(buffer.get(), pattern); });
      pattern.rank = PatternSpec::kReduced;
      device->fill(buffer.get(), pattern);
      const double verify = rateOf(*device, kBytes, [&] { device->verify(buffer.get(), 0, pattern); });
      if (device->takeMismatch()) throw Error(ErrorKind::Cuda, "the verify kernel rejects what the fill kernel wrote");
      fmt::print("{:<9}{:<5} fill {:5.0f} GB/s ({:3.0f}%), verify {:5.0f} GB/s ({:3.0f}%)\n", name(type), name(op),
                 fill, 100 * fill / bandwidth, verify, 100 * verify / bandwidth);
    }
  }
}

}  // namespace
}  // namespace ncclprobe::collectives

int main() {
  try {
    ncclprobe::collectives::measure();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "kernel_speed: %s\n", error.what());
    return 1;
  }
}
