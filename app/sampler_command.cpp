#include <fmt/core.h>

#include "app/commands.hpp"
#include "base/error.hpp"
#include "inventory/inventory.hpp"
#include "repro/live/process_sampler.hpp"
#include "schema/watcher_notes.hpp"

namespace ncclprobe::app {
namespace {

/// It flushes at once, because we may be killed at any moment.
void publish(WatcherNotes notes) {
  notes.version = kRecordingVersion;
  fmt::print("{}", notesText(notes));
  std::fflush(stdout);
}

}  // namespace

int samplerCommand(const Arguments& arguments) {
  if (arguments.size() == 1) {
    const inventory::Machine machine{.nvml_cap = Seconds(2)};
    HostSample host{.facts = arguments.front() == "host" ? inventory::inspectHost(machine) : HostFacts{}};
    host.facts.libraries.clear();  // They are those that we would load, not the job's.
    publish({.host_sample = host});
    if (!host.facts.nvml_hung) host.first = inventory::readActivity(machine);
    publish({.host_sample = host});
    std::_Exit(0);  // A thread may be stuck in NVML.
  }
  const auto pid = arguments.size() == 3 ? parseNumber<int>(arguments[0]) : std::nullopt;
  if (!pid) throw Error(ErrorKind::Usage, "the sampler takes a process id, a time and a depth");
  repro::observeProcess(*pid, Seconds(parseNumber<double>(arguments[1]).value_or(0)),
                        parseName<repro::Depth>(arguments[2]),
                        [](const ProcessSample& sample) { publish({.samples = {sample}}); });
  return 0;
}

}  // namespace ncclprobe::app
