#include "repro/stages/spare_workers.hpp"

#include <utility>

#include "repro/stages/worker_room.hpp"

namespace ncclprobe::repro {

void SpareWorkers::start(const std::vector<int>& ranks) {
  if (!withRoom_) withRoom_ = ranksWithRoomForSpares(probe_.evidence());
  for (int rank : ranks) {
    if (withRoom_->contains(rank) && !spares_.contains(rank)) spares_[rank] = probe_.startSpare(rank);
  }
}

void SpareWorkers::awaitReady(const Deadlines& deadlines) {
  std::vector<std::vector<WorkerId>> each;
  for (const auto& [rank, worker] : spares_) each.push_back({worker});
  RankWorkers failed;
  for (const BatchResult& result : probe_.pool().await(each, Stage::Init, deadlines)) {
    if (!result.incident) continue;
    const int rank = result.incident->groups.front().ranks.front();
    if (withRoom_) withRoom_->erase(rank);
    failed.insert(spares_.extract(rank));
  }
  if (!failed.empty()) probe_.stop(failed);
}

std::optional<WorkerId> SpareWorkers::take(int rank) {
  const auto spare = spares_.extract(rank);
  return spare ? std::optional(spare.mapped()) : std::nullopt;
}

void SpareWorkers::kill() { probe_.kill(std::exchange(spares_, {})); }

}  // namespace ncclprobe::repro
