#pragma once

#include <filesystem>
#include <functional>

#include "model/report.hpp"
#include "watchdog/job_tracker.hpp"

namespace ncclprobe::repro {

struct WatchOptions {
  std::vector<std::string> command;
  std::optional<std::string> folder;  ///< Without it, `watch` chooses a folder and keeps it only after a fault.
  bool overwrite = false;
  bool kill_on_hang = false;
  watchdog::WatchDeadlines deadlines;
  std::filesystem::path recorder_library;
  bool has_own_profiler = false;     ///< NCCL loads only one profiler plugin, and the job's own stays in place.
  std::vector<std::string> sampler;  ///< As in SampleRequest.
};

/// How `watch` words and saves a report. The functions that write may throw Error.
struct WatchOutput {
  std::function<std::string(const Report&, const std::string& location)> verdict_text;
  /// Replaces the report in the folder, and returns the location to show the user.
  std::function<std::string(Report&, const std::filesystem::path& folder, bool withBundle)> save_report;
  std::function<void(const std::filesystem::path& folder)> remove_report;
};

/// Runs the command with the recorder loaded, and returns the status to exit with.
/// Throws ErrorKind::Usage if the folder that the user named holds an older run.
ExitStatus watchJob(const WatchOptions& options, const WatchOutput& output);

}  // namespace ncclprobe::repro
