#include "repro/workers/watched_worker.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "schema/fields.hpp"
#include "watchdog/dump.hpp"

namespace ncclprobe::repro {
namespace {

constexpr Seconds kStackCap{4};
constexpr Seconds kRasCap{12};   // RAS itself waits up to 10 s for a stopped peer.
constexpr Seconds kKillCap{20};  // The driver needs seconds to release a large context.

/// These change what NCCL tells us, not what it does.
Environment withTracing(Environment environment, int rasPort) {
  environment["NCCL_DEBUG"] = "INFO";
  environment["NCCL_DEBUG_FILE"] = watchdog::kWorkerOutputPath;
  environment["NCCL_TOPO_DUMP_FILE"] = watchdog::kWorkerScratchPath;
  environment["NCCL_SET_THREAD_NAME"] = "1";
  // On the default port another job, or another trial, could answer our query.
  if (rasPort != 0) environment["NCCL_RAS_ADDR"] = fmt::format("127.0.0.1:{}", rasPort);
  return environment;
}

Settings changesBetween(const Environment& before, const Environment& after) {
  Settings changes;
  for (const auto& [key, value] : before) {
    if (!after.contains(key)) changes[key] = std::nullopt;
  }
  for (const auto& [key, value] : after) {
    if (lookup(before, key) != value) changes[key] = value;
  }
  return changes;
}

}  // namespace

WatchedWorker::WatchedWorker(uint64_t id, const HelperCommands& commands, const Environment& environment,
                             Seconds heartbeat, Notify notify)
    : id_(id),
      unwinder_(commands.unwinder),
      heartbeat_(heartbeat),
      notify_(std::move(notify)),
      facts_{.settings = reportableSettings(environment)},
      rasPort_(watchdog::freeLoopbackPort()),
      environment_(withTracing(environment, rasPort_)),
      process_(commands.worker, environment_) {}

void WatchedWorker::perform(const Request& request) {
  if (std::exchange(lastTask_, request.task) == Task::Teardown) {
    readLog();
    log_.beginTrial();
  }
  busy_ = true;
  process_.send(encode(request));
}

void WatchedWorker::configure(const Environment& environment) {
  facts_.settings = reportableSettings(environment);
  rasPort_ = watchdog::freeLoopbackPort();  // The last trial may have taken the one that was free at the start.
  const Environment before = std::exchange(environment_, withTracing(environment, rasPort_));
  perform({.task = Task::Configure, .settings = changesBetween(before, environment_)});
}

void WatchedWorker::readLog() {
  for (int reads = 0; reads < 4; ++reads) log_.append(process_.readOutput());  // Four reads empty a full pipe.
}

void WatchedWorker::gather(const DumpRequest& wanted) {
  readLog();
  WorkerDump gathered{.digest = log_.digest()};
  if (wanted.log) gathered.log = log_.text();
  if (wanted.topology) gathered.topology = process_.readScratch();
  if (died_ || (!wanted.stacks && !wanted.ras)) {
    notify_({.kind = EventKind::Gathered, .worker = id_, .gathered = std::move(gathered)});
    return;
  }
  gathering_ = std::async(std::launch::async, [gathered, wanted, pid = process_.pid(), this]() mutable {
    if (wanted.stacks) gathered.process = watchdog::dumpProcess(pid, unwinder_, kStackCap);
    if (wanted.ras && rasPort_ != 0) gathered.ras = watchdog::queryRas({rasPort_}, kRasCap);
    return gathered;
  });
}

void WatchedWorker::kill() {
  if (killedAt_) return;
  killedAt_ = now();
  log_.append(process_.readOutput());
  process_.kill(log_.shmFiles());
}

bool WatchedWorker::poll() {
  log_.append(process_.readOutput());
  if (gathering_.valid() && gathering_.wait_for(Seconds(0)) == std::future_status::ready) {
    notify_({.kind = EventKind::Gathered, .worker = id_, .gathered = gathering_.get()});
  }
  if (!killedAt_) {
    relayWork();
    return true;
  }
  const bool gone = process_.waitUntilGone(Seconds(0));
  if (gathering_.valid() || (!gone && since(*killedAt_) < kKillCap)) return true;
  // The log's last lines may name files that the worker made while it was being stopped.
  log_.append(process_.readOutput());
  process_.kill(log_.shmFiles());
  notify_({.kind = EventKind::Stopped, .worker = id_, .unkillable = !gone});
  return false;
}

void WatchedWorker::relayWork() {
  while (const auto message = process_.receive()) {
    busy_ = false;
    Event answer = event(EventKind::Reply);
    answer.reply = decode<Reply>(*message);
    if (answer.reply->identity) facts_.identity = *answer.reply->identity;
    notify_(answer);
  }
  if (died_) return;
  if (const auto status = process_.exitStatus()) {
    died_ = true;
    Event death = event(EventKind::Died);
    death.text = "the worker ended with " + describe(*status);
    notify_(death);
  } else if (busy_ && since(reportedAt_) >= (process_.step() == reported_ ? heartbeat_ : heartbeat_ / 4)) {
    const Event progress = event(EventKind::Status);
    reported_ = progress.step;
    reportedAt_ = now();
    notify_(progress);
  }
}

Event WatchedWorker::event(EventKind kind) const {
  const bool overRdma = std::ranges::any_of(
      log_.digest().transports, [](const std::string& transport) { return transport.starts_with("NET/IB"); });
  const Step step = process_.step();
  return {.kind = kind,
          .worker = id_,
          .step = step,
          .stopped = !died_ && process_.stopped(),
          .silence = process_.silence().count(),
          .rdma = overRdma ? rdmaRetriesOf(facts_) : RdmaRetries{},
          .p2p_peers = isFirstCollective(step) ? log_.p2pPeers() : std::set<int>{}};
}

}  // namespace ncclprobe::repro
