#pragma once

#include "repro/stages/stage.hpp"

namespace ncclprobe::repro {

/// After the collectives have passed, has one rank of each host send to one of every other host, through NCCL. A ring
/// or a tree leaves most pairs of hosts out. Returns how many pairs passed, or nothing if there was no call for this.
///
/// A failure is run again on all ranks of those hosts. If it comes back, it is the collective stage's failure.
std::optional<size_t> coverHostPairs(StageContext& context);

}  // namespace ncclprobe::repro
