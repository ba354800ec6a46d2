#include "repro/launch/launch.hpp"

#include <fmt/core.h>
#include <mpi.h>

#include "model/text.hpp"

namespace ncclprobe::repro {
namespace {

#ifdef OPEN_MPI
constexpr bool kOpenMpi = true;
#else
constexpr bool kOpenMpi = false;
#endif
// Open MPI speaks only PMIx to Slurm; MPICH and its kin speak PMI-2.
constexpr const char* kSrunPlugin = kOpenMpi ? "pmix" : "pmi2";

std::optional<int> firstNumber(const Environment& environment, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (const auto value = lookup(environment, key)) return parseNumber<int>(*value);
  }
  return std::nullopt;
}

[[noreturn]] void refuse(const std::string& problem, const std::string& command) {
  throw Error(ErrorKind::Usage, fmt::format("{}. Run: {}", problem, command));
}

}  // namespace

int launcherRank(const Environment& environment) {
  return firstNumber(environment, {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "RANK", "SLURM_PROCID"})
      .value_or(0);
}

Launch detectLaunch(const Environment& environment, const std::string& arguments, bool explicitLocal) {
  const auto number = [&](std::initializer_list<const char*> keys) { return firstNumber(environment, keys); };
  const int rank = launcherRank(environment);
  if (const auto size = number({"OMPI_COMM_WORLD_SIZE"})) {
    return {Launcher::Mpirun, rank, size, number({"OMPI_COMM_WORLD_LOCAL_SIZE"}) == size};
  }
  if (const auto local = number({"MPI_LOCALNRANKS"})) {
    return {Launcher::Mpirun, rank, number({"PMI_SIZE"}), number({"PMI_SIZE"}) == local};
  }
  const bool hasPmi = environment.contains("PMIX_RANK") || (!kOpenMpi && environment.contains("PMI_RANK"));
  const auto stepTasks = number({"SLURM_STEP_NUM_TASKS"});
  if (hasPmi && stepTasks) return {Launcher::Srun, rank, stepTasks, number({"SLURM_STEP_NUM_NODES"}) == 1};
  if (hasPmi) return {Launcher::Mpirun, rank, number({"PMI_SIZE"})};

  if (stepTasks > 1) {
    refuse("srun started these tasks without the MPI support that ncclprobe needs",
           fmt::format("srun --mpi={} -n {} {}", kSrunPlugin, *stepTasks, arguments));
  }
  if (const auto size = number({"WORLD_SIZE"}); size > 1 && environment.contains("LOCAL_RANK")) {
    refuse(fmt::format("this is one of {} processes of a launcher without MPI, such as torchrun", *size),
           fmt::format("mpirun -np {} {}", *size, arguments));
  }
  const auto jobTasks = number({"SLURM_NTASKS"});
  const auto jobNodes = number({"SLURM_JOB_NUM_NODES"});
  if (!stepTasks && !explicitLocal && (jobTasks > 1 || jobNodes > 1)) {
    refuse("started bare inside a Slurm job of several tasks, ncclprobe would test only this host (-g N does that)",
           fmt::format("srun --mpi={} {}", kSrunPlugin, arguments));
  }
  return {.single_host = true};
}

}  // namespace ncclprobe::repro
