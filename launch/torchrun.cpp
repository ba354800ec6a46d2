// torchrun can start `watch`. The probe needs MPI, so it refuses to run under torchrun and launchers like it.
#include <fmt/core.h>

#include "launch/launcher.hpp"

namespace ncclprobe::launch {
namespace {

/// The number of hosts, if this process stands for one of them, as a pod of Kubeflow does.
int hostsOfJob(const Environment& environment) {
  // An elastic job gives a range, such as 2:4.
  const std::string nodes = lookup(environment, "PET_NNODES").value_or("");
  if (const auto most = parseNumber<int>(nodes.substr(nodes.find(':') + 1))) return *most;
  return environment.contains("RANK") ? firstNumber(environment, {"WORLD_SIZE"}).value_or(1) : 1;
}

std::optional<std::string> refuseTorchrun(const Environment& environment, const std::string& command,
                                          bool askedForLocal) {
  // In a step of several tasks, the srun command is the better advice.
  if (tasksOfStep(environment) > 1) return std::nullopt;
  if (environment.contains("LOCAL_RANK")) {
    const int size = firstNumber(environment, {"WORLD_SIZE"}).value_or(1);
    if (size <= 1) return std::nullopt;
    return fmt::format(
        "this is one of {0} processes of a launcher without MPI, such as torchrun. Run: mpirun -np {0} {1}", size,
        command);
  }
  const int hosts = hostsOfJob(environment);
  if (hosts <= 1 || askedForLocal) return std::nullopt;
  return fmt::format(
      "this is one of {} members of a job without MPI, such as a PyTorchJob. ncclprobe would test only this host, and "
      "no network (-g N does that). To test all, start one rank for each GPU. Run: mpirun -np RANKS {}",
      hosts, command);
}

std::optional<JobTask> torchrunTask(const Environment& environment) {
  const auto id = lookup(environment, "TORCHELASTIC_RUN_ID");
  if (!id) return std::nullopt;
  // The id is "none" unless the user gives one, so it cannot tell jobs apart by itself.
  const std::string job = fmt::format("{}-{}-{}", *id, lookup(environment, "MASTER_PORT").value_or(""),
                                      lookup(environment, "TORCHELASTIC_RESTART_COUNT").value_or(""));
  return taskFrom(environment, job, "RANK", "WORLD_SIZE");
}

}  // namespace

Launcher torchrun() { return {.rank_variables = {"RANK"}, .refusal = refuseTorchrun, .task = torchrunTask}; }

}  // namespace ncclprobe::launch
