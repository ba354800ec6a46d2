#include "repro/workers/agent.hpp"

#include <fmt/core.h>

#include <cstring>
#include <map>

#include "model/report.hpp"
#include "repro/workers/permissions.hpp"

namespace ncclprobe::repro {
namespace {

// mpirun kills every rank of a host as soon as one exits after SIGTERM, so all wait for rank 0's report.
constexpr Seconds kWaitAfterSignal{3};
constexpr Seconds kWaitForWorkers{1};

class Agent {
 public:
  Agent(Router& router, StopSignals& signals, ExitTimer& exitTimer, HelperCommands helpers, Environment environment)
      : router_(router),
        signals_(signals),
        exitTimer_(exitTimer),
        helpers_(std::move(helpers)),
        environment_(std::move(environment)) {}

  Shutdown serve(Seconds contactTimeout) {
    router_.notify({.kind = EventKind::Hello,
                    .text = thisHost(),
                    .boot_id = bootId(),
                    .settings = reportableSettings(environment_)});
    AwakeClock clock;
    Seconds heardAt{0};
    Seconds sentAt{0};
    std::optional<Seconds> signalledAt;
    std::optional<Evidence> atSignal;
    while (!exiting_) {
      pollWorkers();
      const Seconds time = clock.tick();
      if (const int signal = signals_.take(); signal != 0 && !signalledAt) {
        signalledAt = time;
        atSignal = ownEvidence(Interruption::Signal, fmt::format("this rank got a signal ({})", strsignal(signal)));
        router_.notify({.kind = EventKind::Signalled, .text = strsignal(signal)});
        killWorkers();
      }
      for (const launch::Message& message : router_.commands().takeAll()) {
        heardAt = time;
        try {
          execute(decode<Command>(message.bytes));
        } catch (const std::exception& error) {  // A host can run out of threads, for example.
          router_.notify({.kind = EventKind::Unable, .text = fmt::format("cannot go on: {}", error.what())});
        }
      }
      if (exiting_) break;
      if (signalledAt && time - *signalledAt > kWaitAfterSignal) {
        shutdown_.alone = atSignal;
        break;
      }
      if (time - heardAt > contactTimeout) {
        const std::string why =
            fmt::format("rank {} heard nothing from rank 0 for {:.0f} s", router_.world().rank, contactTimeout.count());
        shutdown_.alone = ownEvidence(Interruption::ContactLost, why);
        router_.notify({.kind = EventKind::GaveUp, .text = why});  // Rank 0 reads this if it runs again.
        break;
      }
      if (time - sentAt > 4 * heartbeatPeriod(router_.world().size)) {
        sentAt = time;
        router_.notify({.kind = EventKind::Alive});
      }
    }
    killWorkers();
    for (const Instant start = now(); !workers_.empty() && since(start) < kWaitForWorkers;) pollWorkers();
    return shutdown_;
  }

 private:
  void execute(const Command& command) {
    const auto worker = workers_.find(command.worker);
    const bool exists = worker != workers_.end();
    switch (command.kind) {
      case CommandKind::Exit:
        exiting_ = true;
        shutdown_.together = command.together;
        shutdown_.verdict = command.verdict;
        [[fallthrough]];
      case CommandKind::Ping:
        shutdown_.exit_code = command.exit_code;
        shutdown_.folder = command.folder;
        exitTimer_.setExitCode(command.exit_code);
        break;
      case CommandKind::Start:
        if (!stopping_) start(command);
        break;
      case CommandKind::Perform:
        if (exists) perform(worker->second, command.request);
        break;
      case CommandKind::Gather:
        if (exists) return worker->second.gather(command.wanted);
        router_.notify({.kind = EventKind::Gathered, .worker = command.worker, .gathered = WorkerDump{}});
        break;
      case CommandKind::Stop:
        if (exists) return worker->second.kill();
        router_.notify({.kind = EventKind::Stopped, .worker = command.worker});
        break;
    }
  }

  /// Every setting that rank 0 asks for passes through here. Throws if this rank does not accept one.
  [[nodiscard]] Environment environmentWith(const Settings& settings) const {
    if (const auto refused = firstRefused(settings, environment_, helpers_.simulated))
      throw Error(ErrorKind::Usage, fmt::format("rank 0 may not set {} here", *refused));
    return applied(environment_, settings);
  }

  void perform(WatchedWorker& worker, const Request& request) const {
    request.task == Task::Configure ? worker.configure(environmentWith(request.settings)) : worker.perform(request);
  }

  void start(const Command& command) {
    const auto notify = [this](const Event& event) {
      if (event.reply && event.reply->identity) identity_ = *event.reply->identity;
      if (event.reply && event.reply->host) host_ = event.reply->host;
      router_.notify(event);
    };
    try {
      workers_.try_emplace(command.worker, command.worker, helpers_, environmentWith(command.settings),
                           heartbeatPeriod(router_.world().size), notify);
    } catch (const Error& error) {
      router_.notify({.kind = command.spare ? EventKind::Died : EventKind::Unable,
                      .worker = command.worker,
                      .text = fmt::format("cannot start a worker: {}", error.what())});
    }
  }

  void pollWorkers() {
    std::vector<int> descriptors;
    if (!exiting_) descriptors = {router_.commands().descriptor(), signals_.descriptor()};
    for (const auto& [id, worker] : workers_) {
      for (int descriptor : worker.descriptors()) descriptors.push_back(descriptor);
    }
    waitForInput(descriptors, Seconds(workers_.empty() ? 0.2 : 0.02));
    for (auto worker = workers_.begin(); worker != workers_.end();)
      worker = worker->second.poll() ? std::next(worker) : workers_.erase(worker);
  }

  void killWorkers() {
    stopping_ = true;
    for (auto& [id, worker] : workers_) worker.kill();
  }

  [[nodiscard]] Evidence ownEvidence(Interruption reason, const std::string& detail) const {
    const int rank = router_.world().rank;
    Evidence evidence;
    evidence.ranks = {
        {.rank = rank, .host = thisHost(), .settings = reportableSettings(environment_), .identity = identity_}};
    if (host_) evidence.hosts = {*host_};
    evidence.early_end = {reason, detail};
    for (const auto& [id, worker] : workers_) {  // The latest one stands.
      if (worker.spare()) continue;
      evidence.early_end->last_steps = {{.step = worker.step(), .ranks = {rank}}};
      evidence.attachments = {{fmt::format("rank-{}.log", rank), worker.log()}};
    }
    return evidence;
  }

  Router& router_;
  StopSignals& signals_;
  ExitTimer& exitTimer_;
  HelperCommands helpers_;
  Environment environment_;
  std::map<uint64_t, WatchedWorker> workers_;
  Shutdown shutdown_{.exit_code = exitCode(Status::Untested)};
  Identity identity_;
  std::optional<HostFacts> host_;
  bool exiting_ = false;
  bool stopping_ = false;
};

}  // namespace

Shutdown runAgent(Router& router, StopSignals& signals, ExitTimer& exitTimer, const HelperCommands& helpers,
                  const Environment& environment, Seconds contactTimeout) {
  return Agent(router, signals, exitTimer, helpers, environment).serve(contactTimeout);
}

}  // namespace ncclprobe::repro
