#include <csignal>

#include "app/probe_options.hpp"
#include "base/console.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "report/report_folder.hpp"
#include "repro/live/attach.hpp"
#include "repro/live/slurm_step.hpp"

namespace ncclprobe::app {
namespace {

/// A disk that cannot be written costs the files, and never the verdict. A healthy job leaves none unless asked to.
void concludeAttach(Report& report, const std::vector<WatcherNotes>& hosts, const OutputOptions& output) {
  std::string location;
  try {
    if (output.folder || (report.verdict.status != Status::Healthy && report.evidence.job)) {
      auto folder =
          output.folder ? report::ReportFolder::named(*output.folder, output.overwrite) : report::ReportFolder::dated();
      location = folder.saveWhatFits(report, report::Extent::Bundle, output.redact);
      repro::saveSamples(folder.path(), hosts);
    }
  } catch (const Error& error) {
    complain(error.what());
  }
  report::printVerdict(report, location, output);
}

}  // namespace

int attachCommand(const Arguments& arguments) {
  constexpr const char* kUsage = R"(Usage: [LAUNCHER] ncclprobe attach [OPTION]... [PID]...

Explains a job that is already running: whether it moves, which rank or link
holds it up, and why. It only reads. A PID stands for its descendants too. With
none, it takes your NCCL processes on this host, or as root everybody's. For one
verdict on all hosts, give --job, or start it once on each host with mpirun,
srun or torchrun --no-python.

)";
  OutputOptions output;
  repro::AttachOptions options{.sampler = {ownExecutable(), kSamplerRole}};
  std::optional<std::string> job;
  std::vector<Flag> flags = outputFlags(output);
  flags.push_back(
      {"job", "ID", "attach on all nodes of this Slurm job", [&](const std::string& text) { job = nonEmpty(text); }});
  flags.push_back(
      {"stall-timeout", "S", "look for this long before calling a standstill a hang (3)", [&](const std::string& text) {
         options.window = Seconds(positiveNumber(text));
         if (options.window < Seconds(1)) throw Error(ErrorKind::Usage, "it must be at least 1");
       }});
  const auto pids = parseFlagsOrHelp(kUsage, flags, arguments);
  if (!pids) return 0;
  for (const std::string& text : *pids) {
    const auto pid = parseNumber<int>(text);
    if (pid.value_or(0) <= 0) throw Error(ErrorKind::Usage, "'" + text + "' is no process id; see attach --help");
    options.pids.push_back(pid.value_or(0));
  }
  if (job && !pids->empty()) throw Error(ErrorKind::Usage, "give either --job or process ids, not both");
  const Environment environment = currentEnvironment();
  if (job && !environment.contains(repro::kInSlurmStep)) {
    Arguments command{ownExecutable(), "attach"};
    command.insert(command.end(), arguments.begin(), arguments.end());
    return repro::runOnNodesOfJob(*job, command, options.window);
  }
  if (job) options.slurm_job = lookup(environment, "SLURM_JOB_ID");
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  const auto checkFolder = [&] {
    if (output.folder && !output.overwrite &&
        std::filesystem::exists(std::filesystem::path(*output.folder) / "report.json"))
      report::ReportFolder::named(*output.folder, false);
  };
  repro::attach(options,
                {checkFolder, [&](Report& report, const auto& hosts) { concludeAttach(report, hosts, output); }});
}

}  // namespace ncclprobe::app
