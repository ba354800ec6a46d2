#pragma once

#include "inventory/network.hpp"
#include "repro/stages/fabric/fabric_stage.hpp"
#include "repro/stages/nccl/nccl_stages.hpp"
#include "repro/stages/p2p/p2p_stage.hpp"
#include "repro/stages/preflight/preflight_stage.hpp"

namespace ncclprobe::app {

/// The list of stages, in the order in which they run. A stage is handed what it needs from folders that repro/ may
/// not use. Only a worker has cards.
inline repro::Stages allStages(FabricTasks cards = {}) {
  return {
      repro::preflightStage(inventory::reachabilityTest()),
      repro::p2pStage(),
      repro::fabricStage(std::move(cards)),
      repro::initStage(),
      repro::collectiveStage(),
  };
}

}  // namespace ncclprobe::app
