#pragma once

#include "repro/stages/fabric/cluster.hpp"

namespace ncclprobe::repro::rdma {

/// Has each rank's worker, whose GPU is open, try the working cards that NCCL would give that GPU's memory to.
/// `askRanks` takes any rank.
void testGpuDirect(Cluster& cluster, const AskHosts& askRanks);

}  // namespace ncclprobe::repro::rdma
