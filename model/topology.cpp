#include "model/topology.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"

namespace ncclprobe {

Distance distanceOn(const HostFacts& host, const std::string& gpu, const std::string& other) {
  if (gpu == other) return Distance::Unknown;
  const GpuFacts* facts = host.findGpu(gpu);
  if (facts != nullptr && (facts->nvlinks.to_switches > 0 || std::ranges::count(facts->nvlinks.peers, other) > 0))
    return Distance::Nvl;
  const PciDevice* one = host.findPci(gpu);
  const PciDevice* two = host.findPci(other);
  if (one == nullptr || two == nullptr) return Distance::Unknown;
  const auto above = host.bridgesAbove(gpu);
  const auto aboveOther = host.bridgesAbove(other);
  const auto shared = std::ranges::find_first_of(above, aboveOther);
  if (shared == above.end()) return one->numa == two->numa ? Distance::Phb : Distance::Sys;
  // A switch is two bridges deep: a downstream port for each device, and one upstream port.
  const auto hops = std::max(shared - above.begin(), std::ranges::find(aboveOther, *shared) - aboveOther.begin());
  return hops <= 1 ? Distance::Pix : Distance::Pxb;
}

double ratedGbpsOn(const HostFacts& host, const std::string& gpu, const std::string& other) {
  const Distance distance = distanceOn(host, gpu, other);
  if (distance == Distance::Unknown) return 0;
  if (distance != Distance::Nvl) return std::min(host.ratedPcieGbps(gpu), host.ratedPcieGbps(other));
  // Through a switch, one peer can have all the links. Bridges share them out among the peers.
  const NvLinks& links = host.findGpu(gpu)->nvlinks;
  return links.to_switches > 0 ? links.gbps : links.gbps / static_cast<double>(links.peers.size());
}

Topology::Topology(const Evidence& known) : known_(known) {
  for (const HostFacts& host : known.hosts) hosts_.emplace(host.name, &host);
}

Distance Topology::distanceBetween(int rank, int other) const {
  const HostFacts* host = hostOf(rank);
  if (host == nullptr) return Distance::Unknown;
  return distanceOn(*host, findRank(known_.ranks, rank)->identity.pci, findRank(known_.ranks, other)->identity.pci);
}

const HostFacts* Topology::hostOf(int rank) const {
  const auto found = hosts_.find(findRank(known_.ranks, rank)->host);
  return found == hosts_.end() ? nullptr : found->second;
}

const GpuFacts* Topology::gpuOf(int rank) const {
  const HostFacts* host = hostOf(rank);
  return host == nullptr ? nullptr : host->findGpu(findRank(known_.ranks, rank)->identity.pci);
}

double Topology::ratedPcieGbps(int rank) const {
  const HostFacts* host = hostOf(rank);
  return host == nullptr ? 0 : host->ratedPcieGbps(findRank(known_.ranks, rank)->identity.pci);
}

double Topology::ratedGbps(int rank, int other) const {
  const HostFacts* host = hostOf(rank);
  if (host == nullptr) return 0;
  return ratedGbpsOn(*host, findRank(known_.ranks, rank)->identity.pci, findRank(known_.ranks, other)->identity.pci);
}

std::string Topology::shapeOf(const std::vector<int>& ranks) const {
  const auto hosts = splitByHost(known_, ranks);
  std::multiset<std::string> parts;
  for (const std::vector<int>& own : hosts) {
    std::multiset<int> distances;
    for (size_t i = 1; i < own.size(); ++i) distances.insert(static_cast<int>(distanceBetween(own[i - 1], own[i])));
    const RankFacts& first = *findRank(known_.ranks, own.front());
    std::string part = fmt::format("{} {} ", first.identity.gpu_name, own.size());
    for (int distance : distances) part += std::to_string(distance);
    parts.insert(part);
  }
  return join({parts.begin(), parts.end()}, ";");
}

std::map<int, std::string_view> ranksNotTimed(const Evidence& known) {
  std::map<int, std::string_view> reasons;
  for (const std::vector<int>& sharers : ranksSharingGpus(known.ranks)) {
    for (int rank : sharers) reasons.emplace(rank, "ranks share a GPU");
  }
  const Topology topology(known);
  for (const RankFacts& rank : known.ranks) {
    const GpuFacts* gpu = topology.gpuOf(rank.rank);
    if (gpu == nullptr) continue;
    if (gpu->mig == true) reasons.emplace(rank.rank, "a MIG device is only part of a GPU");
    if (gpu->virtualization == Virtualization::Vgpu) reasons.emplace(rank.rank, "a vGPU is only part of a GPU");
    if (!gpu->processes.empty()) reasons.emplace(rank.rank, "another process uses the GPU");
  }
  return reasons;
}

std::vector<std::vector<int>> splitByHost(const Evidence& known, const std::vector<int>& ranks) {
  std::map<std::string_view, size_t> indexByHost;
  std::vector<std::vector<int>> hosts;
  for (int rank : ranks) {
    const auto [entry, added] = indexByHost.emplace(findRank(known.ranks, rank)->host, hosts.size());
    if (added) hosts.emplace_back();
    hosts[entry->second].push_back(rank);
  }
  return hosts;
}

bool connected(const Trial& trial) {
  if (!trial.incident) return !trial.transports.empty();
  const auto connecting = [](const RankGroup& group) { return group.step.phase == Phase::Calling; };
  return trial.incident->at.activity >= Activity::Collective && !trial.transports.empty() &&
         std::ranges::none_of(trial.incident->groups, connecting);
}

}  // namespace ncclprobe
