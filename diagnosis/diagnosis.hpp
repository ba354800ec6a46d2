#pragma once

#include "model/evidence.hpp"
#include "model/report.hpp"

namespace ncclprobe::diagnosis {

/// Applies every rule of the catalogue. Pure.
Verdict diagnose(const Evidence& evidence);

/// After the first half of preflight: whether every rank has a GPU that it may compute on.
bool mayUseGpus(const Evidence& evidence);

}  // namespace ncclprobe::diagnosis
