#include "model/sample.hpp"

#include <algorithm>
#include <numeric>
#include <set>

namespace ncclprobe {

uint64_t CommunicatorSample::allLaunched() const {
  uint64_t all = 0;
  for (const auto& [function, count] : launched) all += count;
  return all;
}

bool ProcessSample::createsCommunicator() const {
  return std::ranges::any_of(communicators, &CommunicatorSample::starting);
}

std::vector<ProcessSample> distinctRanks(std::vector<ProcessSample> samples) {
  // Of two reports of one rank, the one from its own host is the better.
  std::ranges::stable_sort(samples, {},
                           [](const auto& one) { return std::pair(one.communicators.empty(), one.remote); });
  const bool anyRank =
      std::ranges::any_of(samples, [](auto& one) { return !one.communicators.empty() || one.rank >= 0; });
  std::set<std::pair<std::string, int>> processes;
  std::set<std::pair<std::string, int>> members;
  std::set<std::pair<std::string, int>> tasks;
  std::erase_if(samples, [&](const ProcessSample& sample) {
    bool known = sample.pid != 0 && !processes.emplace(sample.host, sample.pid).second;
    for (const CommunicatorSample& own : sample.communicators) known |= !members.emplace(own.id, own.rank).second;
    const bool sameTask = !tasks.emplace(sample.job, sample.rank).second;
    return known || (sample.communicators.empty() && anyRank && (sample.rank < 0 || (sameTask && sample.memory_read)));
  });
  return samples;
}

std::vector<int> jobRanks(const std::vector<const ProcessSample*>& samples) {
  int largest = 0;
  std::set<int> named;
  bool distinct = true;
  for (const ProcessSample* sample : samples) {
    for (const CommunicatorSample& communicator : sample->communicators) largest = std::max(largest, communicator.size);
    distinct &= sample->rank < 0 || named.insert(sample->rank).second;
  }
  std::vector<int> ranks;
  ranks.reserve(samples.size());
  for (const ProcessSample* sample : samples) {
    // A task that starts its own ranks passes its launcher's variables on to all of them.
    const bool launcherKnows = distinct && sample->rank >= 0 && sample->world_size >= largest;
    const auto world = std::ranges::find(sample->communicators, largest, &CommunicatorSample::size);
    const bool worldKnows = world != sample->communicators.end() && largest >= std::ssize(samples);
    ranks.push_back(launcherKnows ? sample->rank : worldKnows ? world->rank : -1);
  }
  return ranks;
}

std::vector<std::vector<const ProcessSample*>> groupByJob(const std::vector<ProcessSample>& samples) {
  std::vector<size_t> parents(samples.size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto rootOf = [&](size_t index) {
    while (parents[index] != index) index = parents[index] = parents[parents[index]];
    return index;
  };
  std::map<std::string_view, size_t> firstWith;
  for (size_t index = 0; index < samples.size(); ++index) {
    const auto join = [&](const std::string& name) {
      if (!name.empty()) parents[rootOf(index)] = rootOf(firstWith.try_emplace(name, index).first->second);
    };
    join(samples[index].job);
    for (const CommunicatorSample& communicator : samples[index].communicators) join(communicator.id);
  }
  std::map<size_t, size_t> numbers;
  std::vector<std::vector<const ProcessSample*>> groups;
  for (size_t index = 0; index < samples.size(); ++index) {
    const auto [number, added] = numbers.try_emplace(rootOf(index), groups.size());
    if (added) groups.emplace_back();
    groups[number->second].push_back(&samples[index]);
  }
  std::ranges::stable_sort(groups, std::greater(), [](const auto& group) { return group.size(); });
  return groups;
}

}  // namespace ncclprobe
