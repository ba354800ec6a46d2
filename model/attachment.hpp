#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

// The files that a run puts into the evidence folder, and their names.
namespace ncclprobe {

/// Text that goes into the evidence folder as it is.
struct Attachment {
  std::string path;  ///< Made by us; never holds text from a host.
  std::string content;
};

/// The folder of the trial that has this index in the evidence.
inline std::string trialFolder(size_t index) { return "trial-" + std::to_string(index + 1); }
/// The folder of the host whose first rank this is.
inline std::string hostFolder(int rank) { return "host-of-rank-" + std::to_string(rank); }

/// A command whose output a vendor asks for, and its file in a host's folder.
struct GpuQuery {
  const char* command;
  const char* file;
};
inline constexpr std::array kGpuQueries{GpuQuery{"nvidia-smi -q", "nvidia-smi-q.txt"},
                                        GpuQuery{"nvidia-smi topo -m", "nvidia-smi-topo.txt"}};
/// This file in a host's folder says why a query has no output.
inline constexpr const char* kNotCollectedFile = "not-collected.txt";

/// This file lies beside a redacted report, and undoes the redaction. It is never read as a log.
inline constexpr const char* kKeyFile = "redaction-key.txt";

/// Runs those commands on the hosts of these ranks, within a deadline, and gives the files.
using QueryHosts = std::function<std::vector<Attachment>(const std::vector<int>& ranks)>;

}  // namespace ncclprobe
