#pragma once

#include "model/fleet.hpp"

namespace ncclprobe::report {

/// Gives the rows of a report's System table that are worth comparing between hosts, by host.
std::map<std::string, HostTraits> traitsByHost(const Evidence& evidence);

}  // namespace ncclprobe::report
