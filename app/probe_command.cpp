#include <unistd.h>

#include "app/probe_options.hpp"
#include "app/stages.hpp"
#include "base/console.hpp"
#include "base/text.hpp"
#include "diagnosis/fleet/fleet.hpp"
#include "report/fleet/host_traits.hpp"
#include "repro/analysis.hpp"
#include "repro/replay/input.hpp"
#include "repro/reproducer.hpp"
#include "repro/supervisor.hpp"
#include "simulator/cluster/spec.hpp"
#include "simulator/simulator.hpp"

// The probe, and `replay`, which is a probe that takes its calls from a recording.
namespace ncclprobe::app {
namespace {

constexpr int kSimulatedRanks = 4;
constexpr uint64_t kSimulatedPeerBytes = 512 << 10;

/// If this is empty, each worker finds the NCCL that the user's job would load.
std::string ncclToTest(const ProbeOptions& options) {
  if (!options.plan.nccl_libs.empty()) return options.plan.nccl_libs.front();
  return options.simulate ? ownLibrary("simulator/libnccl.so.2").string() : "";
}

repro::SimulatedRank simulatedRank(const std::string& spec, const Placement& placement) {
  if (placement.rank == 0) simulator::checkSpec(spec, placement.ranks);
  return {simulator::hostName(spec, placement.rank, placement.ranks), simulator::workerSettings(spec, placement)};
}

/// Gives nothing if the GPUs could not be counted.
std::optional<int> localRanks(const ProbeOptions& options, const repro::ProbeSetup& setup) {
  if (options.local_ranks) return options.local_ranks;
  if (setup.prepare && !setup.launch.size) return setup.local_ranks;
  if (!options.simulate) return repro::countVisibleGpus(setup, {});
  const simulator::Spec spec = simulator::parseSpec(*options.simulate);
  if (!spec.machine) return kSimulatedRanks;
  const int hosts = setup.launch.size ? 1 : spec.hosts.value_or(1);
  // The faults of the spec may name any rank, so the worker that counts is given only the machine.
  const auto gpus = repro::countVisibleGpus(setup, simulator::workerSettings("machine=" + *spec.machine, {}));
  return gpus ? std::optional(hosts * std::max(*gpus, 1)) : std::nullopt;
}

std::string commandLine(const Arguments& arguments) {
  std::string line = "ncclprobe";
  for (const std::string& argument : arguments) line += " " + shellQuote(argument);
  return line;
}

/// The wheel's entry point names its Python, and Kubernetes gives each container a file for its last words.
void takeDefaults(const Environment& environment, ProbeOptions& options) {
  constexpr const char* kOfPod = "/dev/termination-log";
  if (options.python.empty()) options.python = lookup(environment, "NCCLPROBE_PYTHON").value_or("");
  if (!options.output.termination_log && environment.contains("KUBERNETES_SERVICE_HOST") && access(kOfPod, W_OK) == 0)
    options.output.termination_log = kOfPod;
}

/// The reports that are saved while the run goes on do without it, since it takes time on a large cluster.
void addHostTable(Report& report) {
  const std::optional<EarlyEnd>& end = report.evidence.early_end;
  if (end && end->reason == Interruption::Running) return;
  report.host_table = diagnosis::hostTableOf(report, report::traitsByHost(report.evidence));
}

/// Completes the set-up from the options and runs this rank's part. `arguments` are all that the user gave.
/// A set-up that prepares its own plan also says how many local ranks it needs by default.
[[noreturn]] void launchProbe(ProbeOptions options, const Arguments& arguments, repro::ProbeSetup setup) {
  takeDefaults(setup.environment, options);
  setup.launch = launch::detectLaunch(setup.environment, commandLine(arguments), options.local_ranks.has_value());
  const launch::Launcher& launcher = setup.launch.launcher;
  setup.plan = options.plan;
  setup.stages = allStages();
  setup.plan.launcher = launcher.facts;
  setup.commands = {{ownExecutable(), kWorkerRole, ncclToTest(options), options.python},
                    {ownExecutable(), kUnwinderRole},
                    options.simulate.has_value()};
  std::ranges::copy(options.plan.nccl_libs, std::back_inserter(setup.commands.worker));
  // The simulator runs only on --simulate, whatever the environment holds.
  std::erase_if(setup.environment, [](const auto& entry) { return entry.first.starts_with("NCCLPROBE_SIMULATE"); });
  if (options.simulate)
    setup.simulate = [&](const Placement& placement) { return simulatedRank(*options.simulate, placement); };
  if (launcher.starts_ranks) {
    setup.local_ranks = options.local_ranks.value_or(1);
  } else {
    const std::optional<int> count = localRanks(options, setup);
    setup.plan.gpus_uncounted = !count;
    setup.local_ranks = std::max(1, count.value_or(1));
  }
  launch::unbindForRanks(setup.launch, setup.local_ranks);

  const int ranks = setup.launch.size.value_or(1) * setup.local_ranks;
  const auto diagnose = [&](Evidence evidence, const std::string& folder) {
    Report report = repro::makeReport(std::move(evidence), options.simulate.has_value());
    report.verdict.reproducer = repro::makeReproducer(
        report.evidence, {launcher, program_invocation_name, options.simulate, ranks, options.python, folder});
    addHostTable(report);
    return report;
  };
  const auto output =
      report::makeLiveReport(options.output, options.simulate.has_value(), setup.launch.maybe_remote, diagnose);
  repro::supervise(setup, *output);
}

std::string replayHelp() {
  ProbeOptions unused;
  return R"(Usage: [LAUNCHER] ncclprobe replay DIR|SCRIPT [OPTION]...

Runs a recording's last NCCL calls again, without the application and with
verified data. If they fail, it finds a workaround and shrinks them to the few
that still fail.

DIR is the folder that `ncclprobe watch` wrote. SCRIPT is the file
evidence/reproducer.json of an earlier replay. Only rank 0 reads it. Start as
many ranks as the job had, on its hosts and with its settings.

Options (defaults in brackets):
)" + flagsHelp(replayFlags(unused));
}

}  // namespace

int probeCommand(const Arguments& arguments) {
  const ProbeOptions options = parseProbeOptions(arguments);
  if (options.help || options.version) {
    if (launch::launcherRank(currentEnvironment()) == 0)
      say(options.help ? probeHelp() : "ncclprobe " NCCLPROBE_VERSION "\n");
    return 0;
  }
  launchProbe(options, arguments, {.environment = currentEnvironment()});
}

int replayCommand(const Arguments& arguments) {
  ProbeOptions options;
  const Arguments paths = parseFlags(replayFlags(options), arguments);
  repro::ProbeSetup setup{.environment = currentEnvironment()};
  if (options.help) {
    if (launch::launcherRank(setup.environment) == 0) say(replayHelp());
    return 0;
  }
  if (paths.size() != 1) throw Error(ErrorKind::Usage, "replay takes one folder or script; see replay --help");
  if (options.output.nagios && options.output.json)
    throw Error(ErrorKind::Usage, "--nagios and --json both need stdout; choose one");
  if (options.simulate) options.plan.peer_bytes = kSimulatedPeerBytes;

  Arguments whole{"replay"};
  whole.insert(whole.end(), arguments.begin(), arguments.end());
  const bool first =
      launch::detectLaunch(setup.environment, commandLine(whole), options.local_ranks.has_value()).rank == 0;
  repro::prepareReplay(setup, paths.front(), first, commandLine(whole));
  launchProbe(options, whole, std::move(setup));
}

}  // namespace ncclprobe::app
