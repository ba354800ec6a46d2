#include "repro/bisect/watched_run.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <fstream>

#include "base/text.hpp"
#include "repro/workers/permissions.hpp"
#include "schema/watcher_notes.hpp"
#include "watchdog/procfs.hpp"

namespace ncclprobe::repro {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostOutputAtOnce = 4 << 20;

/// The first member may choose only among the libraries that this member's own flags name or that its host has.
void checkOrder(const BisectSetup& setup, const Order& order) {
  if (const auto refused = firstRefused(order.settings, setup.environment, false))
    throw Error(ErrorKind::Usage, fmt::format("another host may not set {} here", *refused));
  if (!order.nccl_lib.empty() && std::ranges::count(setup.options.nccl_libs, order.nccl_lib) == 0 &&
      std::ranges::count(setup.libraries, order.nccl_lib, &Library::path) == 0)
    throw Error(ErrorKind::Library, order.nccl_lib + " is not among this host's copies of NCCL");
}

Environment jobEnvironment(const BisectSetup& setup, const Order& order, const fs::path& logs,
                           const std::string& socket) {
  Environment environment = applied(setup.environment, order.settings);
  environment["NCCL_DEBUG"] = "INFO";
  environment["NCCL_DEBUG_SUBSYS"] = "INIT,ENV,GRAPH,P2P,SHM,NET,NVLS";
  environment["NCCL_DEBUG_FILE"] = logs / "%p";
  // torchrun's store outlives a run, and would give the next one the ids of communicators that are gone.
  if (lookup(environment, "TORCHELASTIC_USE_AGENT_STORE") == "True" && order.store_port > 0) {
    environment["TORCHELASTIC_USE_AGENT_STORE"] = "False";
    environment["MASTER_PORT"] = std::to_string(order.store_port);
  }
  if (!order.nccl_lib.empty()) {
    std::string& preloaded = environment["LD_PRELOAD"];
    preloaded = preloaded.empty() ? order.nccl_lib : order.nccl_lib + ":" + preloaded;
  }
  return watchdog::withRecorder(environment, setup.recorder_library, socket, !setup.has_own_profiler);
}

/// The keeper itself loads no library of the job's, or it would look like a rank.
watchdog::ChildProcess startKeeper(const BisectSetup& setup, const Order& order, Environment environment, int output) {
  checkOrder(setup, order);
  std::vector<std::string> command = setup.keeper;
  command.push_back(environment.extract("LD_PRELOAD").mapped());
  command.insert(command.end(), setup.options.command.begin(), setup.options.command.end());
  return {command, environment, {output, output}};
}

watchdog::WatchDeadlines deadlinesOf(const Order& order) {
  return {Seconds(order.stall_timeout), Seconds(order.init_timeout)};
}

std::string endOf(const std::string& text) {
  constexpr size_t kMostBytes = 128 << 10;
  return text.size() <= kMostBytes ? text : text.substr(text.find('\n', text.size() - kMostBytes) + 1);
}

}  // namespace

WatchedRun::LogFolder::LogFolder() {
  std::string name = fs::absolute(fs::temp_directory_path()) / "ncclprobe-logs-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw systemError("cannot make a folder for NCCL's logs, " + name);
  path_ = name;
}

WatchedRun::LogFolder::~LogFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

WatchedRun::WatchedRun(const BisectSetup& setup, const Order& order) : WatchedRun(setup, order, {}) {}

WatchedRun::WatchedRun(const BisectSetup& setup, const Order& order, watchdog::RecorderSocket socket)
    : keeper_(startKeeper(setup, order, jobEnvironment(setup, order, logs_.path(), socket.name()), pipe_.writer.get())),
      tracker_(std::move(socket), keeper_.pid(), deadlinesOf(order)),
      sampler_(setup.sampler, deadlinesOf(order)) {
  pipe_.writer = {};
}

/// Killing the keeper would leave the job's processes behind, so it gets the time to end them.
WatchedRun::~WatchedRun() {
  stop();
  const auto gone = [&] {
    std::string unread;
    readAvailable(pipe_.reader.get(), unread, kMostOutputAtOnce);
    return keeper_.exitStatus().has_value();
  };
  waitUntil(gone, kJobEndingCap, Seconds(0.02));
  endOrphanedRanks();
}

