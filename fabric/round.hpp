#pragma once

#include <optional>
#include <vector>

#include "collectives/pattern.hpp"
#include "fabric/card_memory.hpp"
#include "fabric/queue_pair.hpp"

namespace ncclprobe::fabric {

/// A host's ports, in the order of the request. One that did not open is null.
using Ports = std::vector<std::unique_ptr<Port>>;

/// Describes `bytes` of data that depend on the seed.
collectives::PatternSpec patternOf(uint64_t seed, size_t bytes);

/// One host's queue pairs and memory for one round of writes.
class Round {
 public:
  /// A port that cannot give all its queue pairs gives none, and has an error in `reply`.
  Round(const Ports& ports, const FabricRequest& request, FabricReply& reply);

  std::map<size_t, std::string> connect(const FabricRequest& request);
  void write(const FabricRequest& request);
  [[nodiscard]] std::vector<WriteResult> check() const;

 private:
  /// It holds what the port sends, and then a slot for each queue pair to receive in. Each has a small and a large
  /// part.
  struct PortMemory {
    CardMemory bytes;
    Handle<ibv_mr> region{nullptr, nullptr};
    Handle<ibv_cq> completions{nullptr, nullptr};
  };
  struct End {
    std::optional<QueuePair> queue_pair;
    const PortMemory* memory = nullptr;
    std::byte* slot = nullptr;
    std::optional<QueuePairAddress> remote;  ///< Set once it is connected.
    uint32_t outstanding = 0;
    uint64_t bytes_done = 0;
    WriteResult result;
  };

  void create(const Port& port, size_t index, const FabricRequest& request, FabricReply& reply);
  void post(size_t index, bool large);
  void complete(const ibv_wc& completion, Seconds elapsed, bool repeat);
  [[nodiscard]] size_t slotBytes() const { return kSmallWriteBytes + largeBytes_; }

  size_t largeBytes_;
  std::vector<PortMemory> memories_;
  std::vector<End> ends_;  ///< These go first, since they use the memories' completion queues.
};

}  // namespace ncclprobe::fabric
