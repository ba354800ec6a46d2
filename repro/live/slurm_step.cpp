#include "repro/live/slurm_step.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "model/report.hpp"
#include "watchdog/child_process.hpp"

namespace ncclprobe::repro {

int runOnNodesOfJob(const std::string& job, const std::vector<std::string>& command, Seconds window) {
  constexpr Seconds kSqueueCap{20};
  constexpr Seconds kStepCap{150};
  // The variables of an allocation that we are in would shape the step.
  Environment environment = currentEnvironment();
  std::erase_if(environment, [](const auto& entry) {
    return (entry.first.starts_with("SLURM_") && !entry.first.starts_with("SLURM_CONF") &&
            entry.first != "SLURM_JWT") ||
           entry.first.starts_with("SRUN_") || entry.first == "RANK" || entry.first == "LOCAL_RANK" ||
           entry.first == "MASTER_ADDR";
  });
  environment[kInSlurmStep] = "1";
  const watchdog::CommandResult listed =
      watchdog::runCommand({"squeue", "--noheader", "--jobs=" + job, "--format=%A %D %T"}, environment, kSqueueCap);
  const std::vector<std::string> fields = words(listed.output);
  if (!listed.status) throw Error(ErrorKind::System, "--job: squeue did not answer");
  if (listed.status->failed() || fields.size() != 3 || fields[2] != "RUNNING") {
    throw Error(ErrorKind::Usage, fmt::format("--job: {} is not one running job; squeue says: {}", job,
                                              fields.empty() ? "nothing" : trim(listed.output)));
  }
  std::vector<std::string> step{"srun",
                                "--jobid=" + fields[0],
                                "--overlap",
                                "--nodes=" + fields[1],
                                "--ntasks=" + fields[1],
                                "--ntasks-per-node=1",
                                "--whole",
                                "--mpi=none",
                                "--immediate=30",
                                "--kill-on-bad-exit=0",
                                "--export=ALL",
                                "--job-name=ncclprobe",
                                "--quiet"};
  step.insert(step.end(), command.begin(), command.end());
  const watchdog::ChildProcess srun(step, environment, {STDOUT_FILENO, STDERR_FILENO});
  if (!srun.waitUntilGone(window + kStepCap)) throw Error(ErrorKind::System, "--job: srun did not end in time");
  const ExitStatus status = srun.exitStatus().value_or(ExitStatus{});
  // `attach` never finds a job degraded, so that code is srun's own.
  if (status.signal != 0 || status.code == exitCode(Status::Degraded) || status.code > exitCode(Status::Untested))
    throw Error(ErrorKind::System, fmt::format("--job: srun ended with {}; {} must be on the job's nodes too",
                                               describe(status), command.front()));
  return status.code;
}

}  // namespace ncclprobe::repro
