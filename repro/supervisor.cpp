#include "repro/supervisor.hpp"

#include <fmt/core.h>

#include <cstring>
#include <thread>

#include "base/console.hpp"
#include "repro/workers/agent.hpp"

namespace ncclprobe::repro {
namespace {

constexpr Seconds kLeaveTogetherCap{5};
constexpr Seconds kAbortCap{1};
constexpr Seconds kEndingCap{10};
// The launcher ends all ranks when one exits, so a rank that has lost contact gives the others time to write too.
constexpr Seconds kLingerAlone{1.5};

/// Threads may be stuck in MPI or on a disk, so no destructor gets to wait for them.
[[noreturn]] void leave(int exitCode) {
  drainConsole();
  std::_Exit(exitCode);
}

/// Waits until the ranks have found each other. If they do not, it says why the run ends.
std::optional<EarlyEnd> awaitWorld(const ProbeSetup& setup, const launch::Messenger& messenger, StopSignals& signals) {
  const launch::Rendezvous& rendezvous = setup.launch.launcher.rendezvous;
  const Deadlines deadlines = deadlinesFor(setup.plan, setup.launch.size.value_or(1));
  const Seconds cap = std::max(deadlines.init, deadlines.contact);
  // The pauses grow, so that the ranks of a crowded host leave the CPU to MPI.
  const auto pause = [&] { return std::clamp(since(setup.started) / 64, Seconds(0.002), Seconds(0.2)); };
  for (AwakeClock clock; !messenger.world(); waitForInput({signals.descriptor()}, pause())) {
    if (const int signal = signals.take(); signal != 0) {
      return EarlyEnd{Interruption::Signal,
                      fmt::format("a signal ({}) came while {} was starting", strsignal(signal), rendezvous.library)};
    }
    if (const Seconds waited = clock.tick(); waited > cap || now() > testsEnd(setup)) {
      return EarlyEnd{Interruption::MpiStalled,
                      fmt::format("{} did not return within {:.0f} s", rendezvous.call, waited.count())};
    }
  }
  return std::nullopt;
}

[[noreturn]] void leaveWithoutWorld(const ProbeSetup& setup, Observer& observer, const EarlyEnd& end) {
  Evidence evidence{.plan = setup.plan, .early_end = end};
  if (setup.launch.rank != 0) {
    std::this_thread::sleep_for(kLingerAlone);
    evidence.ranks = {{setup.launch.rank, thisHost(), 0, reportableSettings(setup.environment)}};
    if (end.reason == Interruption::MpiStalled) observer.leftAlone(evidence, "");
    leave(exitCode(Status::Untested));
  }
  try {
    observer.begin(evidence);
    observer.finish(evidence);
  } catch (const std::exception& error) {
    observer.refused(Error(ErrorKind::System, error.what()));
  }
  leave(exitCode(Status::Untested));
}

}  // namespace

void supervise(const ProbeSetup& setup, Observer& observer) {
  StopSignals signals;
  const launch::Launcher& launcher = setup.launch.launcher;
  const auto messenger = launcher.rendezvous.connect(setup.local_ranks, setup.launch.single_host);
  ExitTimer exitTimer(setup.started + Seconds(setup.plan.budget + 2), exitCode(Status::Untested));
  if (const auto end = awaitWorld(setup, *messenger, signals)) {
    exitTimer.exitWithin(kEndingCap);
    leaveWithoutWorld(setup, observer, *end);
  }
  const launch::World world = messenger->world().value_or(launch::World{});
  if (setup.launch.size && setup.launch.size != world.size) {
    if (setup.launch.rank == 0) {
      const std::string& complaint = launcher.rendezvous.wrong_size;
      observer.refused(Error(ErrorKind::Usage, fmt::format(fmt::runtime(complaint), *setup.launch.size, world.size)));
    }
    std::this_thread::sleep_for(kLingerAlone);
    leave(exitCode(Status::Untested));
  }

  Router router(*messenger, world);
  if (world.rank == 0) std::thread([&] { coordinate(setup, router, observer); }).detach();
  // Agents wait longer than rank 0 does, so that it is rank 0 that reports a silent rank.
  const Seconds contactTimeout = deadlinesFor(setup.plan, world.size).contact * 1.25;
  const Shutdown shutdown = runAgent(router, signals, exitTimer, setup.commands, setup.environment, contactTimeout);

  drainConsole();  // A slow reader has until the budget ends. The timer has the verdict's exit code by now.
  exitTimer.exitWithin(kEndingCap);
  if (shutdown.alone) observer.leftAlone(*shutdown.alone, shutdown.folder);
  if (!shutdown.together) std::this_thread::sleep_for(kLingerAlone);
  const bool finished = shutdown.together && messenger->finish(kLeaveTogetherCap);
  // MPICH disconnects from its launcher in an exit handler. Without that, the launcher kills the other ranks.
  if (finished && launcher.starts_ranks) std::exit(shutdown.exit_code);
  if (!finished) messenger->abort(shutdown.exit_code, kAbortCap);
  leave(shutdown.exit_code);
}

std::optional<int> countVisibleGpus(const ProbeSetup& setup, const Settings& settings) {
  const Instant end = now() + std::min(deadlinesFor(setup.plan, 1).init, Seconds(setup.plan.budget / 3));
  std::optional<int> count;
  for (int tries = 0; tries < 2 && !count && now() < end; ++tries) {
    bool over = false;
    WatchedWorker worker(0, setup.commands, applied(setup.environment, settings), Seconds(1), [&](const Event& event) {
      over = over || event.kind != EventKind::Status;
      if (event.reply && event.reply->identity) count = event.reply->identity->visible_gpus;
    });
    worker.perform({.task = Task::Identify});
    for (; !over && now() < end; worker.poll()) waitForInput(worker.descriptors(), Seconds(0.02));
  }
  return count;
}

}  // namespace ncclprobe::repro
