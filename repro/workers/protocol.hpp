#pragma once

#include <optional>
#include <set>
#include <string>

#include "base/clock.hpp"
#include "base/environment.hpp"
#include "evidence/worker_log.hpp"
#include "model/process.hpp"
#include "model/step.hpp"
#include "model/work.hpp"
#include "repro/workers/deadlines.hpp"
#include "repro/workers/router.hpp"
#include "schema/fields.hpp"

// The messages between the coordinator, which runs on rank 0, and each rank's agent.
namespace ncclprobe::repro {

/// What to collect from a worker. The digest of its log is always collected.
struct DumpRequest {
  bool stacks = false;
  bool log = false;
  bool topology = false;
  bool ras = false;
};

struct WorkerDump {
  evidence::LogDigest digest;
  std::optional<ProcessDump> process;
  std::string log;
  std::string topology;
  std::string ras;
};

enum class CommandKind { Ping, Start, Perform, Gather, Stop, Exit };

/// Goes from the coordinator to an agent. A member's comment names the kinds that use it.
struct Command {
  CommandKind kind = CommandKind::Ping;
  uint64_t worker = 0;   ///< Unique in the run, so that a late event of an earlier worker is dropped.
  Settings settings;     ///< Start
  bool spare = false;    ///< Start: the run goes on if this worker cannot be started.
  Request request;       ///< Perform
  DumpRequest wanted;    ///< Gather
  int exit_code = 0;     ///< Exit, and Ping for the code so far.
  bool together = true;  ///< Exit: all ranks still answer, so they can disconnect together.
  std::string folder;    ///< Ping: the report's folder, for an agent that later loses contact.
  std::string verdict;   ///< Exit: as rank 0 has shown it.
};
Fields fieldsOf(Command& it);

enum class EventKind { Hello, Alive, Status, Reply, Died, Gathered, Stopped, Signalled, Unable, GaveUp };

/// Goes from an agent to the coordinator.
struct Event {
  EventKind kind = EventKind::Alive;
  uint64_t worker = 0;
  Step step;
  bool stopped = false;  ///< Whether a signal has stopped the worker.
  double silence = 0;    ///< Seconds since the worker's heartbeat.
  RdmaRetries rdma;
  std::set<int> p2p_peers;  ///< In the first collective: the communicator's ranks that it sends to by P2P.
  std::optional<Reply> reply;
  std::optional<WorkerDump> gathered;
  bool unkillable = false;  ///< Stopped
  std::string text;         ///< Hello: the host. Died: how. Signalled: the signal. Unable, GaveUp: why.
  std::string boot_id;      ///< Hello
  Environment settings;     ///< Hello
};
Fields fieldsOf(Event& it);

/// How often an agent reports when nothing has changed. It grows with the ranks, to bound the load on rank 0.
inline Seconds heartbeatPeriod(int ranks) { return Seconds(std::max(0.2, ranks / 2000.0)); }

/// A clock that stands still while its thread is not run. A suspended or starved probe must not see a hang.
class AwakeClock {
 public:
  /// Call it at least every few tenths of a second.
  Seconds tick() {
    const Instant current = now();
    elapsed_ += std::min(current - last_, Seconds(0.5));
    if (current - last_ > Seconds(0.5)) pause_ = {current - last_, elapsed_};
    last_ = current;
    return elapsed_;
  }

  /// How long the thread was not run, if that ended within the last few seconds.
  [[nodiscard]] Seconds recentPause() const {
    return elapsed_ - pause_.second < Seconds(3) ? pause_.first : Seconds(0);
  }

 private:
  std::pair<Seconds, Seconds> pause_;  ///< Its length, and when it ended.
  Instant last_ = now();
  Seconds elapsed_{0};
};

using Router = RouterOf<Command, Event>;

}  // namespace ncclprobe::repro
