#pragma once

#include <array>

#include "collectives/progress.hpp"

namespace ncclprobe::collectives {

/// One rank's side of the raw copies between GPUs. Its exported memory has a source that peers read, and slots that
/// they write. The owner verifies the slots, because a writer reads back its own data even through a broken mapping.
class PeerTest {
 public:
  PeerTest(Device& device, Progress& progress, int rank, uint64_t largeBytes);

  /// These two involve no peer, so they count as part of opening the GPU. The first includes the second.
  void exportMemory(Reply& reply);
  void copyThroughHost(Reply& reply);
  void copy(const Request& request, Reply& reply);
  void check(const Request& request, Reply& reply);

 private:
  struct Slot {
    CopyMethod method;
    uint64_t offset;
    uint64_t bytes;
  };

  void begin(Activity activity, Phase phase);
  void clearSlots();
  void queueTimedCopy(CopyMethod method, std::byte* target, const std::byte* source);
  void writeTo(std::byte* peer, const Slot& small, const Slot& large, const Request& request, Reply& reply);
  void copyThrough(std::byte* peer, const Request& request, Reply& reply);
  std::optional<Mismatch> compare(uint64_t offset, uint64_t bytes, int rank, uint64_t seed);

  Device& device_;
  Progress& progress_;
  int rank_;
  uint64_t largeBytes_;
  uint64_t smallBytes_;
  std::array<Slot, 4> slots_;  ///< The copy engine and then the kernel each have a small and a large one.
  Memory exported_;            ///< It holds the source, and then the slots.
  Memory scratch_;
};

}  // namespace ncclprobe::collectives
