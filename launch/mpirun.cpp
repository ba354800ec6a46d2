// The mpirun of Open MPI, that of MPICH, and any other that speaks PMI.
#include <fmt/core.h>

#include "base/text.hpp"
#include "launch/launcher.hpp"

namespace ncclprobe::launch {
namespace {

constexpr size_t kMostSegments = 16;

std::optional<Launch> detectMpirun(const Environment& environment) {
  const auto number = [&](const char* variable) { return firstNumber(environment, {variable}); };
  const auto open = number("OMPI_COMM_WORLD_SIZE");
  const auto hydra = number("MPI_LOCALNRANKS");
  // srun sets the variables of PMI too.
  if (!open && !hydra && (tasksOfStep(environment) || !(number("PMIX_RANK") || number("PMI_RANK"))))
    return std::nullopt;
  const auto size = open ? open : number("PMI_SIZE");
  Launch launch{mpirun(), firstNumber(environment, mpirun().rank_variables).value_or(0), size,
                size && size == (open ? number("OMPI_COMM_WORLD_LOCAL_SIZE") : hydra)};
  const auto local = firstNumber(environment, {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"});
  launch.local_rank = local.value_or(0);
  meetInMpi(launch, open || (!hydra && number("PMIX_RANK")) ? MpiFamily::OpenMpi : MpiFamily::Mpich, environment);
  return launch;
}

std::optional<JobTask> mpirunTask(const Environment& environment) {
  if (environment.contains("OMPI_COMM_WORLD_RANK")) {
    return taskFrom(environment, lookup(environment, "PMIX_NAMESPACE").value_or(""), "OMPI_COMM_WORLD_RANK",
                    "OMPI_COMM_WORLD_SIZE");
  }
  if (!environment.contains("PMI_RANK") || srun().task(environment)) return std::nullopt;
  return taskFrom(environment, "", "PMI_RANK", "PMI_SIZE");
}

std::string hostFlag(const Layout& layout) {
  Words slots;
  for (const auto& [host, count] : layout.hosts) slots.push_back(fmt::format("{}:{}", host, count));
  return "-H " + shellQuote(join(slots, ","));
}

/// Neighbouring ranks with the same command share one segment of the line. Past a few, each chooses its own by rank.
std::string spellMpirun(const Layout& layout) {
  const std::vector<Words>& commands = layout.commands;
  Words segments;
  for (size_t first = 0, last = 0; first < commands.size(); first = last) {
    while (last < commands.size() && commands[last] == commands[first]) ++last;
    segments.push_back(fmt::format("-np {} {}", last - first, shellLine(commands[first])));
  }
  if (segments.size() > kMostSegments) {
    const Words command = commandByRank("${OMPI_COMM_WORLD_RANK:-$PMI_RANK}", commands);
    segments = {fmt::format("-np {} {}", commands.size(), shellLine(command))};
  }
  const bool namesHosts = layout.several_hosts && !layout.hosts.empty();
  return "mpirun " + (namesHosts ? hostFlag(layout) + " " : "") + join(segments, " : ");
}

/// A long list of hosts comes from a host file, in which a name may have its domain or a count of slots after it.
std::string mpirunWithout(const Words& out, const Layout& rest) {
  constexpr size_t kMostHostsListed = 8;
  int ranks = 0;
  for (const auto& [host, count] : rest.hosts) ranks += count;
  if (rest.hosts.size() <= kMostHostsListed) return fmt::format("mpirun -np {} {} ...", ranks, hostFlag(rest));
  Words names;
  for (const std::string& host : out) names.push_back(host.substr(0, host.find('.')));
  return fmt::format("grep -vE {} HOSTFILE > good-hosts; mpirun -np {} -hostfile good-hosts ...",
                     shellQuote(fmt::format("^({})([^-_[:alnum:]]|$)", join(names, "|"))), ranks);
}

/// MPICH passes the whole environment on, but Open MPI only what it is told to.
std::string mpirunPassingOn(const Words& variables) {
  return variables.empty() ? "" : "mpirun -x " + join(variables, " -x ") + " ...  # only Open MPI needs -x";
}

}  // namespace

Launcher mpirun() {
  return {.facts = {.name = "mpirun", .line = "mpirun -np {ranks} {command}", .trusts_node_name = false},
          .rank_variables = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"},
          .detect = detectMpirun,
          .task = mpirunTask,
          .spell = spellMpirun,
          .without = mpirunWithout,
          .pass_on = mpirunPassingOn,
          .binds_unasked = true};
}

}  // namespace ncclprobe::launch
