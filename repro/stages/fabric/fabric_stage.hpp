#pragma once

#include "model/fabric_work.hpp"
#include "repro/stages/stage.hpp"

namespace ncclprobe::repro {

/// Tests the RDMA cards below NCCL. `tasks` serves a worker's requests, and may be empty in any other process.
std::unique_ptr<ProbeStage> fabricStage(FabricTasks tasks);

}  // namespace ncclprobe::repro
