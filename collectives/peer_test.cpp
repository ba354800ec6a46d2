#include "collectives/peer_test.hpp"

#include <algorithm>

namespace ncclprobe::collectives {
namespace {

constexpr uint64_t kSmallBytes = 4096;
constexpr uint64_t kAlignment = 256;
constexpr int kTimedCopies = 3;
constexpr uint64_t kSourceSeed = 0x736f75726365;
constexpr uint64_t kEmptySeed = 0x656d707479;

PatternSpec patternOf(int rank, uint64_t seed, uint64_t offset, uint64_t bytes) {
  constexpr DataType kType = DataType::Uint32;
  return {.type = kType,
          .rank = rank,
          .seed = seed,
          .first = offset / elementSize(kType),
          .count = bytes / elementSize(kType)};
}

}  // namespace

PeerTest::PeerTest(Device& device, Progress& progress, int rank, uint64_t largeBytes)
    : device_(device),
      progress_(progress),
      rank_(rank),
      largeBytes_(std::max(largeBytes / kAlignment * kAlignment, kAlignment)),
      smallBytes_(std::min(kSmallBytes, largeBytes_)),
      slots_{{{CopyMethod::Engine, 3 * largeBytes_, smallBytes_},
              {CopyMethod::Engine, largeBytes_, largeBytes_},
              {CopyMethod::KernelWrite, 3 * largeBytes_ + smallBytes_, smallBytes_},
              {CopyMethod::KernelWrite, 2 * largeBytes_, largeBytes_}}} {}

void PeerTest::begin(Activity activity, Phase phase) {
  progress_.begin({.activity = activity, .phase = phase, .bytes = largeBytes_, .repeats = 1 + kTimedCopies});
}

void PeerTest::clearSlots() {
  device_.fill(exported_.get() + largeBytes_,
               patternOf(rank_, kEmptySeed, largeBytes_, 2 * (largeBytes_ + smallBytes_)));
}

void PeerTest::queueTimedCopy(CopyMethod method, std::byte* target, const std::byte* source) {
  device_.copy(method, target, source, largeBytes_);
  device_.startTimer();
  for (int i = 0; i < kTimedCopies; ++i) device_.copy(method, target, source, largeBytes_);
  device_.stopTimer();
}

void PeerTest::exportMemory(Reply& reply) {
  begin(Activity::OpenDevice, Phase::Preparing);
  exported_ = device_.allocateShared(3 * largeBytes_ + 2 * smallBytes_, reply.handle);
  scratch_ = device_.allocate(largeBytes_);
  device_.fill(exported_.get(), patternOf(rank_, kSourceSeed, 0, largeBytes_));
  clearSlots();
  copyThroughHost(reply);
}

void PeerTest::copyThroughHost(Reply& reply) {
  begin(Activity::OpenDevice, Phase::Preparing);
  const Memory pinned = device_.allocatePinned(largeBytes_);
  const PatternSpec source = patternOf(rank_, kSourceSeed, 0, largeBytes_);
  device_.poison(scratch_.get(), source);
  queueTimedCopy(CopyMethod::Engine, pinned.get(), exported_.get());
  progress_.await(device_);
  reply.to_host_seconds = device_.timedSeconds() / kTimedCopies;

  queueTimedCopy(CopyMethod::Engine, scratch_.get(), pinned.get());
  device_.verify(scratch_.get(), 0, source);
  progress_.await(device_);
  reply.from_host_seconds = device_.timedSeconds() / kTimedCopies;
  reply.mismatch = device_.takeMismatch();
  progress_.enter(Phase::Completed);
}

void PeerTest::writeTo(std::byte* peer, const Slot& small, const Slot& large, const Request& request, Reply& reply) {
  progress_.enter(Phase::Calling);
  device_.fill(scratch_.get(), patternOf(rank_, request.seed, small.offset, small.bytes));
  device_.copy(small.method, peer + small.offset, scratch_.get(), small.bytes);
  device_.fill(scratch_.get(), patternOf(rank_, request.seed, large.offset, large.bytes));
  queueTimedCopy(large.method, peer + large.offset, scratch_.get());
  progress_.await(device_);
  reply.copies.push_back({.method = small.method, .bytes = small.bytes});
  reply.copies.push_back(
      {.method = large.method, .bytes = large.bytes, .seconds = device_.timedSeconds() / kTimedCopies});
}

void PeerTest::copy(const Request& request, Reply& reply) {
  begin(Activity::PeerCopy, Phase::Calling);
  PeerMapping mapping = device_.mapPeer(request.handle, request.peer_pci);
  reply.access = mapping.access;
  reply.note = mapping.note;
  if (mapping.access == PeerAccess::Mapped) copyThrough(mapping.memory.get(), request, reply);
  progress_.enter(Phase::Calling);
  mapping.memory.reset();
  progress_.enter(Phase::Completed);
}

void PeerTest::copyThrough(std::byte* peer, const Request& request, Reply& reply) {
  // The small read shares one wait with the first writes, because waits are costly where ranks share a GPU.
  const PatternSpec small = patternOf(request.peer, kSourceSeed, 0, smallBytes_);
  device_.poison(scratch_.get(), small);
  device_.copy(CopyMethod::KernelRead, scratch_.get(), peer, smallBytes_);
  device_.verify(scratch_.get(), 0, small);
  writeTo(peer, slots_[0], slots_[1], request, reply);
  const CopyResult smallRead{
      .method = CopyMethod::KernelRead, .bytes = smallBytes_, .mismatch = device_.takeMismatch()};
  writeTo(peer, slots_[2], slots_[3], request, reply);
  reply.copies.push_back(smallRead);

  progress_.enter(Phase::Calling);
  const PatternSpec large = patternOf(request.peer, kSourceSeed, 0, largeBytes_);
  device_.poison(scratch_.get(), large);
  queueTimedCopy(CopyMethod::KernelRead, scratch_.get(), peer);
  device_.verify(scratch_.get(), 0, large);
  progress_.await(device_);
  reply.copies.push_back({.method = CopyMethod::KernelRead,
                          .bytes = largeBytes_,
                          .seconds = device_.timedSeconds() / kTimedCopies,
                          .mismatch = device_.takeMismatch()});
}

std::optional<Mismatch> PeerTest::compare(uint64_t offset, uint64_t bytes, int rank, uint64_t seed) {
  device_.verify(exported_.get() + offset, 0, patternOf(rank, seed, offset, bytes));
  progress_.await(device_);
  return device_.takeMismatch();
}

void PeerTest::check(const Request& request, Reply& reply) {
  begin(Activity::PeerCopy, Phase::Preparing);
  // One pattern runs through all the slots, so a healthy link needs only one verification.
  const uint64_t allBytes = 2 * (largeBytes_ + smallBytes_);
  const bool faulty = compare(largeBytes_, allBytes, request.peer, request.seed).has_value();
  const bool allUntouched = faulty && !compare(largeBytes_, allBytes, rank_, kEmptySeed);
  for (const Slot& slot : slots_) {
    CopyResult& result = reply.copies.emplace_back(CopyResult{.method = slot.method, .bytes = slot.bytes});
    if (faulty) result.mismatch = compare(slot.offset, slot.bytes, request.peer, request.seed);
    if (result.mismatch)
      result.mismatch->untouched = allUntouched || !compare(slot.offset, slot.bytes, rank_, kEmptySeed);
  }
  if (faulty &&
      std::ranges::none_of(reply.copies, [](const CopyResult& result) { return result.mismatch.has_value(); })) {
    throw Error(ErrorKind::Cuda, "a peer's data was wrong at first and right when read again");
  }
  clearSlots();
  progress_.await(device_);
  progress_.enter(Phase::Completed);
}

}  // namespace ncclprobe::collectives
