#pragma once

#include "repro/stages/fabric/suspects.hpp"

namespace ncclprobe::repro::rdma {

/// Runs each suspect's connections again, as they were and with one thing changed, all in one round, and blames it for
/// what that shows. `bytes` is the large size at which they failed.
void retrySuspects(Cluster& cluster, const std::vector<Suspect>& suspects, uint64_t bytes);

}  // namespace ncclprobe::repro::rdma
