#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "base/descriptor.hpp"
#include "collectives/host_pattern.hpp"
#include "model/topology.hpp"
#include "simulator/cluster/faults.hpp"
#include "simulator/cluster/stream_hook.hpp"
#include "simulator/simulator.hpp"

namespace ncclprobe::simulator {
namespace {

/// Runs work in order on a thread of its own, and keeps a clock of modelled time.
class Stream {
 public:
  /// Dropping the last owner never waits for queued work, which may be hung. The thread frees the stream after it.
  static std::shared_ptr<Stream> start() {
    auto stream = std::make_shared<Stream>();
    std::thread(&Stream::drain, stream).detach();
    return {stream.get(), [stream](Stream* self) { self->enqueue([self] { self->closed_ = true; }); }};
  }

  void enqueue(std::function<void()> work) {
    const std::scoped_lock lock(mutex_);
    work_.push_back(std::move(work));
    changed_.notify_one();
  }

  /// The work returns the seconds that it would take on the modelled hardware.
  void enqueueTimed(std::function<double()> work) {
    enqueue([this, work = std::move(work)] { clock_ += work(); });
  }

  [[nodiscard]] bool idleWithin(Seconds cap) {
    std::unique_lock lock(mutex_);
    const auto empty = [this] { return work_.empty(); };
    return cap > Seconds(0) ? emptied_.wait_for(lock, cap, empty) : empty();
  }

  /// Only queued work may read the clock.
  [[nodiscard]] double clock() const { return clock_; }
  [[nodiscard]] StreamHook* hook() { return &hook_; }
  /// Makes the work that comes through the hook so many times faster.
  void speedUpNccl(double factor) { ncclSpeed_ = factor; }

 private:
  static void enqueueFromHook(void* self, StreamHook::Work work, void* argument) {
    auto* stream = static_cast<Stream*>(self);
    stream->enqueueTimed([work, argument, factor = stream->ncclSpeed_] { return work(argument) / factor; });
  }

