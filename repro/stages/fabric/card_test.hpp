#pragma once

#include "repro/stages/fabric/cluster.hpp"

namespace ncclprobe::repro::rdma {

/// Tests the open cards of several hosts against each other: reachability, then speed, then the ports' counters.
void testBetweenHosts(Cluster& cluster, bool allPairs);

/// Has each open card of a single host write to itself. That shows the card, but not its cable.
void testOwnPorts(Cluster& cluster);

}  // namespace ncclprobe::repro::rdma
