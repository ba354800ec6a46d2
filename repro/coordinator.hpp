#pragma once

#include "repro/fleet/post.hpp"
#include "repro/fleet/stall.hpp"
#include "repro/supervisor.hpp"

namespace ncclprobe::repro {

/// Rank 0's extra job: runs the probe on all ranks, has the verdict written, and dismisses every agent.
void coordinate(const Mission& mission, Post& post, Observer& observer);

/// When the tests must stop, for the report to be written within the budget.
Instant testsEnd(const Mission& mission);

}  // namespace ncclprobe::repro
