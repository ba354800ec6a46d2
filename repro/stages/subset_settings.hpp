#pragma once

#include <vector>

#include "model/evidence.hpp"

namespace ncclprobe::repro {

/// Overrides those of the user's settings that fit only the whole job, and would fail a sound subset of its ranks.
/// It is empty for the whole job.
Settings subsetSettings(const Evidence& evidence, const std::vector<int>& ranks);

}  // namespace ncclprobe::repro
