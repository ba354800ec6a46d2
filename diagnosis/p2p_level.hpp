#pragma once

#include <optional>

#include "model/topology.hpp"

namespace ncclprobe::diagnosis {

/// How far apart two GPUs may be for NCCL to copy between them directly.
struct P2pLevel {
  std::optional<Distance> farthest;  ///< Empty if P2P is off.
  bool chosen = false;               ///< The user's settings decide it.
};

/// Follows ncclTopoCheckP2p in NCCL's graph/paths.cc. `gpus` counts those of the host that take part. Without an NCCL,
/// it gives the level of the latest versions, which every version reaches.
P2pLevel p2pLevelOf(const RankFacts& rank, const HostFacts* host, size_t gpus);

}  // namespace ncclprobe::diagnosis
