#include "fabric/round.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>

#include "collectives/host_pattern.hpp"

namespace ncclprobe::fabric {
namespace {

constexpr size_t kMostConnectingThreads = 64;
constexpr size_t kMostReceivedBytes = 256 << 20;
constexpr Seconds kPollPause{200e-6};

}  // namespace

collectives::PatternSpec patternOf(uint64_t seed, size_t bytes) {
  return {.type = DataType::Uint64, .seed = seed, .count = bytes / sizeof(uint64_t)};
}

Round::Round(const Ports& ports, const FabricRequest& request, FabricReply& reply)
    : largeBytes_(request.bytes), memories_(ports.size()) {
  if (request.bytes > kTimedWriteBytes || request.queue_pairs.size() > kMostReceivedBytes / slotBytes())
    throw Error(ErrorKind::Input, "the round of RDMA writes is too large");
  ends_ = std::vector<End>(request.queue_pairs.size());
  reply.ports.resize(ports.size());
  reply.addresses.resize(ends_.size());
  for (size_t index = 0; index < ports.size(); ++index) {
    try {
      if (ports[index]) create(*ports[index], index, request, reply);
    } catch (const Error& error) {
      reply.ports[index].error = {error.kind(), error.code(), error.what()};
      for (size_t i = 0; i < ends_.size(); ++i) {
        if (request.queue_pairs[i].port != index) continue;
        ends_[i].queue_pair.reset();
        reply.addresses[i].reset();
      }
    }
  }
}

void Round::create(const Port& port, size_t index, const FabricRequest& request, FabricReply& reply) {
  const size_t count = std::ranges::count(request.queue_pairs, index, &QueuePairSetup::port);
  if (count == 0) return;
  PortMemory& memory = memories_[index];
  const size_t bytes = (1 + count) * slotBytes();
  memory.bytes = allocateNear(port.numaNode(), bytes);
  std::byte* slot = memory.bytes.get();
  collectives::fillOnHost(slot, patternOf(request.seed + index, slotBytes()));
  memory.region = port.registerMemory(slot, bytes);
  memory.completions = port.makeCompletionQueue(count * QueuePair::kDepth);
  for (size_t i = 0; i < ends_.size(); ++i) {
    if (request.queue_pairs[i].port != index) continue;
    End& end = ends_[i];
    end.memory = &memory;
    end.slot = slot += slotBytes();
    QueuePairAddress address = end.queue_pair.emplace(port, memory.completions.get(), request.queue_pairs[i]).address();
    address.target = reinterpret_cast<uintptr_t>(slot);
    address.key = memory.region->rkey;
    address.seed = request.seed + index;
    reply.addresses[i] = address;
  }
}

/// Many threads connect at once, so that the waits for addresses which do not resolve overlap.
std::map<size_t, std::string> Round::connect(const FabricRequest& request) {
  const size_t count = std::min(ends_.size(), request.routes.size());
  std::map<size_t, std::string> refused;
  std::mutex mutex;
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < count; i = next++) {
      End& end = ends_[i];
      const std::optional<Route>& route = request.routes[i];
      if (!end.queue_pair || !route) continue;
      try {
        end.queue_pair->connect(*route, request.patient);
        end.remote = route->remote;
      } catch (const Error& error) {
        const std::scoped_lock lock(mutex);
        refused[i] = error.what();
      }
    }
  };
  std::vector<std::jthread> threads;
  while (threads.size() < std::min(count, kMostConnectingThreads)) threads.emplace_back(work);
  threads.clear();
  return refused;
}

void Round::write(const FabricRequest& request) {
  for (size_t index : request.idle) ends_.at(index).remote.reset();
  const bool timed = request.seconds > 0;
  const Instant start = now();
  for (size_t i = 0; i < ends_.size(); ++i) {
    if (!ends_[i].remote) continue;
    ends_[i].result.status = 0;
    for (uint32_t posted = 0; posted < (timed ? QueuePair::kDepth : 2); ++posted) post(i, posted > 0);
  }
  const Seconds length = std::min(Seconds(request.seconds), kLongestSilence);
  const auto waiting = [](const End& end) { return end.outstanding > 0; };
  std::array<ibv_wc, 32> completions{};
  for (Instant last = start; std::ranges::any_of(ends_, waiting);) {
    const Instant polled = now();  // Only a poll from after the deadline shows silence.
    for (const PortMemory& memory : memories_) {
      const int count =
          memory.completions ? ibv_poll_cq(memory.completions.get(), completions.size(), completions.data()) : 0;
      if (count < 0) throw Error(ErrorKind::System, "ibv_poll_cq failed");
      if (count > 0) last = now();
      for (int i = 0; i < count; ++i) complete(completions.at(i), last - start, last - start < length);
    }
    if (polled - last > kLongestSilence) break;
    if (last >= polled) continue;
    timed&& polled - start < length ? std::this_thread::yield() : std::this_thread::sleep_for(kPollPause);
  }
  for (End& end : ends_) {
    if (waiting(end) && end.result.status == 0) end.result.status = kNoCompletion;
  }
}

void Round::post(size_t index, bool large) {
  End& end = ends_[index];
  if (!end.queue_pair || !end.remote) return;
  const size_t offset = large ? kSmallWriteBytes : 0;
  if (end.queue_pair->write(2 * index + (large ? 1 : 0), end.memory->bytes.get() + offset, end.memory->region->lkey,
                            large ? largeBytes_ : kSmallWriteBytes, end.remote->target + offset, end.remote->key)) {
    ++end.outstanding;
  } else if (end.outstanding == 0 && end.result.status == 0) {
    end.result.status = kNoCompletion;
  }
}

/// After an error, only a completion's id, status and vendor's error mean anything.
void Round::complete(const ibv_wc& completion, Seconds elapsed, bool repeat) {
  End& end = ends_.at(completion.wr_id / 2);
  WriteResult& result = end.result;
  --end.outstanding;
  if (result.status != 0) return;
  if (completion.status != IBV_WC_SUCCESS) {
    result.status = completion.status;
    result.vendor_error = static_cast<int>(completion.vendor_err);
    return;
  }
  if (completion.wr_id % 2 == 0) {
    result.small_done = true;
  } else {
    end.bytes_done += largeBytes_;
    result.gbps = static_cast<double>(end.bytes_done) / elapsed.count() / 1e9;
  }
  if (repeat) post(completion.wr_id / 2, true);
}

/// A slot starts as zeros, which no pattern is.
std::vector<WriteResult> Round::check() const {
  std::vector<WriteResult> results;
  for (const End& end : ends_) {
    WriteResult& result = results.emplace_back(end.result);
    if (!end.remote) continue;
    std::vector<std::byte> expected(slotBytes());
    collectives::fillOnHost(expected.data(), patternOf(end.remote->seed, slotBytes()));
    const auto large = expected.begin() + kSmallWriteBytes;
    result.small_wrong = !std::equal(expected.begin(), large, end.slot);
    result.large_wrong = !std::equal(large, expected.end(), end.slot + kSmallWriteBytes);
  }
  return results;
}

}  // namespace ncclprobe::fabric
