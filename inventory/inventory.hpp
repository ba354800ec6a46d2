#pragma once

#include <functional>

#include "inventory/machine.hpp"
#include "model/sample.hpp"
#include "model/work.hpp"

namespace ncclprobe::inventory {

/// A thread that is stuck in NVML is left behind, so this runs in a worker.
HostFacts inspectHost(const Machine& machine);

/// Reads what changes while a job runs. It blocks if NVML does.
HostActivity readActivity(const Machine& machine);

/// Reads the facts of the calling process.
ProcessFacts inspectProcess(const Machine& machine);

/// Tells whether a setting, or a library with the default name, gives NCCL a profiler plugin.
bool namesProfilerPlugin(const Machine& machine);

/// Chooses this host's NCCL, has `load` load it, and adds the facts of this process to the identity in its reply.
/// `named` is the user's own choice of NCCL, if any. Without a machine, no facts of the process are read.
Reply identifyRank(const std::optional<Machine>& machine, const std::string& python, const std::string& named,
                   const std::function<Reply(const std::string& library)>& load);

/// The copies of NCCL that inspectHost() would list.
std::vector<Library> ncclCopies(const Machine& machine);

}  // namespace ncclprobe::inventory
