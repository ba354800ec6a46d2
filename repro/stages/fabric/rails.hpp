#pragma once

#include "repro/stages/fabric/cluster.hpp"

namespace ncclprobe::repro::rdma {

/// Gives each usable card the rail of the cards that NCCL would pair it with, and returns the number of rails. Any
/// other card gets -1. `chosen` lists each host's ports, the inactive ones included.
int assignRails(const std::vector<Host>& hosts, const std::vector<std::vector<ChosenPort>>& chosen,
                std::vector<Card>& cards);

}  // namespace ncclprobe::repro::rdma
