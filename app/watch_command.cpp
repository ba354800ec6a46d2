#include <algorithm>

#include "app/probe_options.hpp"
#include "base/console.hpp"
#include "inventory/inventory.hpp"
#include "report/report_folder.hpp"
#include "report/verdict.hpp"
#include "repro/watch/watch.hpp"
#include "watchdog/debug_info.hpp"
#include "watchdog/job.hpp"

namespace ncclprobe::app {

/// Without a profiler plugin of its own name, NCCL takes the one in its network plugin.
bool hasProfilerPlugin() {
  const inventory::Machine machine;
  const Descriptor network = machine.files.open(inventory::inspectProcess(machine).net_plugin.value_or(""));
  return inventory::namesProfilerPlugin(machine) || (network && watchdog::definesSymbol(network, "ncclProfiler_v"));
}

int watchCommand(const Arguments& arguments) {
  constexpr const char* kUsage = R"(Usage: ncclprobe watch [OPTION]... -- COMMAND [ARGUMENT]...

Runs COMMAND, records its NCCL calls, and explains a hang while it lasts. Start
it once for each task or for each host. Signals, input, output and the exit code
pass through. Verdicts go to standard error.

)";
  OutputOptions output;
  repro::WatchOptions options;
  watchdog::WatchDeadlines& deadlines = options.deadlines;
  std::vector<Flag> flags = outputFlags(output);
  std::erase_if(flags, [](const Flag& flag) { return flag.names == "json"; });
  flags.push_back({"stall-timeout", "S", "report when a call has waited this long (60)",
                   [&](const std::string& text) { deadlines.init = deadlines.stall = Seconds(positiveNumber(text)); }});
  flags.push_back({"init-timeout", "S", "the same for creating a communicator (the stall timeout)",
                   [&](const std::string& text) { deadlines.init = Seconds(positiveNumber(text)); }});
  flags.push_back(
      {"kill-on-hang", "", "end the job after that report, with exit code 124", turnOn(options.kill_on_hang)});

  const auto divider = std::ranges::find(arguments, "--");
  const auto stray = parseFlagsOrHelp(kUsage, flags, {arguments.begin(), divider});
  if (!stray) return 0;
  if (!stray->empty() || arguments.end() - divider < 2)
    throw Error(ErrorKind::Usage, "watch needs -- and then a command: ncclprobe watch -- torchrun train.py");
  options.command.assign(divider + 1, arguments.end());
  options.folder = output.folder;
  options.overwrite = output.overwrite;
  options.recorder_library = ownLibrary(kRecorderLibrary);
  options.has_own_profiler = hasProfilerPlugin();
  options.sampler = {ownExecutable(), kSamplerRole};

  const auto emptied = [](const std::filesystem::path& folder) { return report::ReportFolder::named(folder, true); };
  const auto save = [=](Report& report, const std::filesystem::path& path, bool withBundle) {
    const auto extent = withBundle ? report::Extent::Bundle : report::Extent::Page;
    return emptied(path).saveWhatFits(report, extent, output.redact);
  };
  const auto verdict = [screen = report::screenOf(stderr, output.verbose)](const Report& report,
                                                                           const std::string& location) {
    return report::verdictText(report, location, screen);
  };
  const ExitStatus status = repro::watchJob(options, {verdict, save, emptied});
  drainConsole();
  watchdog::exitLike(status);
}

}  // namespace ncclprobe::app
