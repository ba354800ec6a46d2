#include <algorithm>

#include "app/probe_options.hpp"
#include "base/console.hpp"
#include "base/text.hpp"
#include "inventory/inventory.hpp"
#include "repro/analysis.hpp"
#include "repro/bisect/bisect.hpp"
#include "watchdog/job.hpp"
#include "watchdog/job_keeper.hpp"

namespace ncclprobe::app {
namespace {

/// The loader splits LD_PRELOAD at blanks and colons, and skips a missing file with only a warning.
std::string preloadable(const std::string& path) {
  std::string whole = std::filesystem::absolute(nonEmpty(path));
  if (!std::filesystem::is_regular_file(whole)) throw Error(ErrorKind::Usage, path + " is not a file");
  if (whole.find_first_of(" :") != std::string::npos)
    throw Error(ErrorKind::Usage, whole + " cannot be preloaded, because it has a blank or a colon");
  return whole;
}

std::vector<Flag> bisectFlags(repro::BisectOptions& options) {
  using Text = const std::string&;
  return {
      {"pass-after", "S", "a run that still moves after this long passes (three times as far as the failure)",
       [&](Text seconds) { options.pass_after = positiveNumber(seconds); }},
      {"budget", "S", "stop by then, with the best answer so far (3600)",
       [&](Text seconds) { options.budget = positiveNumber(seconds); }},
      {"stall-timeout", "S", "call it a hang when a call has waited this long (60, and 15 once the hang is known)",
       [&](Text seconds) { options.stall_timeout = positiveNumber(seconds); }},
      {"init-timeout", "S", "the same for creating a communicator (60, or a longer stall timeout)",
       [&](Text seconds) { options.init_timeout = positiveNumber(seconds); }},
      {"join-timeout", "S", "how long the hosts wait for each other (600)",
       [&](Text seconds) { options.join_timeout = positiveNumber(seconds); }},
      {"repeat", "N", "how often to run a command that does not fail (3)",
       [&](Text count) { options.tries = wholeNumber(count, 1); }},
      {"nccl-lib", "PATH", "another build of NCCL to try; give it once for each",
       [&](Text path) { options.nccl_libs.push_back(preloadable(path)); }, true},
  };
}

}  // namespace

int bisectCommand(const Arguments& arguments) {
  constexpr const char* kUsage = R"(Usage: [LAUNCHER] ncclprobe bisect [OPTION]... -- COMMAND [ARGUMENT]...

Runs COMMAND many times, to find the NCCL setting or build with which it no
longer hangs or fails. On one host, put it in front of your launcher. On
several, start it once on each host. To resume a search, run it again with --out
and its folder.
Exit code: 0 the command did not fail, 2 it failed, 3 nothing could be tested.

)";
  OutputOptions output;
  repro::BisectSetup setup{.environment = currentEnvironment()};
  std::vector<Flag> flags = bisectFlags(setup.options);
  std::ranges::move(outputFlags(output), std::back_inserter(flags));
  const auto divider = std::ranges::find(arguments, "--");
  const auto stray = parseFlagsOrHelp(kUsage, flags, {arguments.begin(), divider});
  if (!stray) return 0;
  if (!stray->empty() || arguments.end() - divider < 2)
    throw Error(ErrorKind::Usage, "bisect needs -- and then a command: ncclprobe bisect -- torchrun train.py");
  setup.options.command.assign(divider + 1, arguments.end());
  setup.launch = launch::detectLaunch(setup.environment, "ncclprobe bisect -- COMMAND", true);
  setup.recorder_library = ownLibrary(kRecorderLibrary);
  setup.has_own_profiler = hasProfilerPlugin();
  setup.sampler = {ownExecutable(), kSamplerRole};
  setup.keeper = {ownExecutable(), kKeeperRole};
  const inventory::Machine machine{.python = lookup(setup.environment, "NCCLPROBE_PYTHON").value_or("")};
  setup.process = inventory::inspectProcess(machine);
  setup.libraries = inventory::ncclCopies(machine);
  if (setup.launch.rank == 0 && output.folder && !output.overwrite)
    setup.earlier = repro::unfinishedSearchIn(*output.folder);
  output.overwrite = output.overwrite || setup.earlier;

  const auto diagnose = [](Evidence evidence, const std::string& folder) {
    if (evidence.command) evidence.command->folder = folder;
    return repro::makeReport(std::move(evidence), false);
  };
  repro::bisect(setup, *report::makeLiveReport(output, false, setup.launch.maybe_remote, diagnose));
}

int keeperCommand(const Arguments& arguments) {
  constexpr int kCannotRun = 127;
  if (arguments.size() < 2) throw Error(ErrorKind::Usage, "the keeper takes a value for LD_PRELOAD and a command");
  try {
    watchdog::exitLike(watchdog::keepJob({arguments.begin() + 1, arguments.end()},
                                         applied(currentEnvironment(), {{"LD_PRELOAD", arguments.front()}})));
  } catch (const Error& error) {
    complain(error.what());
    return kCannotRun;
  }
}

}  // namespace ncclprobe::app
