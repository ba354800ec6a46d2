#pragma once

#include "model/evidence.hpp"

namespace ncclprobe {

/// "The burn-in has run 412 cycles in 30 min of 2 h, at 355.10 to 362.00 GB/s"
std::string describeBurnIn(const Evidence& evidence);

}  // namespace ncclprobe
