#pragma once

#include "launch/launcher.hpp"

namespace ncclprobe::launch {

/// Gives the command that keeps the next job off these nodes, if Slurm or Kubernetes placed a rank with these settings.
/// Otherwise it gives nothing. A command that takes the nodes from all users needs `mayDrain`.
std::string avoidNodes(const Launcher& launcher, const Environment& rankSettings, const Words& nodes, bool mayDrain);

}  // namespace ncclprobe::launch
