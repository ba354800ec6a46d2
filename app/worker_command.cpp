#include <csignal>
#include <cstdlib>

#include "app/commands.hpp"
#include "collectives/executor.hpp"
#include "collectives/pace.hpp"
#include "inventory/inventory.hpp"
#include "inventory/network.hpp"
#include "model/json.hpp"
#include "model/text.hpp"
#include "simulator/simulator.hpp"
#include "watchdog/dump.hpp"
#include "watchdog/supervisor_link.hpp"

namespace ncclprobe::app {

namespace {

Reply testNetwork(const Request& request, std::optional<inventory::Beacon>& beacon) {
  constexpr Seconds kDialCap{4};  // time for three SYNs
  if (request.task == Task::Dial) return {.reached = inventory::dial(request.endpoints, kDialCap)};
  Reply reply{.interfaces = inventory::listInterfaces()};
  if (!request.single_host) reply.endpoints = beacon.emplace(reply.interfaces).endpoints();
  return reply;
}

}  // namespace

int workerCommand(const Arguments& arguments) {
  // A scheduler signals every process of a job. A worker that died of that would look like a crash.
  for (int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) std::signal(signal, SIG_IGN);
  watchdog::SupervisorLink link;
  collectives::Pace pace;
  const bool simulated = simulator::active();
  collectives::Executor executor(simulated ? simulator::makeDevice() : collectives::makeCudaDevice(),
                                 [&](const Step& step) { link.publish(pace.withExpectation(step, now())); });
  std::optional<inventory::Beacon> beacon;
  while (const auto message = link.receive()) {
    auto request = decode<Request>(*message);
    if (request.task == Task::Listen || request.task == Task::Dial) {
      link.send(encode(testNetwork(request, beacon)));
      continue;
    }
    if (request.task == Task::Inspect) {
      link.publish({.activity = Activity::Inspect, .phase = Phase::Calling});
      link.send(encode(Reply{.host = simulated ? simulator::inspectHost() : inventory::inspectHost()}));
      continue;
    }
    if (request.nccl_lib.empty()) request.nccl_lib = arguments.at(0);
    link.send(encode(executor.perform(request)));
  }
  std::_Exit(0);  // freeing GPU memory would wait behind a stuck kernel
}

int unwinderCommand(const Arguments& arguments) {
  const auto pid = arguments.size() == 1 ? parseNumber<int>(arguments.front()) : std::nullopt;
  if (!pid) throw Error(ErrorKind::Usage, "the unwinder takes one process id");
  return watchdog::printStacks(*pid);
}

}  // namespace ncclprobe::app
