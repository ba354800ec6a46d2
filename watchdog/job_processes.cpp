#include "watchdog/job_processes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <thread>

#include "base/text.hpp"
#include "recorder/format.hpp"

namespace ncclprobe::watchdog {
namespace {

struct Traits {
  int parent = 0;
  bool uses_gpu = false;  ///< It has the CUDA driver's threads, which a forked child lacks.
  bool has_nccl = false;
  bool under_torchrun = false;
  int rank = -1;
};

/// Reading a process's mappings blocks while it is stuck in a driver. Such a process is taken to have NCCL.
Traits traitsOf(int pid) {
  constexpr Seconds kCap{0.3};
  Traits traits{.parent = readStat(fmt::format("/proc/{}", pid)).parent};
  traits.uses_gpu = std::ranges::any_of(threadIds(pid), [&](int tid) {
    return readProcFile(fmt::format("/proc/{}/task/{}/comm", pid, tid)).starts_with("cuda");
  });
  std::packaged_task<Traits()> task([pid, traits]() mutable {
    traits.has_nccl = std::ranges::any_of(mappingsOf(pid), isNcclLibrary, &Mapping::path);
    const Environment environment = traits.has_nccl || traits.uses_gpu ? environmentOf(pid) : Environment();
    traits.rank = launcherRankIn(environment).first;
    traits.under_torchrun = environment.contains("TORCHELASTIC_RUN_ID");
    return traits;
  });
  std::future<Traits> whole = task.get_future();
  std::thread(std::move(task)).detach();
  if (whole.wait_for(kCap) == std::future_status::ready) return whole.get();
  traits.has_nccl = traits.uses_gpu;
  return traits;
}

std::set<int> processesBelow(const std::vector<int>& roots) {
  std::set<int> pids;
  for (const int root : roots) {
    for (const ProcessId& process : processTree(root)) pids.insert(process.pid);
  }
  for (const int pid : roots.empty() ? processIds() : std::vector<int>()) {
    if (geteuid() == 0 || procCounter(fmt::format("/proc/{}/status", pid), "Uid") == geteuid()) pids.insert(pid);
  }
  return pids;
}

}  // namespace

bool isNcclLibrary(std::string_view path) { return path.substr(path.rfind('/') + 1).starts_with("libnccl.so"); }

std::pair<int, int> launcherRankIn(const Environment& environment) {
  const auto number = [&](const char* key) { return parseNumber<int>(lookup(environment, key).value_or("")); };
  for (const auto& [rank, size, local] : recorder::kLaunchers) {
    if (number(rank)) return {number(rank).value_or(-1), number(size).value_or(-1)};
  }
  return {-1, -1};
}

std::vector<int> findNcclProcesses(const std::vector<int>& roots) {
  std::map<int, Traits> found;
  std::map<int, int> parents;
  for (const int pid : processesBelow(roots)) {
    const Traits traits = traitsOf(pid);
    parents[pid] = traits.parent;
    const bool named = std::ranges::count(roots, pid) > 0;
    if (int{traits.uses_gpu} + int{traits.has_nccl} + int{traits.rank >= 0 || named} >= 2) found[pid] = traits;
  }
  // A process that uses no GPU is a launcher if a rank runs below it, and a helper if it runs below one. torchrun's
  // agent is a launcher although it has counted the GPUs.
  std::set<int> others;
  for (const auto& [pid, own] : found) {
    size_t steps = parents.size();
    for (auto up = parents.find(own.parent); up != parents.end() && steps-- > 0; up = parents.find(up->second)) {
      const auto above = found.find(up->first);
      if (above == found.end()) continue;
      const bool isAgent = own.under_torchrun && !above->second.under_torchrun;
      if (!isAgent && !own.uses_gpu && (above->second.uses_gpu || above->second.rank == own.rank)) {
        others.insert(pid);
      } else if (isAgent || !above->second.uses_gpu) {
        others.insert(above->first);
      }
    }
  }
  std::vector<int> pids;
  for (const auto& [pid, traits] : found) {
    if (!others.contains(pid)) pids.push_back(pid);
  }
  return pids;
}

}  // namespace ncclprobe::watchdog
