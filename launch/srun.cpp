#include <fmt/core.h>

#include "base/text.hpp"
#include "launch/launcher.hpp"

namespace ncclprobe::launch {
namespace {

/// The flags that ask for this step again: an srun outside a job has no allocation to inherit them from.
std::string sameStep(const Environment& environment, int tasks) {
  std::string flags = fmt::format("-n {}", tasks);
  const int nodes = firstNumber(environment, {"SLURM_STEP_NUM_NODES"}).value_or(0);
  if (nodes > 0) flags += fmt::format(" -N {}", nodes);
  // Left to itself, Slurm fills the first node's CPUs, however few GPUs it has.
  if (nodes > 1 && tasks % nodes == 0) flags += fmt::format(" --ntasks-per-node={}", tasks / nodes);
  if (const auto gpus = lookup(environment, "SLURM_GPUS_PER_TASK"))
    return flags + " --gpus-per-task=" + shellQuote(*gpus);
  if (const auto gpus = lookup(environment, "SLURM_GPUS")) return flags + " --gpus=" + shellQuote(*gpus);
  const auto gpus = firstNumber(environment, {"SLURM_GPUS_ON_NODE"});
  return gpus ? fmt::format("{} --gpus-per-node={}", flags, *gpus) : flags;
}

/// The flags, if any are needed, that give each GPU of this job one task.
std::string taskPerGpu(const Environment& environment) {
  const int gpus = firstNumber(environment, {"SLURM_GPUS_ON_NODE"}).value_or(0);
  const int tasks = gpus * firstNumber(environment, {"SLURM_JOB_NUM_NODES"}).value_or(1);
  const bool even = firstNumber(environment, {"SLURM_GPUS"}).value_or(tasks) == tasks;
  if (gpus == 0 || !even || environment.contains("SLURM_GPUS_PER_TASK") ||
      firstNumber(environment, {"SLURM_NTASKS"}) == tasks)
    return "";
  return fmt::format("-n {} --ntasks-per-node={} --overcommit ", tasks, gpus);
}

std::optional<Launch> detectSrun(const Environment& environment) {
  // A prolog or an epilog is told the size of the job, but runs alone on each node.
  if (lookup(environment, "SLURM_SCRIPT_CONTEXT").value_or("").ends_with("_slurmd")) return bareLaunch();
  const auto rank = pmiRank(environment);
  const auto tasks = tasksOfStep(environment);
  if (!rank || !tasks) return std::nullopt;
  return Launch{srun(), *rank, tasks, firstNumber(environment, {"SLURM_STEP_NUM_NODES"}) == 1};
}

std::optional<std::string> refuseSrun(const Environment& environment, const std::string& command, bool askedForLocal) {
  const auto tasks = tasksOfStep(environment);
  if (tasks > 1) {
    return fmt::format("srun started these tasks without the MPI support that ncclprobe needs. Run: {} {} {}",
                       srunCommand(), sameStep(environment, *tasks), command);
  }
  const bool several =
      firstNumber(environment, {"SLURM_NTASKS"}) > 1 || firstNumber(environment, {"SLURM_JOB_NUM_NODES"}) > 1;
  if (tasks || askedForLocal || !several) return std::nullopt;
  return fmt::format(
      "started bare inside a Slurm job of several tasks, ncclprobe would test only this host (-g N does that). "
      "Run: {} {}{}",
      srunCommand(), taskPerGpu(environment), command);
}

std::optional<JobTask> srunTask(const Environment& environment) {
  const auto step = lookup(environment, "SLURM_STEP_ID");
  if (!step) return std::nullopt;
  return taskFrom(environment, lookup(environment, "SLURM_JOB_ID").value_or("") + "-" + *step, "SLURM_PROCID",
                  "SLURM_STEP_NUM_TASKS");
}

/// srun gives all tasks one command, so tasks that differ choose theirs by rank. Slurm sets each one's GPUs.
Words srunTaskWords(std::vector<Words> perRank) {
  for (Words& words : perRank)
    std::erase_if(words, [](const std::string& word) { return word.starts_with("CUDA_VISIBLE_DEVICES="); });
  return commandByRank("$SLURM_PROCID", perRank);
}

std::string spellSrun(const Layout& layout) {
  std::string line = fmt::format("{} -n {}", srunCommand(), layout.commands.size());
  Words hosts;
  for (const auto& [host, count] : layout.hosts) hosts.push_back(host);
  if (!hosts.empty()) {
    line += fmt::format(" -w {0} -N {1} --ntasks-per-node={2} --gpus-per-node={2}", shellQuote(join(hosts, ",")),
                        hosts.size(), layout.hosts.front().second);
  }
  return line + " " + shellLine(srunTaskWords(layout.commands));
}

}  // namespace

// The shell that salloc opens on a node is a step too, but stands for the whole job, as a batch script does.
std::optional<int> tasksOfStep(const Environment& environment) {
  constexpr uint32_t kFirstSpecialStep = 0xfffffff0;
  const auto step = parseNumber<uint32_t>(lookup(environment, "SLURM_STEP_ID").value_or(""));
  return step >= kFirstSpecialStep ? std::nullopt : firstNumber(environment, {"SLURM_STEP_NUM_TASKS"});
}

// Open MPI speaks only PMIx, while MPICH and its relatives speak PMI-2.
std::optional<int> pmiRank(const Environment& environment) {
  return firstNumber(environment, builtWithOpenMpi() ? Words{"PMIX_RANK"} : Words{"PMIX_RANK", "PMI_RANK"});
}

std::string srunCommand() { return builtWithOpenMpi() ? "srun --mpi=pmix" : "srun --mpi=pmi2"; }

Launcher srun() {
  // srun spreads a plain count by CPUs, and may crowd one node while another has GPUs to spare.
  return {.facts = {.name = "srun",
                    .line = srunCommand() + " -n {ranks} {command}",
                    .per_host_line = srunCommand() + " -N {hosts} --ntasks-per-node={ranks} {command}"},
          .rank_variables = {"SLURM_PROCID"},
          .detect = detectSrun,
          .refusal = refuseSrun,
          .task = srunTask,
          .rendezvous = mpiRendezvous(),
          .spell = spellSrun};
}

}  // namespace ncclprobe::launch
