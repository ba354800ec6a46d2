// torchrun, and any launcher that gives each rank torchrun's variables, such as Ray Train or DeepSpeed's.
#include <fmt/core.h>

#include <ctime>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "launch/launcher.hpp"

namespace ncclprobe::launch {
namespace {

std::optional<Launch> launchOfRank(const Environment& environment) {
  const auto number = [&](const char* variable) { return firstNumber(environment, {variable}); };
  const auto size = number("WORLD_SIZE");
  if (!number("RANK") || !number("LOCAL_RANK") || !size) return std::nullopt;
  Launch launch{torchrun(), number("RANK").value_or(0), size, number("LOCAL_WORLD_SIZE") == size};
  launch.local_rank = number("LOCAL_RANK").value_or(0);
  launch.outputs_apart = true;
  // torchrun's agents have met already, but a script may start its hosts one by one.
  launch.starts_apart = !environment.contains("TORCHELASTIC_RUN_ID");
  if (size > 1) meetAtMaster(launch, environment);
  return launch;
}

/// A wrapper may export these variables for the tasks of mpirun or srun, but only torchrun sets its id.
std::optional<Launch> detectTorchrun(const Environment& environment) {
  const bool several = firstNumber(environment, {"WORLD_SIZE"}) > 1;
  if (environment.contains("TORCHELASTIC_RUN_ID") && several) return launchOfRank(environment);
  const bool taskOfStep =
      tasksOfStep(environment) && (!several || tasksOfStep(environment) == firstNumber(environment, {"WORLD_SIZE"}));
  return mpirun().detect(environment) || taskOfStep ? std::nullopt : launchOfRank(environment);
}

std::optional<JobTask> torchrunTask(const Environment& environment) {
  const auto id = lookup(environment, "TORCHELASTIC_RUN_ID");
  if (!id) return std::nullopt;
  // The id is "none" unless the user gives one, so it cannot tell jobs apart by itself.
  const std::string job = fmt::format("{}-{}-{}", *id, lookup(environment, "MASTER_PORT").value_or(""),
                                      lookup(environment, "TORCHELASTIC_RESTART_COUNT").value_or(""));
  return taskFrom(environment, job, "RANK", "WORLD_SIZE");
}

/// The static rendezvous keeps the hosts in their order, which the ranks' numbers depend on.
std::string spellTorchrun(const Layout& layout) {
  const std::string command = shellLine(commandByRank("$RANK", layout.commands));
  if (layout.hosts.size() < 2)
    return fmt::format("torchrun --standalone --nproc-per-node {} --no-python {}", layout.commands.size(), command);
  return fmt::format("torchrun --nnodes {} --node-rank 0 --master-addr {} --nproc-per-node {} --no-python {}",
                     layout.hosts.size(), shellQuote(layout.hosts.front().first), layout.hosts.front().second, command);
}

std::string whereTorchrun(const Layout& layout) {
  if (layout.hosts.size() < 2) return layout.several_hosts && !layout.hosts.empty() ? "on " + hostList(layout) : "";
  return fmt::format("on each of {}, with --node-rank counting up from 0", hostList(layout));
}

std::string torchrunWithout(const Words& /*out*/, const Layout& rest) {
  return fmt::format(
      "torchrun --nnodes {} ...  # on the other hosts; the master or rendezvous address must be one of them, and "
      "--node-rank must have no gaps",
      rest.hosts.size());
}

/// torchrun ends with a traceback of its own, and then with the oldest message in its workers' error files.
void tellTorchrun(const Environment& environment, const std::string& verdict, bool speaksForHost) {
  const auto path = lookup(environment, "TORCHELASTIC_ERROR_FILE");
  if (!path) return;
  const std::string headline = verdict.substr(0, verdict.find("\n  "));
  const nlohmann::json details{{"py_callstack", "ncclprobe's verdict:\n" + (speaksForHost ? verdict : headline)},
                               {"timestamp", std::to_string(std::time(nullptr) - (speaksForHost ? 2 : 0))}};
  const nlohmann::json error{{"message", {{"message", headline}, {"extraInfo", details}}}};
  std::ofstream(*path) << error.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

}  // namespace

Launcher torchrun() {
  return {.facts = {.name = "torchrun",
                    .line = "torchrun --nproc-per-node {ranks} --no-python {command}",
                    .per_host_line = "torchrun --nnodes {hosts} --nproc-per-node {ranks} ... --no-python {command}"},
          .rank_variables = {"RANK"},
          .detect = detectTorchrun,
          .task = torchrunTask,
          .spell = spellTorchrun,
          .where = whereTorchrun,
          .without = torchrunWithout,
          .tell = tellTorchrun};
}

}  // namespace ncclprobe::launch
