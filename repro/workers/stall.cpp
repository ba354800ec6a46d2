#include "repro/workers/stall.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "evidence/signatures.hpp"

namespace ncclprobe::repro {
namespace {

constexpr int kNcclRemoteError = 6;
constexpr double kSlowdownAllowed = 4;
constexpr Seconds kGraceAfterFailure{0.3};  // The other workers get this long to report errors of their own.
constexpr Seconds kMissedHeartbeats{0.2};
constexpr size_t kMostGroups = 24;

auto position(const Step& step) { return std::tuple(step.activity, step.operation, step.phase); }

const WorkerView* furthestBehind(const WorkerGroup& group) {
  const WorkerView* last = nullptr;
  for (const WorkerView* worker : group) {
    if (worker->pending() && (last == nullptr || position(worker->step) < position(last->step))) last = worker;
  }
  return last;
}

bool waitsForOthers(const Step& step) { return step.phase == Phase::Calling || step.phase == Phase::Enqueued; }

bool callsNccl(const Step& step) {
  return step.activity == Activity::Init || step.activity == Activity::Collective ||
         step.activity == Activity::Teardown;
}

Seconds frozenAfter(const Deadlines& deadlines) { return std::max(deadlines.stall, Seconds(3)); }

/// One rank's retries hold up all of its group.
RdmaRetries slowestRetries(const WorkerGroup& group) {
  RdmaRetries slowest;
  for (const WorkerView* worker : group) slowest = std::ranges::max(slowest, worker->rdma, {}, &RdmaRetries::wait);
  return slowest;
}

/// Whether all ranks are awake in their first collective, and NCCL sends it over a link that loses writes.
bool hangPredicted(const WorkerGroup& group, const Deadlines& deadlines) {
  const auto waitsAwake = [](const WorkerView* worker) {
    return worker->pending() && isFirstCollective(worker->step) && worker->step.phase == Phase::Enqueued &&
           !worker->stopped && worker->silence < kMissedHeartbeats;
  };
  const auto sendsOverLostLink = [&](const WorkerView* worker) {
    return std::ranges::any_of(worker->p2p_peers, [&](int peer) {
      return peer >= 0 && peer < std::ssize(group) && deadlines.lost_links.contains({worker->rank, group[peer]->rank});
    });
  };
  return !deadlines.lost_links.empty() && std::ranges::all_of(group, waitsAwake) &&
         std::ranges::any_of(group, sendsOverLostLink);
}

/// How long a stalled group should have been given, if the budget allowed less than a healthy one may need. Else 0.
Seconds wantedWait(const WorkerGroup& group, const Deadlines& deadlines) {
  const Step& step = furthestBehind(group)->step;
  if (step.phase != Phase::Enqueued) {
    const bool cut = callsNccl(step) && deadlines.first_init.value_or(kSlowestSoundInit) < kSlowestSoundInit;
    return cut ? 2 * kSlowestSoundInit : Seconds(0);
  }
  const RdmaRetries retries = slowestRetries(group);
  const bool cut = deadlines.longest_stall > Seconds(0) &&
                   std::max(deadlines.stall, deadlines.longest_stall) < Seconds(retries.seconds_each);
  return cut ? retries.wait() : Seconds(0);
}

/// The driver can take seconds to release a killed process, whose peers lose it at once. So after a failure we wait
/// until each other worker has been seen alive or dead.
bool othersAccountedFor(const WorkerGroup& group, const Deadlines& deadlines, Seconds failedAt, Seconds time) {
  if (time - failedAt <= kGraceAfterFailure) return false;
  const auto dead = [](const WorkerView* worker) { return worker->death.has_value(); };
  const auto known = [&](const WorkerView* worker) {
    return !worker->pending() || worker->stopped || worker->heard_at - worker->silence > failedAt + kMissedHeartbeats;
  };
  return time - failedAt > frozenAfter(deadlines) || std::ranges::any_of(group, dead) ||
         std::ranges::all_of(group, known);
}

Role roleOf(const WorkerView& worker, const Deadlines& deadlines, bool othersWait, bool anyDied) {
  if (worker.death) return Role::Crashed;
  if (anyDied && worker.failed()) return Role::LostPeer;  // A dead peer can cause any error, and wrong data too.
  if (worker.reply && worker.reply->mismatch) return Role::SawWrongData;
  if (worker.reply && worker.reply->error) {
    const WorkError& error = *worker.reply->error;
    return error.kind == ErrorKind::Nccl && error.code == kNcclRemoteError ? Role::LostPeer : Role::Failed;
  }
  if (worker.reply) return Role::Finished;
  if (worker.stopped || worker.silence > frozenAfter(deadlines)) return Role::Frozen;
  return othersWait && !waitsForOthers(worker.step) ? Role::Absent : Role::Waiting;
}

template <typename RoleOf>
std::vector<RankGroup> groupBy(const WorkerGroup& group, RoleOf role) {
  std::map<std::tuple<Role, Activity, uint64_t, Phase>, RankGroup> alike;
  for (const WorkerView* worker : group) {
    const Role its = role(*worker);
    auto key = std::tuple_cat(std::tuple(its), position(worker->step));
    if (alike.size() >= kMostGroups && !alike.contains(key)) std::get<uint64_t>(key) = UINT64_MAX;
    const std::string message =
        worker->death.value_or(worker->reply && worker->reply->error ? worker->reply->error->message : "");
    alike.try_emplace(key, RankGroup{its, worker->step, message}).first->second.ranks.push_back(worker->rank);
  }
  std::vector<RankGroup> groups;
  groups.reserve(alike.size());
  for (auto& [key, ranks] : alike) {
    ranks.signs = evidence::signsOfError(ranks.message);
    groups.push_back(std::move(ranks));
  }
  return groups;
}

Outcome outcomeOf(Role role) {
  if (role == Role::Crashed) return Outcome::Crash;
  if (role == Role::Failed || role == Role::LostPeer) return Outcome::Error;
  return role == Role::SawWrongData ? Outcome::Corrupt : Outcome::Hang;
}

}  // namespace

Seconds stallLimit(const WorkerGroup& group, const Deadlines& deadlines) {
  const auto stopped = [](const WorkerView* worker) { return worker->pending() && worker->stopped; };
  if (std::ranges::any_of(group, stopped)) return deadlines.stall;
  // If the last rank has enqueued its operation, all have.
  const WorkerView* last = furthestBehind(group);
  if (last == nullptr) return deadlines.init;
  if (last->step.phase != Phase::Enqueued)
    return callsNccl(last->step) ? deadlines.first_init.value_or(deadlines.init) : deadlines.init;
  const Seconds forRetries = std::min(slowestRetries(group).wait(), deadlines.longest_stall);
  const auto place = [](const Step& step) { return std::tuple(step.activity, step.collective, step.bytes); };
  const bool known = deadlines.known_hang && place(*deadlines.known_hang) == place(last->step);
  Seconds stall = std::max(deadlines.stall, forRetries) / (known ? 2 : 1);
  if (hangPredicted(group, deadlines)) stall = std::min(stall, std::max(deadlines.predicted_stall, forRetries));
  return stall + Seconds(kSlowdownAllowed * last->step.expected_seconds);
}

Seconds lastProgress(const WorkerGroup& group) {
  Seconds latest{0};
  for (const WorkerView* worker : group) latest = std::max(latest, worker->changed_at);
  return latest;
}

bool standsStill(const WorkerGroup& group, const Deadlines& deadlines, Seconds time) {
  const WorkerView* last = furthestBehind(group);
  return last != nullptr && last->step.phase == Phase::Enqueued &&
         time - lastProgress(group) > stallLimit(group, deadlines) / 4;
}

bool settled(const WorkerGroup& group, const Deadlines& deadlines, Seconds time) {
  if (std::ranges::none_of(group, &WorkerView::pending)) return true;
  std::optional<Seconds> failedAt;
  for (const WorkerView* worker : group) {
    if (worker->failed()) failedAt = std::min(worker->changed_at, failedAt.value_or(time));
  }
  if (failedAt) return othersAccountedFor(group, deadlines, *failedAt, time);
  // Silence proves nothing. Only a report from after the deadline shows that a worker has not moved.
  const Seconds deadline = lastProgress(group) + stallLimit(group, deadlines);
  return std::ranges::all_of(
      group, [&](const WorkerView* worker) { return !worker->pending() || worker->heard_at > deadline; });
}

std::optional<Incident> assess(const WorkerGroup& group, Stage stage, const Deadlines& deadlines, Seconds time) {
  const bool anyFailed = std::ranges::any_of(group, &WorkerView::failed);
  if (!anyFailed && std::ranges::none_of(group, &WorkerView::pending)) return std::nullopt;

  // After a failure the wait was too short to call anyone absent.
  const bool othersWait = !anyFailed && std::ranges::any_of(group, [](const WorkerView* worker) {
    return worker->pending() && waitsForOthers(worker->step);
  });
  Incident incident{.stage = stage, .waited_seconds = (time - lastProgress(group)).count()};
  const bool anyDied = std::ranges::any_of(group, [](const WorkerView* worker) { return worker->death.has_value(); });
  incident.groups =
      groupBy(group, [&](const WorkerView& worker) { return roleOf(worker, deadlines, othersWait, anyDied); });
  const RankGroup& first = incident.groups.front();
  incident.outcome = outcomeOf(first.role);
  incident.at = first.step;
  if (!anyFailed && first.role != Role::Frozen) incident.wanted_seconds = wantedWait(group, deadlines).count();
  for (const WorkerView* worker : group) {
    if (worker->rank == first.ranks.front() && worker->reply && !anyDied) incident.mismatch = worker->reply->mismatch;
  }
  return incident;
}

std::vector<RankGroup> groupSteps(const WorkerGroup& group) {
  return groupBy(group, [](const WorkerView& worker) { return worker.pending() ? Role::Waiting : Role::Finished; });
}

}  // namespace ncclprobe::repro
