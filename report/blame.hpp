#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/report.hpp"

// Which nodes a scheduler should avoid or drain, by a report.
namespace ncclprobe::report {

/// The culprits' Slurm node names, sorted. A fault that all of several hosts have singles out none of them.
std::vector<std::string> nodesToExclude(const Report& report);

/// One line for Slurm's reason field, if a proven error lies in this host or its GPUs. `host` is a host or node name;
/// empty, it is the report's only host. Throws ErrorKind::Usage if the report has no such host.
std::optional<std::string> drainReason(const Report& report, const std::string& host);

}  // namespace ncclprobe::report
