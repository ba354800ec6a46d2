#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "base/clock.hpp"
#include "base/descriptor.hpp"
#include "collectives/pattern.hpp"
#include "model/work.hpp"

namespace ncclprobe::collectives {

/// Memory that its deleter frees or unmaps.
using Memory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

struct PeerMapping {
  PeerAccess access = PeerAccess::Mapped;
  Memory memory;
  std::string note;  ///< Why access is unknown.
};

/// One GPU and one stream on it. Work is queued, so that the caller can say where it is before it waits.
/// Failures throw Error.
class Device {
 public:
  virtual ~Device() = default;

  /// Chooses the GPU without creating a context. Fills in what it learns, also when it then throws.
  virtual void identify(int localRank, Identity& identity) = 0;
  virtual void open() = 0;
  [[nodiscard]] virtual void* stream() const = 0;
  /// Tells whether all queued work has finished. Never blocks.
  [[nodiscard]] virtual bool idle() = 0;
  /// Waits between two calls of `idle`. A device that can wake the caller may wait longer while it has work.
  virtual void sleep(Seconds time) { std::this_thread::sleep_for(time); }

  [[nodiscard]] virtual Memory allocate(size_t bytes) = 0;
  [[nodiscard]] virtual Memory allocatePinned(size_t bytes) = 0;
  /// Allocates memory that other processes can map, and sets `handle` to the raw bytes of its IPC handle.
  /// The handle is empty where CUDA shares no memory between processes.
  [[nodiscard]] virtual Memory allocateShared(size_t bytes, std::string& handle) = 0;
  [[nodiscard]] virtual PeerMapping mapPeer(const std::string& handle, const std::string& pci) = 0;
  /// Tells whether a network card can be given this GPU's memory at all.
  [[nodiscard]] virtual bool supportsGpuDirect() { return false; }
  /// Exports whole pages of allocated memory as a DMA-BUF. The descriptor is not open where CUDA cannot.
  [[nodiscard]] virtual Descriptor exportDmaBuf(std::byte* /*memory*/, size_t /*bytes*/) { return {}; }

  virtual void fill(std::byte* target, const PatternSpec& pattern) = 0;
  /// Writes the complement of every element of the pattern, so that no element is right by accident.
  virtual void poison(std::byte* target, const PatternSpec& pattern) = 0;
  /// Compares on the device, and adds to what takeMismatch returns. Offsets count from `base`.
  virtual void verify(const std::byte* base, size_t offset, const PatternSpec& pattern) = 0;
  /// Gives what the verifications since the last call found. The device must be idle.
  [[nodiscard]] virtual std::optional<Mismatch> takeMismatch() = 0;

  /// Either side may be local, pinned or a peer's. The two kernel methods differ only in which side is the peer's.
  virtual void copy(CopyMethod method, std::byte* target, const std::byte* source, size_t bytes) = 0;
  /// These two enclose queued work. Once the device is idle, timedSeconds gives the time between them.
  virtual void startTimer() = 0;
  virtual void stopTimer() = 0;
  [[nodiscard]] virtual double timedSeconds() = 0;
};

std::unique_ptr<Device> makeCudaDevice();

}  // namespace ncclprobe::collectives
