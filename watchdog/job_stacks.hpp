#pragma once

#include <set>

#include "model/watcher.hpp"

namespace ncclprobe::watchdog {

/// Takes the native stacks of these processes, all at once, and Python's where py-spy is installed. It has a cap.
void takeStacks(const std::vector<ProcessNotes*>& processes, const std::vector<std::string>& unwinder);

/// The ranks below `root`, by their launcher's variables, other than those `known`: they have made no NCCL call.
std::vector<ProcessNotes> findSilentRanks(int root, const std::set<int>& known);

}  // namespace ncclprobe::watchdog
