#include "diagnosis/detectors/live/wait_graph.hpp"

#include <fmt/core.h>

#include <set>
#include <utility>

#include "base/text.hpp"

namespace ncclprobe::diagnosis::live {
namespace {

/// A kernel that only spins leaves the GPU's memory idle. Other jobs on that GPU would make the figure meaningless.
bool gpuWorks(const SampledJob& job, const ProcessSample& own) {
  const auto host = job.hosts.find(own.host);
  if (job.long_enough || host == job.hosts.end() || own.communicators.empty()) return false;
  const std::string& pci = own.communicators.front().pci;
  const std::vector<GpuActivity> gpus = host->second->last.value_or(HostActivity{}).gpus;
  const auto gpu = std::ranges::find(gpus, pci, &GpuActivity::pci);
  const auto usesIt = [&](const ProcessSample* one) {
    return one->host == own.host && !one->communicators.empty() && one->communicators.front().pci == pci;
  };
  return gpu != gpus.end() && gpu->memory_percent > 0 && gpu->processes <= std::ranges::count_if(job.processes, usesIt);
}

}  // namespace

bool showsWait(const ProcessSample& sample) { return sample.doing > Doing::Other || sample.createsCommunicator(); }

bool sharesHost(const ProcessSample& sample) {
  return sample.communicators.empty() ||
         std::ranges::any_of(sample.communicators, [](const CommunicatorSample& own) { return own.node_ranks != 1; });
}

bool usesFiles(const ProcessSample& sample) {
  constexpr double kBytesPerSecond = 100e3;
  return sample.seconds > 0 && static_cast<double>(sample.file_bytes) / sample.seconds >= kBytesPerSecond;
}

bool usesCpu(const ProcessSample& sample) { return sample.cpu_seconds > sample.seconds / 2; }

std::string workOf(const SampledJob& job, size_t process) {
  const ProcessSample& own = job[process];
  if (own.moved) return "is making progress";
  if (usesFiles(own) && !showsWait(own))
    return fmt::format("has read or written {} in {:.0f} s", formatSize(own.file_bytes), own.seconds);
  return own.doing != Doing::Other && gpuWorks(job, own) ? "has a GPU that is computing" : "";
}

WaitGraph::WaitGraph(const SampledJob& job)
    : job_(job), waits_(waitsIn(job)), waiting_(job.processes.size()), awaited_(waiting_) {
  for (const Wait& wait : waits_) {
    for (const size_t process : wait.waiters) waiting_[process] = true;
    for (const size_t process : wait.awaited) awaited_[process] = true;
  }
  for (const Communicator& communicator : job.communicators) addWaitsWithinHosts(communicator);
  blocked_ = job.where([&](size_t one) { return job.isStill(one) && (waiting_[one] || showsWait(job[one])); });
  circle_ = findCircle();
}

/// Transfers inside a host leave no trace. A rank may wait for the network through another rank of its host.
void WaitGraph::addWaitsWithinHosts(const Communicator& communicator) {
  std::set<std::pair<int, uint64_t>> held;
  const auto place = [](const Member& member) { return std::pair(member.own->node, member.own->allLaunched()); };
  for (const auto& [rank, member] : communicator.members) {
    if (waiting_[member.process] && !member.own->operations.empty()) held.insert(place(member));
  }
  for (const auto& [rank, member] : communicator.members) {
    if (job_.isStill(member.process) && showsWait(job_[member.process]) && held.contains(place(member)))
      waiting_[member.process] = true;
  }
}

/// Drops each process that does not both wait for a call and owe one, again and again. Those left form the circle.
Processes WaitGraph::findCircle() const {
  std::set<size_t> left(blocked_.begin(), blocked_.end());
  for (size_t before = 0; std::exchange(before, left.size()) != left.size();) {
    std::set<size_t> waiters;
    std::set<size_t> awaited;
    const auto isLeft = [&](size_t one) { return left.contains(one); };
    for (const Wait& wait : waits_) {
      if (wait.call.empty() || std::ranges::none_of(wait.waiters, isLeft) || std::ranges::none_of(wait.awaited, isLeft))
        continue;
      waiters.insert(wait.waiters.begin(), wait.waiters.end());
      awaited.insert(wait.awaited.begin(), wait.awaited.end());
    }
    std::erase_if(left, [&](size_t one) { return !waiters.contains(one) || !awaited.contains(one); });
  }
  return {left.begin(), left.end()};
}

Processes WaitGraph::roots() const {
  const auto freeWhere = [&](auto test) {
    return job_.where([&](size_t one) {
      return !waiting_[one] && job_[one].state == ProcessState::Running && test(job_[one], awaited_[one]);
    });
  };
  Processes found = freeWhere([](const ProcessSample& one, bool awaited) { return awaited && !showsWait(one); });
  if (found.empty()) {
    found = freeWhere([](const ProcessSample& one, bool awaited) {
      return awaited && (one.moved || (one.doing == Doing::WaitsForGpu && !sharesHost(one)));
    });
  }
  // Stacks alone tell only where the waits lead neither round in a circle nor to a rank that was not read.
  const bool leadsAway =
      !circle_.empty() || std::ranges::any_of(waits_, [](const Wait& wait) { return wait.awaited.empty(); });
  if (found.empty() && !blocked_.empty() && !leadsAway) {
    found = freeWhere([&](const ProcessSample& one, bool) {
      return (one.moved || (one.doing == Doing::Other && !showsWait(one))) && (waits_.empty() || sharesHost(one));
    });
  }
  return found.empty() ? freeWhere([](const ProcessSample&, bool awaited) { return awaited; }) : found;
}

}  // namespace ncclprobe::diagnosis::live