/// There are none, unless the keeper itself was killed.
void WatchedRun::endOrphanedRanks() {
  const auto noneLeft = [&] {
    tracker_.update(Seconds(0));
    bool none = true;
    for (const watchdog::RecordedProcess& rank : tracker_.processes()) {
      if (rank.gone()) continue;
      none = false;
      for (const watchdog::ProcessId& process : watchdog::processTree(rank.notes().pid)) kill(process.pid, SIGKILL);
    }
    return none;
  };
  waitUntil(noneLeft, Seconds(10), Seconds(0.05));
}

void WatchedRun::stop() const { keeper_.signal(SIGTERM); }

void WatchedRun::readOutput() {
  std::string text;
  readAvailable(pipe_.reader.get(), text, kMostOutputAtOnce);
  output_.append(text);
}

RunState WatchedRun::update() {
  if (state_.exit) return state_;
  const std::optional<ExitStatus> exit = keeper_.exitStatus();
  readOutput();
  const bool resumed = tracker_.update(Seconds(0));
  const WatchSampler::News news = sampler_.update(tracker_);
  const bool stillAlarmed = state_.alarmed && !resumed && news != WatchSampler::News::Resumed;
  state_ = {.processes = tracker_.processes().size(),
            .alarmed = stillAlarmed || tracker_.hasNewStall() || news == WatchSampler::News::Stalled,
            .exit = exit};
  for (const watchdog::RecordedProcess& process : tracker_.processes()) {
    state_.calls += process.header().calls;
    state_.progress += process.header().progress;
    state_.failures += process.header().failures + (process.gone() ? 1 : 0);
    if (process.gone()) continue;
    state_.waited = std::max(state_.waited, process.notes().waited);
    if (process.header().creating == 0) state_.call_waited = std::max(state_.call_waited, process.notes().waited);
  }
  if (exit) {
    tracker_.noteEnd(*exit);
    sampler_.noteEnd(tracker_, *exit);
  }
  return state_;
}

RunRecords WatchedRun::collect(bool standsStill, bool asksRas) {
  if (standsStill && !state_.exit) tracker_.noteStacks(sampler_.sampleAtAlarm(tracker_, tracker_.noteAlarm(), asksRas));
  update();
  WatcherNotes notes{.version = kRecordingVersion, .host = thisHost(), .finished = true, .exit = state_.exit};
  tracker_.describe(notes);
  sampler_.describe(notes);
  RunRecords records{.notes = notesText(notes), .output = endOf(output_.text())};
  for (const watchdog::RecordedProcess& process : tracker_.processes()) records.records.push_back(process.snapshot());
  addLogs(records);
  return records;
}

/// A log that is no recorded process's own, as in a container with other process ids, still counts.
void WatchedRun::addLogs(RunRecords& records) const {
  const std::vector<watchdog::RecordedProcess>& processes = tracker_.processes();
  records.digests.resize(processes.size());
  evidence::WorkerLog rest;
  std::error_code ignored;
  for (const fs::directory_entry& file : fs::directory_iterator(logs_.path(), ignored)) {
    if (!file.is_regular_file(ignored)) continue;
    const auto owner = std::ranges::find(processes, file.path().filename().string(),
                                         [](const auto& process) { return std::to_string(process.notes().pid); });
    evidence::WorkerLog own;
    std::ifstream stream(file.path());
    for (std::string line; std::getline(stream, line);) (owner == processes.end() ? rest : own).append(line + "\n");
    if (owner == processes.end()) continue;
    records.digests[owner - processes.begin()] = own.digest();
    if (records.nccl_log.empty() || !own.digest().warnings.empty()) records.nccl_log = endOf(own.text());
  }
  records.digests.insert(records.digests.end(), {rest.digest(), output_.digest()});
}

void WatchedRun::postponeAlarm() {
  state_.alarmed = false;
  tracker_.postponeAlarm();
  sampler_.postponeAlarm();
}

}  // namespace ncclprobe::repro
