#include "repro/bisect/bisect.hpp"

#include <fmt/core.h>

#include "base/console.hpp"
#include "base/text.hpp"
#include "diagnosis/diagnosis.hpp"
#include "evidence/inputs.hpp"
#include "launch/host_messenger.hpp"
#include "repro/bisect/command_search.hpp"
#include "repro/bisect/member.hpp"

namespace ncclprobe::repro {
namespace {

constexpr Seconds kForVerdict{30};

/// Runs on a thread of the first member.
void coordinateSearch(const BisectSetup& setup, MemberRouter& router, Observer& observer, Instant budgetEnd) {
  Members members(router, budgetEnd);
  Status status = Status::Untested;
  try {
    const std::vector<Notice> hellos = members.awaitAll();
    Evidence evidence = beginCommandSearch(setup, hellos);
    observer.begin(evidence);
    try {
      searchCommand(setup, hellos, members, observer, evidence);
    } catch (const RunEnded& ended) {
      evidence.early_end = ended.end();
    } catch (const std::exception& error) {
      evidence.early_end = {Interruption::InternalError, error.what()};
    }
    status = diagnosis::diagnose(evidence).status;
    members.setFallback(exitCode(status));
    status = observer.finish(evidence);
  } catch (const std::exception& error) {
    observer.refused(Error(ErrorKind::Usage, error.what()));
  }
  members.dismiss(exitCode(status), observer.shownVerdict());
}

launch::World awaitMembers(const launch::HostMessenger& messenger, StopSignals& signals, Seconds cap) {
  for (const Instant start = now(); !messenger.world(); waitForInput({signals.descriptor()}, Seconds(0.01))) {
    const launch::Attendance state = messenger.attendance();
    if (!state.refusal.empty()) throw Error(ErrorKind::Usage, state.refusal);
    if (signals.take() != 0 || state.dismissed || since(start) > cap) {
      throw Error(ErrorKind::System,
                  fmt::format("the command was not run: after {:.0f} s, {}", since(start).count(),
                              state.missing.empty() ? "the launcher's tasks had not met" : state.missing));
    }
  }
  return messenger.world().value_or(launch::World{});
}

}  // namespace

void bisect(const BisectSetup& setup, Observer& observer) {
  StopSignals signals;
  const auto messenger = launch::startRanks(setup.launch, 1);
  const Seconds joinCap(setup.options.join_timeout);
  ExitTimer exitTimer(now() + joinCap + kForVerdict, exitCode(Status::Untested));
  std::optional<MemberRouter> router;
  try {
    router.emplace(*messenger, awaitMembers(*messenger, signals, joinCap));
  } catch (const Error& error) {
    if (messenger->speaksForHost()) complain(error.what());
    drainConsole();
    messenger->abort(exitCode(Status::Untested), Seconds(1));
    std::_Exit(exitCode(Status::Untested));
  }
  const Instant budgetEnd = now() + Seconds(setup.options.budget);
  exitTimer.exitAt(budgetEnd + kForVerdict + kJobEndingCap);
  const bool first = router->world().rank == 0;
  if (first) std::thread([&] { coordinateSearch(setup, *router, observer, budgetEnd); }).detach();
  const Dismissal end = serveOrders(setup, *router, signals, exitTimer);

  if (!first && setup.launch.outputs_apart && messenger->speaksForHost()) {
    for (const std::string& line : split(end.verdict, '\n')) say(line.empty() ? "" : printable(line) + "\n", stderr);
  }
  drainConsole();
  // A launcher kills the others when one exits, and they may still be ending their jobs.
  const bool together = end.heard && messenger->finish(kJobEndingCap);
  if (together && setup.launch.rendezvous.needs_everyone) std::exit(end.exit_code);
  if (!together) messenger->abort(end.exit_code, Seconds(1));
  std::_Exit(end.exit_code);
}

std::optional<Evidence> unfinishedSearchIn(const std::filesystem::path& folder) {
  std::error_code ignored;
  if (!std::filesystem::exists(folder / "report.json", ignored)) return std::nullopt;
  std::vector<Report> reports = evidence::readInputs({folder / "report.json"}, true).reports;
  if (reports.empty()) return std::nullopt;
  Report& report = reports.front();
  return report.evidence.command && !report.complete ? std::optional(std::move(report.evidence)) : std::nullopt;
}

}  // namespace ncclprobe::repro
