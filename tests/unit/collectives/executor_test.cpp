#include "collectives/executor.hpp"

#include <gtest/gtest.h>

#include <utility>

#include "collectives/host_pattern.hpp"

namespace ncclprobe::collectives {
namespace {

struct Faults {
  bool decoy_mapping = false;
  bool lost_engine_copies = false;
  bool blind = false;
};

/// Host memory in one process, where a handle is an address and a size.
class FakeDevice final : public Device {
 public:
  explicit FakeDevice(const Faults& faults) : faults_(faults) {}

  void identify(int /*localRank*/, Identity& identity) override {
    identity.cuda_runtime = 13000;
    throw Error(ErrorKind::Cuda, "no driver", 35);
  }
  void open() override {}
  [[nodiscard]] void* stream() const override { return nullptr; }
  bool idle() override { return true; }
  Memory allocate(size_t bytes) override { return {new std::byte[bytes](), std::default_delete<std::byte[]>()}; }
  Memory allocatePinned(size_t bytes) override { return allocate(bytes); }
  Memory allocateShared(size_t bytes, std::string& handle) override {
    Memory memory = allocate(bytes);
    const Region region{memory.get(), bytes};
    handle.assign(reinterpret_cast<const char*>(&region), sizeof region);
    return memory;
  }
  PeerMapping mapPeer(const std::string& handle, const std::string& /*pci*/) override {
    Region region{};
    handle.copy(reinterpret_cast<char*>(&region), sizeof region);
    return {.memory = faults_.decoy_mapping ? allocate(region.bytes) : Memory(region.start, [](std::byte*) {})};
  }
  void fill(std::byte* target, const PatternSpec& pattern) override { fillOnHost(target, pattern); }
  void poison(std::byte* target, const PatternSpec& pattern) override { poisonOnHost(target, pattern); }
  void verify(const std::byte* base, size_t offset, const PatternSpec& pattern) override {
    if (!faults_.blind) verifyOnHost(base, offset, pattern, mismatch_);
  }
  std::optional<Mismatch> takeMismatch() override { return std::exchange(mismatch_, std::nullopt); }
  void copy(CopyMethod method, std::byte* target, const std::byte* source, size_t bytes) override {
    if (method != CopyMethod::Engine || !faults_.lost_engine_copies) std::memcpy(target, source, bytes);
  }
  void startTimer() override {}
  void stopTimer() override {}
  double timedSeconds() override { return 1; }

 private:
  struct Region {
    std::byte* start;
    size_t bytes;
  };

  const Faults& faults_;
  std::optional<Mismatch> mismatch_;
};

class ExecutorTest : public testing::Test {
 protected:
  using Lines = std::vector<std::string>;
  static constexpr uint64_t kLarge = 16384;

  void SetUp() override {
    ASSERT_FALSE(writer({.task = Task::PeerExport, .launch_rank = 0, .peer_bytes = kLarge}).error);
    handle = owner({.task = Task::PeerExport, .launch_rank = 1, .peer_bytes = kLarge}).handle;
  }

  static Lines failuresIn(const Reply& reply, size_t copies) {
    EXPECT_FALSE(reply.error);
    EXPECT_EQ(reply.copies.size(), copies);
    Lines lines;
    for (const CopyResult& result : reply.copies) {
      if (!result.mismatch) continue;
      lines.push_back(name(result.method) + (result.bytes == kLarge ? " large" : " small") +
                      (result.mismatch->untouched ? " untouched" : ""));
    }
    return lines;
  }
  Lines copy(uint64_t seed) {
    return failuresIn(writer({.task = Task::PeerCopy, .peer = 1, .seed = seed, .handle = handle}), 6);
  }
  Lines check(uint64_t seed) {
    return failuresIn(owner({.task = Task::PeerCheck, .launch_rank = 1, .peer = 0, .seed = seed}), 4);
  }

  Faults faults;
  Executor writer = makeExecutor(std::make_unique<FakeDevice>(faults), [](const Step&) {});
  Executor owner = makeExecutor(std::make_unique<FakeDevice>(faults), [](const Step&) {});
  std::string handle;
};

TEST_F(ExecutorTest, AHealthyLinkPassesRepeatedlyButOldDataDoesNot) {
  for (uint64_t seed : {1, 2}) {
    EXPECT_EQ(copy(seed), Lines{});
    EXPECT_EQ(check(seed), Lines{});
  }
  EXPECT_EQ(check(2).size(), 4);
  copy(3);
  EXPECT_EQ(check(4), (Lines{"copy-engine small", "copy-engine large", "kernel-write small", "kernel-write large"}));
}

TEST_F(ExecutorTest, AMappingThatLeadsNowhereFailsOnBothSides) {
  faults.decoy_mapping = true;
  EXPECT_EQ(copy(1), (Lines{"kernel-read small", "kernel-read large"}));
  EXPECT_EQ(check(1), (Lines{"copy-engine small untouched", "copy-engine large untouched",
                             "kernel-write small untouched", "kernel-write large untouched"}));
}

TEST_F(ExecutorTest, OnlyTheBrokenMethodIsBlamed) {
  faults.lost_engine_copies = true;
  EXPECT_EQ(copy(1), Lines{});
  EXPECT_EQ(check(1), (Lines{"copy-engine small untouched", "copy-engine large untouched"}));
}

TEST_F(ExecutorTest, TakesSettingsOnlyUntilItLoadsNccl) {
  const Executor spare = makeExecutor(std::make_unique<FakeDevice>(faults), [](const Step&) {});
  for (const auto& value : {std::optional<std::string>("1"), std::optional<std::string>()}) {
    EXPECT_FALSE(spare({.task = Task::Configure, .settings = {{"NCCL_MADE_UP", value}}}).error);
    EXPECT_EQ(lookup(currentEnvironment(), "NCCL_MADE_UP"), value);
  }
  spare({.task = Task::Identify, .nccl_lib = "/absent"});
  EXPECT_TRUE(spare({.task = Task::Configure}).error);
}

TEST_F(ExecutorTest, OpenRejectsADeviceThatCannotSeeWrongData) {
  const Reply healthy = owner({.task = Task::Open});
  EXPECT_FALSE(healthy.error || healthy.mismatch);
  faults.blind = true;
  EXPECT_TRUE(owner({.task = Task::Open}).error);
}

TEST_F(ExecutorTest, IdentifyTriesTheGpuAndNcclIndependently) {
  const Reply reply = owner({.task = Task::Identify, .nccl_lib = "/nonexistent/libnccl.so.2"});
  EXPECT_FALSE(reply.error);
  const Identity& identity = reply.identity.value();
  EXPECT_EQ(identity.cuda_runtime, 13000);
  EXPECT_EQ(identity.gpu_error.value().code, 35);
  EXPECT_EQ(identity.nccl_error.value().kind, ErrorKind::Library);
  EXPECT_EQ(owner({.task = Task::Sweep}).error.value().kind, ErrorKind::Usage);
}

}  // namespace
}  // namespace ncclprobe::collectives
