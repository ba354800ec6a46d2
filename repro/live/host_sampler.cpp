#include "repro/live/host_sampler.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <ranges>
#include <set>

#include "base/text.hpp"
#include "repro/live/ras_sampler.hpp"
#include "schema/watcher_notes.hpp"
#include "watchdog/child_process.hpp"

namespace ncclprobe::repro {
namespace {

constexpr Seconds kAfterWindow{8};
constexpr Seconds kHostCap{4};
constexpr Seconds kActivityCap{1};

/// Gives the last whole line of the sampler, also if it had to be killed.
std::optional<WatcherNotes> runSampler(std::vector<std::string> command, const std::vector<std::string>& arguments,
                                       Seconds cap) {
  command.insert(command.end(), arguments.begin(), arguments.end());
  std::vector<std::string> lines;
  try {
    lines = split(watchdog::runCommand(command, currentEnvironment(), cap).output, '\n');
  } catch (const Error&) {
    return std::nullopt;
  }
  for (; !lines.empty(); lines.pop_back()) {
    try {
      return parseNotes(lines.back());
    } catch (const Error&) {
      continue;
    }
  }
  return std::nullopt;
}

ProcessSample sampleInChild(const SampleRequest& request, int pid) {
  const auto notes =
      runSampler(request.sampler, {std::to_string(pid), std::to_string(request.window.count()), name(request.depth)},
                 request.window + kAfterWindow);
  ProcessSample sample = notes && !notes->samples.empty() ? notes->samples.front() : ProcessSample{thisHost(), pid};
  if (!sample.moved && sample.state != ProcessState::Gone && sample.seconds < request.window.count()) {
    sample.unseen.push_back(fmt::format("process {} could not be read to the end; it may be stuck in a driver", pid));
    sample.memory_read = false;  // One reading shows nothing.
    sample.communicators.clear();
  }
  return sample;
}

std::optional<HostSample> sampleMachine(const SampleRequest& request, const std::string& what, Seconds cap) {
  if (!request.with_host) return std::nullopt;
  return runSampler(request.sampler, {what}, cap).value_or(WatcherNotes{}).host_sample;
}

/// A container's name is given only where it tells several on this host apart.
void nameHosts(std::vector<ProcessSample>& samples) {
  if (std::ranges::count(samples, samples.front().host, &ProcessSample::host) < std::ssize(samples)) return;
  for (ProcessSample& sample : samples) sample.host = thisHost();
}

}  // namespace

Samples sampleHost(const SampleRequest& request) {
  if (request.pids.empty()) return {};
  const Instant start = now();
  auto machine = std::async(std::launch::async, [&] { return sampleMachine(request, "host", kHostCap); });
  std::vector<std::future<ProcessSample>> children;
  children.reserve(request.pids.size());
  for (const int pid : request.pids)
    children.push_back(std::async(std::launch::async, sampleInChild, std::cref(request), pid));

  // A job that is seen to move is spared the question to RAS, which goes to all its ranks.
  const auto endsEarly = [&](const auto& child) {
    return child.wait_until(start + request.window / 4) == std::future_status::ready;
  };
  RasSampler ras(request.pids);
  if (request.depth > Depth::Counters && request.asks_about_others && !std::ranges::all_of(children, endsEarly))
    ras.ask();

  Samples samples;
  for (auto& child : children) samples.processes.push_back(child.get());
  nameHosts(samples.processes);
  const bool still = request.window > Seconds(0) && !std::ranges::all_of(samples.processes, &ProcessSample::moved);
  auto last = std::async(std::launch::async,
                         [&] { return still ? sampleMachine(request, "activity", kActivityCap) : std::nullopt; });
  const std::string answer = still && request.depth > Depth::Counters ? ras.complete(samples.processes) : "";
  if (!request.with_host) return samples;
  samples.host = machine.get().value_or(HostSample{.facts = {.name = thisHost()}});
  if (const auto later = last.get()) samples.host->last = later->first;
  samples.host->ras = answer;
  return samples;
}

}  // namespace ncclprobe::repro
