#include "model/topology.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"

namespace ncclprobe {

Topology::Topology(const Evidence& known) : known_(known) {
  for (const HostFacts& host : known.hosts) hosts_.emplace(host.name, &host);
}

Distance Topology::distanceBetween(int rank, int other) const {
  const RankFacts& first = *findRank(known_.ranks, rank);
  const std::string& firstPci = first.identity.pci;
  const std::string& secondPci = findRank(known_.ranks, other)->identity.pci;
  const auto found = hosts_.find(first.host);
  if (found == hosts_.end() || firstPci == secondPci) return Distance::Unknown;
  const HostFacts* host = found->second;
  const GpuFacts* gpu = host->findGpu(firstPci);
  if (gpu != nullptr && (gpu->nvlinks.to_switches > 0 || std::ranges::count(gpu->nvlinks.peers, secondPci) > 0))
    return Distance::Nvl;
  const PciDevice* one = host->findPci(firstPci);
  const PciDevice* two = host->findPci(secondPci);
  if (one == nullptr || two == nullptr) return Distance::Unknown;
  const auto above = host->bridgesAbove(firstPci);
  const auto aboveOther = host->bridgesAbove(secondPci);
  const auto shared = std::ranges::find_first_of(above, aboveOther);
  if (shared == above.end()) return one->numa == two->numa ? Distance::Phb : Distance::Sys;
  // A switch is two bridges deep: a downstream port for each device, and one upstream port.
  const auto hops = std::max(shared - above.begin(), std::ranges::find(aboveOther, *shared) - aboveOther.begin());
  return hops <= 1 ? Distance::Pix : Distance::Pxb;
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
  const Distance distance = distanceBetween(rank, other);
  if (distance == Distance::Unknown) return 0;
  if (distance != Distance::Nvl) return std::min(ratedPcieGbps(rank), ratedPcieGbps(other));
  // Through a switch, one peer can have all the links. Bridges share them out among the peers.
  const NvLinks& links = gpuOf(rank)->nvlinks;
  return links.to_switches > 0 ? links.gbps : links.gbps / static_cast<double>(links.peers.size());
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
