#pragma once

#include <string>
#include <vector>

namespace ncclprobe {

/// Puts gpu9 before gpu10.
bool inNaturalOrder(const std::string& host, const std::string& other);

/// Gives Slurm's short form of these names, each once: "gpu[07-09,12],login1".
std::string slurmHostList(const std::vector<std::string>& hosts);

}  // namespace ncclprobe
