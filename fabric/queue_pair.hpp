#pragma once

#include "base/clock.hpp"
#include "fabric/port.hpp"

namespace ncclprobe::fabric {

/// A card may round its timeout up to many seconds, so a write is given up once nothing has completed for this long.
inline constexpr Seconds kLongestSilence{2.5};

/// A reliable connection's end, set up as NCCL does it but with a shorter timeout. Failures throw Error.
class QueuePair {
 public:
  static constexpr uint32_t kDepth = 8;  ///< How many writes may be outstanding.

  QueuePair(const Port& port, ibv_cq* completions, const QueuePairSetup& setup);

  /// The members about memory are left to the caller.
  [[nodiscard]] QueuePairAddress address() const;
  /// Over RoCE, this blocks for about a second if the other end's address does not resolve.
  void connect(const Route& route, bool patient);
  /// Tells whether the card took the request. Its completion carries `id`.
  bool write(uint64_t id, const std::byte* source, uint32_t sourceKey, size_t bytes, uint64_t target,
             uint32_t targetKey);

 private:
  [[nodiscard]] ibv_ah_attr pathTo(const Route& route) const;
  void advance(ibv_qp_attr attributes, int mask, const char* state);

  const Port& port_;
  int gidIndex_;
  Handle<ibv_qp> queuePair_;
};

}  // namespace ncclprobe::fabric
