#pragma once

#include <optional>
#include <set>
#include <vector>

#include "repro/stages/probe_run.hpp"

namespace ncclprobe::repro {

/// Workers that create their CUDA context before a trial needs it. A spare has not loaded NCCL, so it can still take
/// any trial's settings and library. What happens to it before then is no evidence.
class SpareWorkers {
 public:
  explicit SpareWorkers(ProbeRun& probe) : probe_(probe) {}

  /// Starts one for each of these ranks that has none and has room. It does not wait.
  void start(const std::vector<int>& ranks);
  /// Waits until all are ready. One that failed is stopped, and its rank gets no further spare.
  void awaitReady(const Deadlines& deadlines);
  /// Gives up the rank's spare, if it has one.
  std::optional<WorkerId> take(int rank);
  /// Kills all of them in the background.
  void kill();

 private:
  ProbeRun& probe_;
  std::optional<std::set<int>> withRoom_;
  RankWorkers spares_;
};

}  // namespace ncclprobe::repro
