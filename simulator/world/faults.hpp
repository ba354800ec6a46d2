#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "simulator/world/launch.hpp"

namespace ncclprobe::simulator {

inline constexpr double kSlowdown = 20;

/// Data on its way, or a connection being made. Without a transport it stays on one GPU.
struct Movement {
  Phase stage = Phase::Collective;
  Seat from;
  Seat to;
  std::optional<Transport> transport;
  std::optional<Protocol> protocol;
  std::optional<Algorithm> algorithm;
  std::optional<int> version;
  uint64_t bytes = 0;
  int ranks = 2;
};

/// Those of the spec's faults whose `chance` came up. One seed always gives the same answer.
std::vector<Fault> drawFaults(const Spec& spec, uint64_t seed);
bool matches(const Fault& fault, const Movement& movement);
/// Whether a matching fault shows at `end`: the one that `rank` or `host` names, or else the sender.
bool strikesAt(const Fault& fault, const Movement& movement, const Seat& end);

void scramble(std::span<std::byte> data);
/// The real delay of a slow movement.
void dawdle(uint64_t bytes);
/// Carries out Crash and Freeze on this process, and ignores the other effects.
void stopProcessOn(Effect effect);

/// Modelled bytes per second.
double transportRate(Transport transport);
inline constexpr double kLocalRate = 500e9;

}  // namespace ncclprobe::simulator
