#pragma once

#include "repro/observer.hpp"
#include "repro/stages/workbench.hpp"

namespace ncclprobe::repro {

/// The main job: the stages in order and, after a failure, the search. Throws RunEnded.
void runProbe(Workbench& bench, Observer& observer, const std::function<void(Status)>& onStatus);

}  // namespace ncclprobe::repro
