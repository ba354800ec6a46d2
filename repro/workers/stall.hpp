#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "model/trial.hpp"
#include "repro/workers/deadlines.hpp"

// Pure functions that decide when a group of workers has stalled, and which of them is to blame.
namespace ncclprobe::repro {

/// The coordinator's picture of one worker. Times are read from the coordinator's AwakeClock.
struct WorkerView {
  int rank = 0;
  Step step;
  bool stopped = false;
  Seconds silence{0};
  std::optional<Reply> reply;  ///< Its answer to the current request.
  std::optional<std::string> death;
  Seconds changed_at{0};
  Seconds heard_at{0};
  RdmaRetries rdma;
  std::set<int> p2p_peers;     ///< Places in its group.
  bool in_background = false;  ///< It is a spare, or dies while the next trial starts.

  [[nodiscard]] bool pending() const { return !reply && !death; }
  [[nodiscard]] bool failed() const { return death || (reply && (reply->error || reply->mismatch)); }
};

using WorkerGroup = std::vector<const WorkerView*>;

/// How long this group may go without progress.
Seconds stallLimit(const WorkerGroup& group, const Deadlines& deadlines);
Seconds lastProgress(const WorkerGroup& group);
/// Whether the group has spent a quarter of its stall limit in one operation that all have enqueued.
bool standsStill(const WorkerGroup& group, const Deadlines& deadlines, Seconds time);
/// Whether there is nothing more to wait for: all have answered, one has failed, or the group has stalled.
bool settled(const WorkerGroup& group, const Deadlines& deadlines, Seconds time);

/// Describes the group's failure. It is empty if every worker answered without an error.
std::optional<Incident> assess(const WorkerGroup& group, Stage stage, const Deadlines& deadlines, Seconds time);
/// Groups the workers by their steps, without blaming any.
std::vector<RankGroup> groupSteps(const WorkerGroup& group);

}  // namespace ncclprobe::repro
