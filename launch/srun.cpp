#include <fmt/core.h>

#include "base/program_output.hpp"
#include "base/text.hpp"
#include "launch/launcher.hpp"

namespace ncclprobe::launch {
namespace {

/// The first name in a list such as "gpu[03-05,09]-ib,login1".
std::string firstNode(std::string_view list) {
  std::string name;
  while (!list.empty() && list.front() != ',') {
    if (list.front() == '[') {
      name += list.substr(1, list.find_first_of(",-]") - 1);
      list.remove_prefix(std::min(list.find(']'), list.size() - 1));
    } else {
      name += list.front();
    }
    list.remove_prefix(1);
  }
  return name;
}

/// Gives a function that asks Slurm for the node's NodeAddr. It asks only a few times, to spare the controller.
std::function<std::string()> addressLookUp(const std::string& node) {
  return [node, address = std::string(), tries = 3]() mutable {
    constexpr std::string_view kKey = "NodeAddr=";
    if (!address.empty() || tries == 0) return address;
    --tries;
    for (const std::string& word : words(outputOf({"scontrol", "--oneliner", "show", "node", node}))) {
      if (address.empty() && word.starts_with(kKey)) address = word.substr(kKey.size());
    }
    return address;
  };
}

/// Slurm gives a step no port, so it comes from the step's number. It lies above those that Linux gives out by itself.
MeetingPoint meetingOfStep(const Environment& environment) {
  constexpr int kFirstPort = 61000;
  constexpr int kPorts = 4500;
  constexpr int kPortsTried = 3;
  const auto setting = [&](const char* variable) { return lookup(environment, variable).value_or(""); };
  MeetingPoint point{.hosts = {firstNode(setting("SLURM_STEP_NODELIST"))},
                     .credentials = {"slurm-" + setting("SLURM_JOB_ID") + "." + setting("SLURM_STEP_ID")}};
  // A node's name need not resolve, and a container may lack scontrol. The batch script mostly runs on the first node.
  point.look_up = addressLookUp(point.hosts.front());
  for (const char* other : {"MASTER_ADDR", "SLURM_LAUNCH_NODE_IPADDR"}) {
    if (!setting(other).empty()) point.hosts.push_back(setting(other));
  }
  const auto number = [&](const char* variable) {
    return uint64_t{parseNumber<uint32_t>(setting(variable)).value_or(0)};
  };
  const uint64_t step = number("SLURM_JOB_ID") * 31 + number("SLURM_STEP_ID");
  for (int tried = 0; tried < kPortsTried; ++tried)
    point.ports.push_back(kFirstPort + static_cast<int>((step * kPortsTried + tried) % kPorts));
  if (const auto chosen = portIn(environment, {"NCCLPROBE_PORT"})) point.ports = {*chosen};
  return point;
}

/// A container often lacks MPI, or has only the kind that speaks the other protocol.
bool hasMpi(MpiFamily family) {
  try {
    return Mpi(family).world != 0;
  } catch (const Error&) {
    return false;
  }
}

Launcher srunWith(const std::string& command) {
  Launcher launcher = srun();
  launcher.facts.srun = command;
  // srun spreads a plain count by CPUs, and may crowd one node while another has GPUs to spare.
  launcher.facts.line = command + " -n {ranks} {command}";
  launcher.facts.per_host_line = command + " -N {hosts} --ntasks-per-node={ranks} {command}";
  return launcher;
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
  const auto tasks = tasksOfStep(environment);
  if (!tasks) return std::nullopt;
  const int rank = firstNumber(environment, {"SLURM_PROCID"}).value_or(0);
  // Open MPI speaks only PMIx, while MPICH and its relatives speak PMI-2.
  const bool pmix = environment.contains("PMIX_RANK");
  const MpiFamily family = pmix ? MpiFamily::OpenMpi : MpiFamily::Mpich;
  const bool useMpi = tasks > 1 && (pmix || environment.contains("PMI_RANK")) && hasMpi(family);
  Launch launch{srunWith(!useMpi ? "srun"
                         : pmix  ? "srun --mpi=pmix"
                                 : "srun --mpi=pmi2"),
                rank, tasks, firstNumber(environment, {"SLURM_STEP_NUM_NODES"}) == 1};
  launch.local_rank = firstNumber(environment, {"SLURM_LOCALID"}).value_or(0);
  if (useMpi) {
    meetInMpi(launch, family, environment);
  } else if (tasks > 1) {
    meetOverTcp(launch, meetingOfStep(environment), environment, lookup(environment, "SLURM_NODEID").value_or(""));
  }
  return launch;
}

std::optional<std::string> refuseSrun(const Environment& environment, const std::string& command, bool askedForLocal) {
  const bool several =
      firstNumber(environment, {"SLURM_NTASKS"}) > 1 || firstNumber(environment, {"SLURM_JOB_NUM_NODES"}) > 1;
  if (askedForLocal || !several) return std::nullopt;
  return fmt::format(
      "started bare inside a Slurm job of several tasks, ncclprobe would test only this host (-g N does that). "
      "Run: srun {}{}",
      taskPerGpu(environment), command);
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
  std::string line = fmt::format("{} -n {}", layout.srun, layout.commands.size());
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

Launcher srun() {
  return {.facts = {.name = "srun", .lists_members = "squeue --steps"},
          .rank_variables = {"SLURM_PROCID"},
          .detect = detectSrun,
          .refusal = refuseSrun,
          .task = srunTask,
          .spell = spellSrun,
          .pass_on = [](const Words&) { return std::string(); }};
}

}  // namespace ncclprobe::launch
