#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "watchdog/procfs.hpp"

// Finds the processes of a job that was started without us.
namespace ncclprobe::watchdog {

bool isNcclLibrary(std::string_view path);

/// Gives the rank and the world size that a launcher has put there, or -1 for each.
std::pair<int, int> launcherRankIn(const Environment& environment);

/// Gives the ranks among these processes and their descendants. With no roots it looks at all the user's processes, and
/// for root at everybody's. Launchers and forked data loaders are left out.
std::vector<int> findNcclProcesses(const std::vector<int>& roots);

}  // namespace ncclprobe::watchdog
