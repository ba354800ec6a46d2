#pragma once

#include <filesystem>
#include <functional>

#include "base/clock.hpp"
#include "model/report.hpp"
#include "model/watcher.hpp"

namespace ncclprobe::repro {

struct AttachOptions {
  std::vector<std::string> sampler;  ///< As in SampleRequest.
  std::vector<int> pids;
  std::optional<std::string> slurm_job;  ///< Only this job's processes are taken.
  Seconds window{3};
};

/// These are called in the one process that gives the verdict.
struct AttachOutput {
  std::function<void()> check;  ///< Throws ErrorKind::Usage if the report could not go where the user wants it.
  std::function<void(Report&, const std::vector<WatcherNotes>& hosts)> conclude;
};

/// Observes the job on this host, joins the hosts that a launcher has started this on, and exits with the verdict's
/// code.
[[noreturn]] void attach(const AttachOptions& options, const AttachOutput& output);

/// Saves what the hosts saw as a recording, in the place of an earlier attach's. Throws ErrorKind::System.
void saveSamples(const std::filesystem::path& folder, const std::vector<WatcherNotes>& hosts);

}  // namespace ncclprobe::repro
