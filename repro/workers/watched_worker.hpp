#pragma once

#include <functional>
#include <future>
#include <string>
#include <vector>

#include "evidence/worker_log.hpp"
#include "repro/workers/protocol.hpp"
#include "watchdog/worker_process.hpp"

namespace ncclprobe::repro {

/// The commands that start this program as a worker and as a stack unwinder.
struct HelperCommands {
  std::vector<std::string> worker;
  std::vector<std::string> unwinder;
  bool simulated = false;  ///< Whether this rank's own command line has --simulate.
};

/// One worker of an agent. It passes requests in, and turns what happens into events. No call blocks.
class WatchedWorker {
 public:
  using Notify = std::function<void(const Event&)>;

  WatchedWorker(uint64_t id, const HelperCommands& commands, const Environment& environment, Seconds heartbeat,
                Notify notify);

  void perform(const Request& request);
  /// Has a spare change its environment to this one. It answers as to any request.
  void configure(const Environment& environment);
  void gather(const DumpRequest& wanted);
  void kill();
  /// Sends the events that are due. Returns false once a killed worker is gone, or has outlived the wait for it.
  bool poll();

  [[nodiscard]] std::vector<int> descriptors() const { return process_.descriptors(); }
  [[nodiscard]] bool spare() const { return lastTask_ == Task::StandBy; }
  [[nodiscard]] Step step() const { return process_.step(); }
  [[nodiscard]] std::string log() const { return log_.text(); }

 private:
  [[nodiscard]] Event event(EventKind kind) const;
  void readLog();
  void relayWork();

  uint64_t id_;
  std::vector<std::string> unwinder_;
  Seconds heartbeat_;
  Notify notify_;
  RankFacts facts_;  ///< Its settings and, once it has answered, its identity.
  int rasPort_;
  Environment environment_;
  watchdog::WorkerProcess process_;
  evidence::WorkerLog log_;
  std::future<WorkerDump> gathering_;
  Step reported_;
  Instant reportedAt_;
  std::optional<Instant> killedAt_;
  std::optional<Task> lastTask_;
  bool busy_ = false;
  bool died_ = false;
};

}  // namespace ncclprobe::repro
