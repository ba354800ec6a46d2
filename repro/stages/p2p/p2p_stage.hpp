#pragma once

#include "repro/stages/p2p/link_schedule.hpp"
#include "repro/stages/stage.hpp"

namespace ncclprobe::repro {

/// Verifies raw copies between every directed pair of ranks on each host, and between each GPU and its host. It
/// replaces the workers that fail.
std::unique_ptr<ProbeStage> p2pStage();

}  // namespace ncclprobe::repro
