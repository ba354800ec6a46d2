#pragma once

#include <set>

#include "model/evidence.hpp"

// Where workers may exist beside those of a trial, and neither change its outcome nor take from another job.
namespace ncclprobe::repro {

/// The ranks whose GPU can hold further contexts, and whose workers can take their settings late.
std::set<int> ranksWithRoomForSpares(const Evidence& evidence);

/// Whether a trial may make its communicators while the last one's workers are still dying.
bool roomForDyingWorkers(const Evidence& evidence);

}  // namespace ncclprobe::repro
