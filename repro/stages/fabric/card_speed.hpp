#pragma once

#include "repro/stages/fabric/cluster.hpp"

namespace ncclprobe::repro::rdma {

/// Times each usable card with its two neighbours on its rail, and blames those that are slow. It keeps off the paths
/// in `broken`, and returns the connections that failed instead of being timed.
Connections timeCards(Cluster& cluster, const Connections& broken);

}  // namespace ncclprobe::repro::rdma
