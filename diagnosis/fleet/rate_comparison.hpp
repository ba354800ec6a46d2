#pragma once

#include <unordered_map>

#include "diagnosis/fleet/host_run.hpp"
#include "diagnosis/fleet/outliers.hpp"

namespace ncclprobe::diagnosis {

/// Holds each host's rates against those of similar hosts. Each history is one host's runs, the oldest first.
class RateComparison {
 public:
  explicit RateComparison(const std::vector<HostRuns>& histories);

  /// Gives the most worrying rate of that kind which no later run has measured again.
  [[nodiscard]] std::optional<ComparedRate> compare(const HostRuns& history, RateKind kind) const;

 private:
  [[nodiscard]] ComparedRate compareOne(const HostRuns& history, const HostRun& run, const HostRate& rate) const;

  std::unordered_map<size_t, UsualRate> usual_;  ///< By likeness, from the latest rate of each host.
};

/// Gives the latest rates that are far from the host's own earlier ones.
std::vector<HostChange> rateChanges(const HostRuns& history);

/// "peer copy", "network card" or "allreduce", and then the part: "peer copy (GPU 2 to GPU 5)".
std::string describeRate(RateKind kind, const std::string& part);

}  // namespace ncclprobe::diagnosis
