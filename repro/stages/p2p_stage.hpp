#pragma once

#include "repro/stages/workbench.hpp"

namespace ncclprobe::repro {

/// Verifies raw copies between every directed pair of ranks on each host. Workers that fail are replaced in `crew`.
void runP2pStage(Workbench& bench, Crew& crew);

}  // namespace ncclprobe::repro
