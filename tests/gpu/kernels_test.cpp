// The kernels against the same patterns worked out on the host.
#include <gtest/gtest.h>

#include <algorithm>

#include "collectives/device.hpp"
#include "collectives/host_pattern.hpp"
#include "collectives/pattern.hpp"

namespace ncclprobe::collectives {
namespace {

constexpr uint64_t kCount = 40'003;
constexpr size_t kRoom = (kCount + 8) * sizeof(uint64_t);

/// Every type and operator, for inputs and results. Each run crosses from one lap into the next.
std::vector<PatternSpec> allPatterns() {
  std::vector<PatternSpec> patterns;
  for (size_t type = 0; type < namesOf(DataType{}).size(); ++type) {
    PatternSpec spec{.type = static_cast<DataType>(type), .ranks = 5, .first = kLapElements - 20'001, .count = kCount};
    patterns.push_back(spec);
    spec.for_reduction = true;
    for (size_t op = 0; op < namesOf(ReduceOp{}).size(); ++op) {
      spec.op = static_cast<ReduceOp>(op);
      for (int rank : {3, PatternSpec::kReduced}) {
        spec.rank = rank;
        patterns.push_back(spec);
      }
    }
  }
  return patterns;
}

TEST(Kernels, AgreeWithTheHost) {
  const auto device = makeCudaDevice();
  Identity identity;
  device->identify(0, identity);
  device->open();
  const Memory pinned = device->allocatePinned(kRoom);
  const auto finish = [&] {
    while (!device->idle()) continue;
    return device->takeMismatch();
  };
  for (const PatternSpec& spec : allPatterns()) {
    SCOPED_TRACE(name(spec.type) + " " + name(spec.op) + " of rank " + std::to_string(spec.rank));
    const size_t width = elementSize(spec.type);  // Also the offset, so that neither end is aligned.
    std::vector<std::byte> expected(kRoom);
    std::ranges::copy(expected, pinned.get());

    device->poison(pinned.get() + width, spec);
    poisonOnHost(expected.data() + width, spec);
    device->verify(pinned.get(), width, spec);
    ASSERT_EQ(finish().value_or(Mismatch{}).wrong, kCount);
    ASSERT_TRUE(std::equal(expected.begin(), expected.end(), pinned.get()));

    device->fill(pinned.get() + width, spec);
    fillOnHost(expected.data() + width, spec);
    device->verify(pinned.get(), width, spec);
    ASSERT_FALSE(finish());
    ASSERT_TRUE(std::equal(expected.begin(), expected.end(), pinned.get()));

    for (uint64_t element : {uint64_t{30'001}, kCount - 1}) pinned.get()[width + element * width] ^= std::byte{1};
    device->verify(pinned.get(), width, spec);
    const Mismatch found = finish().value_or(Mismatch{});
    ASSERT_EQ(found.wrong, 2);
    ASSERT_EQ(found.first_offset, width + 30'001 * width);
  }
}

}  // namespace
}  // namespace ncclprobe::collectives
