#include "repro/workers/worker_pool.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <list>
#include <utility>

#include "model/report.hpp"
#include "model/wording.hpp"

namespace ncclprobe::repro {

void nameMachinesApart(std::vector<RankInfo>& infos) {
  std::map<std::string, std::map<std::string, size_t>> machinesByName;
  for (RankInfo& info : infos) {
    if (info.boot_id.empty()) continue;
    auto& machines = machinesByName[info.host];
    const size_t number = machines.try_emplace(info.boot_id, machines.size() + 1).first->second;
    if (number > 1) info.host += fmt::format("#{}", number);
  }
}

WorkerPool::WorkerPool(Router& router, const Deadlines& deadlines, Instant budgetEnd, WaitListener onWait)
    : router_(router),
      deadlines_(deadlines),
      budgetEnd_(budgetEnd),
      onWait_(std::move(onWait)),
      ping_{.exit_code = exitCode(Status::Untested)},
      heardAt_(router.world().size) {}

std::vector<RankInfo> WorkerPool::awaitRanks() {
  while (infos_.size() < heardAt_.size()) listen();
  std::vector<RankInfo> infos;
  infos.reserve(infos_.size());
  for (auto& [rank, info] : infos_) infos.push_back(std::move(info));
  nameMachinesApart(infos);
  for (const RankInfo& info : infos) machines_.insert(info.host);
  return infos;
}

WorkerId WorkerPool::start(int rank, Settings settings, bool spare) {
  const WorkerId id = ++lastWorker_;
  workers_[id] = {.rank = rank};
  router_.send(rank, {.kind = CommandKind::Start, .worker = id, .settings = std::move(settings), .spare = spare});
  return id;
}

std::vector<BatchResult> WorkerPool::perform(const std::vector<Batch>& batches, Stage stage, const Deadlines& deadlines,
                                             std::function<void()> onStandstill) {
  std::vector<std::vector<WorkerId>> groups;
  for (const Batch& batch : batches) {
    std::vector<WorkerId>& group = groups.emplace_back();
    for (const auto& [id, request] : batch) {
      submit(id, request);
      group.push_back(id);
    }
  }
  return await(groups, stage, deadlines, std::move(onStandstill));
}

void WorkerPool::submit(WorkerId id, const Request& request) {
  WorkerView& worker = workers_.at(id);
  worker.reply.reset();
  worker.changed_at = time_ = clock_.tick();
  worker.in_background = request.task == Task::StandBy;
  Command command{.kind = CommandKind::Perform, .worker = id, .request = request};
  command.request.launch_rank = worker.rank;
  router_.send(worker.rank, command);
}

std::vector<BatchResult> WorkerPool::await(const std::vector<std::vector<WorkerId>>& groups, Stage stage,
                                           const Deadlines& deadlines, std::function<void()> onStandstill) {
  std::list<std::pair<size_t, WorkerGroup>> running;
  for (const std::vector<WorkerId>& ids : groups) {
    WorkerGroup& group = running.emplace_back(running.size(), WorkerGroup{}).second;
    for (WorkerId id : ids) group.push_back(&workers_.at(id));
  }
  std::vector<BatchResult> results(groups.size());
  const auto conclude = [&](const std::pair<size_t, WorkerGroup>& entry) {
    const auto& [index, group] = entry;
    if (!settled(group, deadlines, time_)) return false;
    results[index].incident = assess(group, stage, deadlines, time_);
    for (const WorkerView* worker : group) {
      if (worker->reply) results[index].replies[worker->rank] = *worker->reply;
    }
    return true;
  };
  const auto still = [&](const auto& entry) { return standsStill(entry.second, deadlines, time_); };
  for (running.remove_if(conclude); !running.empty(); running.remove_if(conclude)) {
    if (onStandstill && std::ranges::all_of(running, still)) std::exchange(onStandstill, {})();
    announceWait(running.front().second, deadlines);
    listen();
  }
  return results;
}

std::map<int, WorkerDump> WorkerPool::gather(const std::map<WorkerId, DumpRequest>& wanted) {
  for (const auto& [id, parts] : wanted) {
    awaited_.insert(id);
    router_.send(workers_.at(id).rank, {.kind = CommandKind::Gather, .worker = id, .wanted = parts});
  }
  while (!awaited_.empty()) listen();
  return std::exchange(gathered_, {});
}

void WorkerPool::kill(const std::vector<WorkerId>& workers) {
  for (WorkerId id : workers) {
    workers_.at(id).in_background = true;
    sendStop(id);
  }
}

std::vector<int> WorkerPool::stop(const std::vector<WorkerId>& workers) {
  for (WorkerId id : workers) sendStop(id);
  while (!dying_.empty()) listen();
  return std::exchange(unkillable_, {});
}

void WorkerPool::sendStop(WorkerId id) {
  dying_.insert(id);
  router_.send(workers_.at(id).rank, {.kind = CommandKind::Stop, .worker = id});
}

void WorkerPool::setFallback(int exitCode, std::string folder) {
  if (exitCode == ping_.exit_code && folder == ping_.folder) return;
  ping_.exit_code = exitCode;
  ping_.folder = std::move(folder);
  ping();
}

void WorkerPool::shutDown(int exitCode, bool together, const std::string& verdict) {
  constexpr size_t kLongestVerdict = 8192;
  // Rank 0 is told last, because its agent ends the process that this thread runs in.
  for (int rank = router_.world().size - 1; rank >= 0; --rank) {
    router_.send(rank, {.kind = CommandKind::Exit,
                        .exit_code = exitCode,
                        .together = together,
                        .verdict = verdict.substr(0, kLongestVerdict)});
  }
}

void WorkerPool::ping() {
  for (int rank = 0; rank < router_.world().size; ++rank) router_.send(rank, ping_);
}

void WorkerPool::listen() {
  if (time_ - pingedAt_ > 4 * heartbeatPeriod(router_.world().size)) {
    pingedAt_ = time_;
    ping();
    checkContact();
  }
  waitForInput({router_.events().descriptor()}, Seconds(0.05));
  const std::vector<launch::Message> events = router_.events().takeAll();
  time_ = clock_.tick();
  std::optional<std::pair<int, std::string>> signalled;
  for (const auto& [rank, bytes] : events) {
    Event event = decode<Event>(bytes);
    if (event.kind == EventKind::Signalled && !signalled) signalled = {rank, event.text};
    record(rank, std::move(event));
  }
  if (signalled) endAfterSignal(signalled->first, signalled->second);
  if (now() > budgetEnd_) end(Interruption::Budget, "the time budget ran out");
}

void WorkerPool::record(int rank, Event event) {
  heardAt_.at(rank) = time_;
  if (event.kind == EventKind::Hello)
    infos_[rank] = {std::move(event.text), std::move(event.settings), std::move(event.boot_id)};
  if (event.kind == EventKind::GaveUp) end(Interruption::ContactLost, event.text);
  if (event.kind == EventKind::Unable) end(Interruption::InternalError, fmt::format("rank {} {}", rank, event.text));
  const auto found = workers_.find(event.worker);
  if (found == workers_.end()) return;
  WorkerView& worker = found->second;
  if (event.kind == EventKind::Gathered) {
    if (awaited_.erase(event.worker) > 0) gathered_[rank] = std::move(event.gathered).value_or(WorkerDump{});
  } else if (event.kind == EventKind::Stopped) {
    if (event.unkillable) unkillable_.push_back(rank);
    dying_.erase(event.worker);
    workers_.erase(found);
  } else {
    const bool moved = event.kind != EventKind::Status || event.step != worker.step || event.stopped != worker.stopped;
    if (moved) worker.changed_at = time_;
    worker.heard_at = time_;
    worker.step = event.step;
    worker.stopped = event.stopped;
    worker.silence = Seconds(event.silence);
    worker.rdma = event.rdma;
    worker.p2p_peers = std::move(event.p2p_peers);
    if (event.reply) worker.reply = std::move(event.reply);
    if (event.kind == EventKind::Died) worker.death = event.text;
  }
}

/// Ranks that give up on a stopped rank 0 have the launcher wake it and signal it. What they said is the real reason,
/// but it may never arrive.
void WorkerPool::endAfterSignal(int rank, const std::string& signal) {
  constexpr Seconds kForLastWords{0.3};
  const std::string got = fmt::format("rank {} got a signal ({})", rank, signal);
  const Seconds pause = clock_.recentPause();
  if (pause <= deadlines_.contact / 2) end(Interruption::Signal, got);
  for (const Instant until = now() + kForLastWords; now() < until;) {
    waitForInput({router_.events().descriptor()}, until - now());
    for (const auto& [sender, bytes] : router_.events().takeAll()) record(sender, decode<Event>(bytes));
  }
  end(Interruption::Signal, fmt::format("rank 0 did not run for {:.0f} s, and then {}", pause.count(), got));
}

void WorkerPool::checkContact() {
  std::vector<int> silent;
  for (int rank = 0; rank < router_.world().size; ++rank) {
    // Ranks that fell silent together are reported together.
    if (time_ - heardAt_[rank] > deadlines_.contact / 2) silent.push_back(rank);
  }
  if (time_ - std::ranges::min(heardAt_) > deadlines_.contact) {
    end(Interruption::ContactLost,
        fmt::format("rank 0 heard nothing from {} for {:.0f} s", describeRanks(silent), deadlines_.contact.count()));
  }
}

void WorkerPool::announceWait(const WorkerGroup& group, const Deadlines& deadlines) {
  constexpr Seconds kAnnounceEvery{10};
  const Seconds waited = time_ - lastProgress(group);
  if (waited < kAnnounceEvery || time_ - announcedAt_ < kAnnounceEvery) return;
  announcedAt_ = time_;
  onWait_(waitName_.value_or(describe(groupSteps(group).front())), waited, stallLimit(group, deadlines));
}

void WorkerPool::end(Interruption reason, const std::string& detail) const {
  WorkerGroup everyone;
  for (const auto& [id, worker] : workers_) {
    if (!worker.in_background) everyone.push_back(&worker);
  }
  throw RunEnded({reason, detail, groupSteps(everyone)});
}

}  // namespace ncclprobe::repro
