#pragma once

#include <string>
#include <string_view>

namespace ncclprobe::evidence {

/// Gives nvidia-smi's output as a report may hold it: without colours, secrets or the lists of processes, which can
/// show other users' command lines.
std::string reportableNvidiaSmi(std::string_view output);

}  // namespace ncclprobe::evidence
