#pragma once

#include "diagnosis/fleet/host_run.hpp"

// Compares versions, firmware and settings. Each history is one host's runs, the oldest first.
namespace ncclprobe::diagnosis {

/// Gives, for each history, what its host has that the most of its kind do not.
std::vector<std::vector<Oddity>> oddTraits(const std::vector<HostRuns>& histories);

/// Gives the latest change of each property.
std::vector<HostChange> traitChanges(const HostRuns& history);

}  // namespace ncclprobe::diagnosis
