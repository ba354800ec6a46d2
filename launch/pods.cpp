// Launchers that start one process on each host: Kubernetes' Jobs and JobSets, Kubeflow, and scripts over pdsh or ssh.
#include <fmt/core.h>

#include "base/text.hpp"
#include "launch/launcher.hpp"

namespace ncclprobe::launch {
namespace {

/// A PyTorchJob's WORLD_SIZE counts processes, so PET_NNODES comes first. An elastic job gives a range, such as 2:4.
int hostsOfJob(const Environment& environment) {
  const std::string nodes = lookup(environment, "PET_NNODES").value_or("");
  if (const auto most = parseNumber<int>(nodes.substr(nodes.find(':') + 1))) return *most;
  return firstNumber(environment, pods().rank_variables) ? firstNumber(environment, {"WORLD_SIZE"}).value_or(1) : 1;
}

std::optional<Launch> detectPods(const Environment& environment) {
  const auto number = firstNumber(environment, pods().rank_variables);
  const bool hasMaster = environment.contains("MASTER_ADDR") || environment.contains("PET_MASTER_ADDR");
  if (!number || hostsOfJob(environment) <= 1 || !hasMaster) return std::nullopt;
  Launch launch{pods(), *number, hostsOfJob(environment)};
  launch.member_noun =
      environment.contains("KUBERNETES_SERVICE_HOST") || environment.contains("PET_NNODES") ? "pod" : "host";
  if (launch.member_noun == "pod") launch.launcher.facts.lists_members = "kubectl get pods";
  launch.starts_apart = launch.outputs_apart = true;
  meetAtMaster(launch, environment);
  return launch;
}

std::optional<std::string> refusePods(const Environment& environment, const std::string& command, bool askedForLocal) {
  const int hosts = hostsOfJob(environment);
  if (hosts <= 1 || askedForLocal) return std::nullopt;
  return fmt::format(
      "this is one of {} hosts of a job, but it lacks its number or MASTER_ADDR, so ncclprobe would test only this "
      "host (-g N does that). Set RANK, MASTER_ADDR and MASTER_PORT, or let torchrun find the others. "
      "Run: torchrun --no-python {}",
      hosts, command);
}

/// A host starts its ranks alike, so each gets the settings of the first.
std::string spellPods(const Layout& layout) {
  std::vector<Words> perHost;
  size_t first = 0;
  for (const auto& [host, count] : layout.hosts) {
    perHost.push_back(layout.commands.at(first));
    perHost.back().insert(perHost.back().end(), {"-g", std::to_string(count)});
    first += count;
  }
  if (perHost.empty()) return bareLaunch().launcher.spell(layout);
  return shellLine(commandByRank("${PET_NODE_RANK:-${RANK:-$JOB_COMPLETION_INDEX}}", perHost));
}

std::string wherePods(const Layout& layout) {
  if (layout.hosts.empty()) return "";
  return fmt::format("as a job of {}, in the place of {}", counted(layout.hosts.size(), "host"), hostList(layout));
}

}  // namespace

Launcher pods() {
  return {.facts = {.name = "pods", .per_host_line = "{command} -g {ranks}, on each of the {hosts} hosts"},
          .rank_variables = {"PET_NODE_RANK", "RANK", "JOB_COMPLETION_INDEX"},
          .detect = detectPods,
          .refusal = refusePods,
          .spell = spellPods,
          .where = wherePods,
          .starts_ranks = false};
}

}  // namespace ncclprobe::launch
