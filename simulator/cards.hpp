#pragma once

#include "model/fabric_work.hpp"
#include "model/host.hpp"
#include "simulator/cluster/view.hpp"

namespace ncclprobe::simulator {

/// The RDMA ports of a host under `cards=N`.
Rdma rdmaOf(const Spec& spec, int host);

/// Answers the fabric stage as that host's cards would. No data moves: each end works out from the spec what becomes of
/// its writes.
FabricTasks makeCards(const ClusterView& cluster);

}  // namespace ncclprobe::simulator
