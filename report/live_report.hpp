#pragma once

#include <cstdio>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "model/observer.hpp"

namespace ncclprobe::report {

struct OutputOptions {
  std::optional<std::string> folder;
  bool overwrite = false;
  bool json = false;
  bool redact = false;
  bool verbose = false;
  bool nagios = false;
  std::optional<std::string> prometheus;
  std::optional<std::string> termination_log;

  /// Where text for people goes. Standard output belongs to a format for machines, if one was asked for.
  [[nodiscard]] std::FILE* textStream() const { return json || nagios ? stderr : stdout; }
};

/// Prints the verdict of a finished report, and its JSON if that was asked for.
void printVerdict(const Report& report, const std::string& location, const OutputOptions& options);

/// Diagnoses the evidence. `folder` is where the report goes, or empty.
using Diagnose = std::function<Report(Evidence evidence, const std::string& folder)>;

/// Gives the observer that shows a probe's progress, keeps a partial report on disk, and writes the final one.
/// With `namesHost`, the report's location includes this host, for a user who sits at another one.
std::unique_ptr<Observer> makeLiveReport(OutputOptions options, bool simulated, bool namesHost, Diagnose diagnose);

}  // namespace ncclprobe::report
