#pragma once

#include <string>
#include <vector>

#include "repro/live/process_sampler.hpp"

namespace ncclprobe::repro {

struct SampleRequest {
  /// The hidden command that observes. Its arguments are "PID SECONDS DEPTH", "host" or "activity", and each line of
  /// its output is a WatcherNotes that replaces the one before.
  std::vector<std::string> sampler;
  std::vector<int> pids;
  Seconds window{3};
  Depth depth = Depth::Stacks;
  bool asks_about_others = false;  ///< Whether RAS is asked about other hosts. One host of a job is enough for that.
  bool with_host = true;
};

struct Samples {
  std::vector<ProcessSample> processes;
  std::optional<HostSample> host;
};

/// Observes these processes and their host, all at once. It returns a few seconds after the window at the latest.
Samples sampleHost(const SampleRequest& request);

}  // namespace ncclprobe::repro
