#pragma once

#include <string>
#include <vector>

#include "base/clock.hpp"

namespace ncclprobe::repro {

/// The tasks that runOnNodesOfJob starts have this variable.
inline constexpr const char* kInSlurmStep = "NCCLPROBE_IN_JOB";

/// Runs `attach` once on each node of a running Slurm job, beside its steps, and returns the verdict's exit code.
/// Throws ErrorKind::Usage if there is no such job, and ErrorKind::System if Slurm does not run the command.
int runOnNodesOfJob(const std::string& job, const std::vector<std::string>& command, Seconds window);

}  // namespace ncclprobe::repro