  void drain() {
    std::unique_lock lock(mutex_);
    while (!closed_) {
      changed_.wait(lock, [this] { return !work_.empty(); });
      const auto next = std::move(work_.front());
      lock.unlock();
      next();
      lock.lock();
      work_.pop_front();
      if (work_.empty()) emptied_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::condition_variable emptied_;
  std::deque<std::function<void()>> work_;  ///< The front stays here while it runs.
  bool closed_ = false;
  double clock_ = 0;
  double ncclSpeed_ = 1;
  StreamHook hook_{enqueueFromHook, this};
};

using collectives::Memory;
using collectives::PatternSpec;

constexpr int kCudaInvalidValue = 1;
constexpr int kCudaOutOfMemory = 2;
constexpr int kCudaNoDevice = 100;
constexpr int kCudaLaunchFailure = 719;
constexpr double kCopyLatency = 2e-6;
constexpr double kPinnedRate = 24e9;
constexpr double kRateReached = 0.75e9;  // Bytes per second, for each GB/s that a made-up machine states.

struct SharedHandle {
  uint64_t bytes = 0;
  int pid = 0;
  int fd = -1;
  GpuLocation owner;
  int unused = 0;
};

/// Memory outside this GPU, which is either a peer's or pinned host memory.
struct RemoteMemory {
  size_t bytes = 0;
  double rate = 0;  ///< The bytes per second at which it is reached.
  std::optional<GpuLocation> owner;
};
using RemoteMemories = std::map<const std::byte*, RemoteMemory>;

/// Queued work writes here. It is shared, because that work may outlive the device.
struct Results {
  std::optional<Mismatch> mismatch;
  double started = 0;
  double stopped = 0;
};

/// Returns how many times slower than a healthy copy it was.
double runCopy(const std::vector<Fault>& faults, std::span<std::byte> target, const std::byte* source, bool reading) {
  const auto has = [&](Effect effect) { return std::ranges::count(faults, effect, &Fault::effect) > 0; };
  for (const Fault& fault : faults) {
    while (fault.effect == Effect::Hang && fault.stage == FaultStage::P2p) ::pause();
  }
  if (has(Effect::Slow)) std::this_thread::sleep_for(slowTransferDelay(target.size()));
  if (!has(Effect::Hang)) {
    std::copy_n(source, target.size(), target.data());
    if (has(Effect::Corrupt)) corruptData(target);
  } else if (reading) {
    std::ranges::fill(target, std::byte{0});  // Any other hang loses writes, and reads give zeros.
  }
  return has(Effect::Slow) ? kSlowdown : 1;
}

class HostDevice final : public collectives::Device {
 public:
  explicit HostDevice(ClusterView cluster)
      : cluster_(std::move(cluster)), faults_(drawFaults(cluster_.spec, randomSeed())) {}

  void identify(int /*localRank*/, Identity& identity) override {
    if (const auto recorded = machine()) {
      host_ = identifyOn(*recorded, cluster_.location.gpu, identity);
      if (!cluster_.spec.p2p_gbps && !cluster_.spec.ib_gbps) stream_->speedUpNccl(speedFactor(host_));
      pci_ = identity.pci;
      return open();
    }
    identity.cuda_driver = identity.cuda_runtime = kCudaVersion;
    open();
    identity.visible_gpus = cluster_.host_gpus;
    identity.device = cluster_.location.gpu;
    identity.gpu_name = kGpuName;
    identity.gpu_uuid = gpuUuid(cluster_.host_name, cluster_.location.gpu);
    identity.pci = pciAddress(cluster_.location.gpu);
    identity.compute_capability = 90;
  }

  void open() override {
    if (std::ranges::count(cluster_.spec.ranks_without_gpu, cluster_.location.rank) > 0) {
      throw Error(ErrorKind::Cuda, "cudaGetDeviceCount: no CUDA-capable device is detected", kCudaNoDevice);
    }
  }

  [[nodiscard]] void* stream() const override { return stream_->hook(); }
  bool idle() override { return stream_->idleWithin(Seconds(0)); }
  /// It blocks, because a hundred ranks that poll would leave a few cores no time to move their data.
  void sleep(Seconds /*time*/) override { static_cast<void>(stream_->idleWithin(Seconds(0.1))); }

  Memory allocate(size_t bytes) override { return map(bytes, {}, std::nullopt); }
  Memory allocatePinned(size_t bytes) override { return map(bytes, {}, RemoteMemory{bytes, pinnedRate()}); }

  Memory allocateShared(size_t bytes, std::string& handle) override {
    Descriptor file(::memfd_create("simulated-gpu", MFD_CLOEXEC));
    if (!file || ::ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) throw systemError("create shared memory");
    const SharedHandle shared{bytes, ::getpid(), file.get(), cluster_.location};
    handle.assign(reinterpret_cast<const char*>(&shared), sizeof shared);
    return map(bytes, std::move(file), std::nullopt);
  }

  collectives::PeerMapping mapPeer(const std::string& handle, const std::string& pci) override {
    if (!cluster_.spec.peer_access) return {.access = PeerAccess::Unsupported};
    SharedHandle shared;
    Descriptor file;
    if (handle.size() == sizeof shared) {
      std::memcpy(&shared, handle.data(), sizeof shared);
      file = Descriptor(::open(fmt::format("/proc/{}/fd/{}", shared.pid, shared.fd).c_str(), O_RDWR | O_CLOEXEC));
    }
    if (!file) throw Error(ErrorKind::Cuda, "cudaIpcOpenMemHandle: invalid argument", kCudaInvalidValue);
    return {.memory = map(shared.bytes, std::move(file), RemoteMemory{shared.bytes, peerRate(pci), shared.owner})};
  }

  void fill(std::byte* target, const PatternSpec& pattern) override {
    stream_->enqueue([=] { collectives::fillOnHost(target, pattern); });
  }
  void poison(std::byte* target, const PatternSpec& pattern) override {
    stream_->enqueue([=] { collectives::poisonOnHost(target, pattern); });
  }
  void verify(const std::byte* base, size_t offset, const PatternSpec& pattern) override {
    stream_->enqueue([=, results = results_] { collectives::verifyOnHost(base, offset, pattern, results->mismatch); });
  }
  std::optional<Mismatch> takeMismatch() override { return std::exchange(results_->mismatch, std::nullopt); }

  void copy(CopyMethod /*method*/, std::byte* target, const std::byte* source, size_t bytes) override {
    const auto from = remoteMemoryAt(source);
    const bool reading = from && from->owner;
    const auto to = remoteMemoryAt(target);
    const auto remote = reading || !to ? from : to;
    std::vector<Fault> faults;
    if (remote) faults = faultsOnCopy(remote->owner, bytes);
    const double seconds = kCopyLatency + static_cast<double>(bytes) / (remote ? remote->rate : kLocalRate);
    stream_->enqueueTimed([=] { return seconds * runCopy(faults, {target, bytes}, source, reading); });
  }

  void startTimer() override {
    stream_->enqueue([stream = stream_.get(), results = results_] { results->started = stream->clock(); });
  }
  void stopTimer() override {
    stream_->enqueue([stream = stream_.get(), results = results_] { results->stopped = stream->clock(); });
  }
  double timedSeconds() override { return results_->stopped - results_->started; }

 private:
  [[nodiscard]] double pinnedRate() const {
    const double rated = host_.ratedPcieGbps(pci_);
    return rated > 0 ? rated * kRateReached : kPinnedRate;
  }

  [[nodiscard]] double peerRate(const std::string& pci) const {
    const double usual = transportRate(Transport::P2p, cluster_.spec);
    if (cluster_.spec.p2p_gbps) return usual;
    const double rated = ratedGbpsOn(host_, pci_, pci);
    return rated > 0 ? rated * kRateReached : std::max(usual, pinnedRate());
  }

  Memory map(size_t bytes, Descriptor file, std::optional<RemoteMemory> remote) {
    const size_t length = std::max<size_t>(bytes, 1);
    const int flags = file ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
    void* start = ::mmap(nullptr, length, PROT_READ | PROT_WRITE, flags, file.get(), 0);
    if (start == MAP_FAILED) throw Error(ErrorKind::Cuda, "cudaMalloc: out of memory", kCudaOutOfMemory);
    if (remote) remote_->emplace(static_cast<std::byte*>(start), *remote);
    // The memory is unmapped in stream order, because queued work may still use it.
    const auto release = [stream = stream_, memories = remote_, length,
                          keptOpen = std::make_shared<Descriptor>(std::move(file))](std::byte* memory) {
      memories->erase(memory);
      stream->enqueue([memory, length] { ::munmap(memory, length); });
    };
    return {static_cast<std::byte*>(start), release};
  }

  [[nodiscard]] std::optional<RemoteMemory> remoteMemoryAt(const std::byte* address) const {
    const auto after = remote_->upper_bound(address);
    if (after == remote_->begin()) return std::nullopt;
    const auto& [start, memory] = *std::prev(after);
    return address < start + memory.bytes ? std::optional(memory) : std::nullopt;
  }

  /// Without an owner the memory is the host's, and only a fault with both stage=p2p and transport=shm strikes it.
  [[nodiscard]] std::vector<Fault> faultsOnCopy(const std::optional<GpuLocation>& owner, size_t bytes) const {
    const Transfer transfer{.stage = FaultStage::P2p,
                            .from = cluster_.location,
                            .to = owner.value_or(cluster_.location),
                            .transport = owner ? Transport::P2p : Transport::Shm,
                            .bytes = bytes};
    std::vector<Fault> found;
    for (const Fault& fault : faults_) {
      if (!matches(fault, transfer) || (!owner && !(fault.stage && fault.transport))) continue;
      if (showsAt(fault, transfer, cluster_.location)) stopProcessOn(fault.effect);
      if (fault.effect == Effect::Error) {
        throw Error(ErrorKind::Cuda, "peer copy: unspecified launch failure", kCudaLaunchFailure);
      }
      found.push_back(fault);
    }
    return found;
  }

  ClusterView cluster_;
  std::vector<Fault> faults_;
  std::string pci_;  ///< These two are set only on a made-up machine.
  HostFacts host_;
  std::shared_ptr<Stream> stream_ = Stream::start();
  std::shared_ptr<RemoteMemories> remote_ = std::make_shared<RemoteMemories>();
  std::shared_ptr<Results> results_ = std::make_shared<Results>();
};

}  // namespace

std::unique_ptr<collectives::Device> makeDevice() {
  return std::make_unique<HostDevice>(readClusterView(currentEnvironment()));
}

}  // namespace ncclprobe::simulator
