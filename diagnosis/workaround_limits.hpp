#pragma once

#include "model/evidence.hpp"

namespace ncclprobe::diagnosis {

/// Says what the whole job's workaround costs in speed and what it leaves broken. One that may only lead wrong data
/// around a named culprit is no longer proven.
void addLimits(const Evidence& evidence, Workaround& workaround);

}  // namespace ncclprobe::diagnosis
