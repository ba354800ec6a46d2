#include <csignal>

#include "app/commands.hpp"
#include "app/stages.hpp"
#include "base/text.hpp"
#include "collectives/executor.hpp"
#include "fabric/tasks.hpp"
#include "inventory/inventory.hpp"
#include "repro/worker.hpp"
#include "simulator/simulator.hpp"
#include "watchdog/dump.hpp"

namespace ncclprobe::app {
namespace {

/// Gives nothing for a simulated host without files of its own, so that the real host's facts do not leak into it.
std::optional<inventory::Machine> machineToRead(const std::string& python) {
  auto machine = simulator::active() ? simulator::machine() : inventory::Machine{};
  if (machine) machine->python = python;
  return machine;
}

/// Rank 0 may choose among the libraries that this rank's command line names or that its host has, and no others.
bool isOffered(const std::string& library, const Arguments& arguments, const std::string& python) {
  const auto isIt = [&](const std::string& path) {
    std::error_code absent;
    return path == library || std::filesystem::equivalent(path, library, absent);
  };
  return isIt(arguments.at(0)) || std::any_of(arguments.begin() + 2, arguments.end(), isIt) ||
         std::ranges::any_of(
             inventory::ncclCopies(machineToRead(python).value_or(inventory::Machine{.python = python})), isIt,
             &Library::path);
}

}  // namespace

int workerCommand(const Arguments& arguments) {
  // A scheduler signals every process of a job. A worker that died of that would look like a crash.
  for (int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) std::signal(signal, SIG_IGN);
  watchdog::SupervisorLink link;
  const bool simulated = simulator::active();
  auto device = simulated ? simulator::makeDevice() : collectives::makeCudaDevice();
  const FabricTasks cards = simulated ? simulator::makeCards() : fabric::makeTasks(*device);
  const auto perform = collectives::makeExecutor(std::move(device), [&](const Step& step) { link.publish(step); });
  const std::string& ncclLibrary = arguments.at(0);
  const std::string& python = arguments.at(1);
  repro::serveRequests(link, allStages(cards), [&](Request request) -> Reply {
    if (request.task == Task::Inspect) {
      link.publish({.activity = Activity::Inspect, .phase = Phase::Calling});
      const auto machine = machineToRead(python);
      return {.host = machine ? inventory::inspectHost(*machine) : simulator::inspectHost()};
    }
    if (request.task != Task::Identify) return perform(request);
    const std::string wanted = request.nccl_lib;
    const bool refused = !wanted.empty() && !isOffered(wanted, arguments, python);
    const std::string named = wanted.empty() || refused ? ncclLibrary : wanted;
    Reply reply = inventory::identifyRank(machineToRead(python), python, named, [&](const std::string& library) {
      request.nccl_lib = library;
      return perform(request);
    });
    if (refused && reply.identity)
      reply.identity->nccl_error = {ErrorKind::Library, 0, wanted + " is not among this rank's own copies of NCCL"};
    return reply;
  });
}

int unwinderCommand(const Arguments& arguments) {
  const auto pid = arguments.size() == 1 ? parseNumber<int>(arguments.front()) : std::nullopt;
  if (!pid) throw Error(ErrorKind::Usage, "the unwinder takes one process id");
  return watchdog::printStacks(*pid);
}

}  // namespace ncclprobe::app
