#pragma once

#include <optional>

#include "repro/workers/worker_pool.hpp"

// Runs nvidia-smi for a vendor. It can hang for good on a broken driver, so a worker starts it and waits with a cap.
namespace ncclprobe::repro {

/// Gives the output of kGpuQueries on the hosts of these ranks, or a file that says why there is none.
std::vector<Attachment> queryGpus(WorkerPool& pool, const std::vector<int>& ranks, Seconds budget);

/// The worker's side. It gives nothing unless `request` is one of those commands, and throws if that does not end.
std::optional<std::string> answerGpuQuery(const std::string& request);

}  // namespace ncclprobe::repro
