#pragma once

#include <optional>
#include <string>
#include <vector>

#include "app/flags.hpp"
#include "model/plan.hpp"

namespace ncclprobe::app {

struct OutputOptions {
  std::optional<std::string> folder;
  bool overwrite = false;
  bool json = false;
  bool redact = false;
  bool nagios = false;
  std::optional<std::string> prometheus;
};

std::vector<Flag> outputFlags(OutputOptions& options);

struct ProbeOptions {
  Plan plan;
  OutputOptions output;
  std::optional<int> local_ranks;
  std::string python;
  std::optional<std::string> simulate;
  bool help = false;
  bool version = false;
};

/// Throws ErrorKind::Usage.
ProbeOptions parseProbeOptions(const Arguments& arguments);
std::string probeHelp();
/// The flags that make sense for a replay: all but those that shape the sweep.
std::vector<Flag> replayFlags(ProbeOptions& options);

}  // namespace ncclprobe::app
