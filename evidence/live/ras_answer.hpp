#pragma once

#include <string_view>
#include <vector>

#include "model/sample.hpp"

namespace ncclprobe::evidence {

/// Gives the processes in an answer of NCCL's RAS, each with its address as the host. The answer must be JSON, which
/// NCCL writes from 2.28.7 on. Anything else gives none.
std::vector<ProcessSample> processesInRasAnswer(std::string_view answer);

/// Gives the lines of an answer in text that name counts or ranks. They stay the same while a job stands still.
std::string countsInRasText(std::string_view answer);

}  // namespace ncclprobe::evidence
