#pragma once

#include "repro/stages/workbench.hpp"

namespace ncclprobe::repro {

/// Lists each host's interfaces and, between machines, dials the one that NCCL would choose, both ways.
/// Where that fails, it looks for an interface that works.
void checkNetwork(Workbench& bench);

}  // namespace ncclprobe::repro
