#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "base/clock.hpp"
#include "simulator/cluster/view.hpp"

namespace ncclprobe::simulator {

inline constexpr double kSlowdown = 20;

/// The RDMA cards that one end may use.
struct Cards {
  uint32_t mask = 0;
  int gid = kUsualGid;
};

/// Data that is moved, or a connection that is made. Without a transport it stays on one GPU.
struct Transfer {
  FaultStage stage = FaultStage::Collective;
  GpuLocation from;
  GpuLocation to;
  std::optional<Transport> transport;
  std::optional<Protocol> protocol;
  std::optional<Algorithm> algorithm;
  std::optional<int> version;
  uint64_t bytes = 0;
  int ranks = 2;
  /// Those of the sender and of the receiver. A card talks to the one of its own number, or else to the first.
  std::array<Cards, 2> cards{};
  std::optional<std::pair<int, int>> miscabled;  ///< As in the spec.
  int mtu = kCardMtu;
  bool gpu_memory = false;
};

/// Chooses which of the spec's faults occur, each by its `chance`. One seed always gives the same answer.
std::vector<Fault> drawFaults(const Spec& spec, uint64_t seed);
bool matches(const Fault& fault, const Transfer& transfer);
/// Tells whether a matching fault shows at `end`. It shows where its `rank` or `host` says, or else at the sender.
bool showsAt(const Fault& fault, const Transfer& transfer, const GpuLocation& end);

void corruptData(std::span<std::byte> data);
/// Gives the real time by which a slow transfer is delayed.
Seconds slowTransferDelay(uint64_t bytes);
/// Carries out Crash and Freeze on this process, and ignores the other effects.
void stopProcessOn(Effect effect);

/// Gives the modelled bytes per second.
double transportRate(Transport transport, const Spec& spec = {});
inline constexpr double kLocalRate = 500e9;

}  // namespace ncclprobe::simulator
