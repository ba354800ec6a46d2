#include <algorithm>
#include <set>

#include "diagnosis/setting_differences.hpp"
#include "model/topology.hpp"
#include "model/wording.hpp"
#include "repro/search/remedies.hpp"

namespace ncclprobe::repro {
namespace {

constexpr size_t kMostLibraries = 4;
constexpr size_t kMostValues = 4;

using Remedies = std::vector<Remedy>;

/// Sets the key on each host, or once for all if they have the same value.
Change perHost(const std::string& key, const std::map<std::string, std::string>& values) {
  const auto differs = [&](const auto& entry) { return entry.second != values.begin()->second; };
  if (std::ranges::none_of(values, differs)) return {{{key, values.begin()->second}}};
  Change change;
  for (const auto& [host, value] : values) change.per_host[host][key] = value;
  return change;
}

Remedies equalSettings(const Evidence& known) {
  Remedy equalize{.name = knowledge::kEqualSettings, .topic = "equal", .cost = Cost::None, .corroborated = true};
  for (const diagnosis::SettingDifference& difference : diagnosis::differingSettings(known.ranks))
    equalize.change.settings[difference.key] = difference.remedy;
  return equalize.change.empty() ? Remedies{} : Remedies{equalize};
}

Remedies socketInterface(const Evidence& known) {
  std::map<std::string, std::string> filters;
  for (const auto& [host, interface] : known.network.working) filters[host] = "=" + interface;
  // Where a rank's filter matches nothing, each host gets what its other ranks use, or else NCCL's own choice.
  std::map<std::string, std::string> usable;
  bool unmatched = false;
  for (const RankFacts& rank : known.ranks) {
    const auto interfaces = known.network.interfaces.find(rank.host);
    if (interfaces == known.network.interfaces.end()) continue;
    const Interface* chosen = rank.chosenInterface(interfaces->second);
    unmatched = unmatched || chosen == nullptr;
    if (chosen != nullptr) usable[rank.host] = "=" + chosen->name;
    const Interface* fallback = chooseInterface(interfaces->second, std::nullopt, std::nullopt);
    if (fallback != nullptr) usable.try_emplace(rank.host, "=" + fallback->name);
  }
  if (filters.empty() && unmatched) filters = usable;
  if (filters.empty()) return {};
  return {{.name = "interface", .change = perHost("NCCL_SOCKET_IFNAME", filters), .corroborated = true}};
}

/// Keeps P2P for the GPUs that are nearer to each other than the ends of any bad link.
Remedies p2pLevel(const Evidence& known) {
  const Topology topology(known);
  std::set<Distance> bad;
  std::set<Distance> good;
  for (const LinkResult& link : known.links) {
    if (link.outcome == Outcome::NotApplicable) continue;
    (link.outcome == Outcome::Pass ? good : bad).insert(topology.distanceBetween(link.link[0], link.link[1]));
  }
  if (bad.empty() || bad.contains(Distance::Unknown)) return {};
  good.erase(good.lower_bound(*bad.begin()), good.end());
  if (good.empty()) return {};
  constexpr std::array kLevels{"NVL", "PIX", "PXB", "PHB"};
  const char* level = kLevels.at(static_cast<size_t>(*good.rbegin()));
  return {{.name = "p2p-level", .change = {{{"NCCL_P2P_LEVEL", level}}}}};
}

Remedies rdmaPorts(const Evidence& known, const Trial& failure) {
  std::set<std::string> devices;
  std::set<std::string> flapping;
  std::map<std::string, std::string> gids;
  for (const HostFacts& host : known.hosts) {
    for (const IbPort& port : host.rdma.ports) {
      if (!port.active()) continue;
      devices.insert(port.device);
      const auto namesIt = [&](const RankLine& line) { return std::ranges::count(line.devices, port.device) > 0; };
      if (std::ranges::any_of(failure.warnings, namesIt)) flapping.insert(port.device);
      const auto gid = std::ranges::find_if(port.gids, &Gid::routable);
      if (gid != port.gids.end()) gids.try_emplace(host.name, std::to_string(gid->index));
    }
  }
  Remedies remedies;
  const Change gidChange = gids.empty() ? Change{} : perHost("NCCL_IB_GID_INDEX", gids);
  const auto hasIt = [&](const RankFacts& rank) {
    return !gids.contains(rank.host) || rank.setting("NCCL_IB_GID_INDEX") == gids.at(rank.host);
  };
  if (!std::ranges::all_of(known.ranks, hasIt)) remedies.push_back({.name = "gid-index", .change = gidChange});
  // Without a hint, leaving out each of a few devices in turn still finds one bad rail.
  for (const std::string& device : flapping.empty() && devices.size() <= kMostValues ? devices : flapping) {
    if (devices.size() > 1 && remedies.size() <= kMostValues) {
      remedies.push_back(
          {.name = "hca", .change = {{{"NCCL_IB_HCA", "^=" + device}}}, .corroborated = !flapping.empty()});
    }
  }
  return remedies;
}

Remedies otherLibraries(const Evidence& known) {
  std::vector<std::string> paths;
  if (known.plan && !known.plan->nccl_libs.empty())
    paths.assign(known.plan->nccl_libs.begin() + 1, known.plan->nccl_libs.end());
  const size_t most = paths.size() + kMostLibraries;
  std::map<int, std::vector<const RankFacts*>> byVersion;
  for (const RankFacts& rank : known.ranks) byVersion[rank.identity.nccl_version].push_back(&rank);
  const bool mixed = byVersion.size() > 1;
  std::set<std::string> versions;
  for (const auto& [version, ranks] : byVersion) {
    versions.insert(formatNcclVersion(version));
    if (mixed) paths.insert(paths.begin(), ranks.front()->identity.nccl_path);
  }
  for (const Library& library : known.hosts.empty() ? std::vector<Library>{} : known.hosts.front().libraries) {
    if (library.name != "libnccl" || library.path == known.ranks.front().identity.nccl_path || paths.size() >= most)
      continue;
    if (versions.insert(library.version).second && std::ranges::count(paths, library.path) == 0)
      paths.push_back(library.path);
  }
  Remedies remedies;
  for (const std::string& path : paths) {
    remedies.push_back({.name = knowledge::kOtherLibrary,
                        .topic = "library",
                        .cost = mixed ? Cost::None : Cost::Moderate,
                        .change = {.nccl_lib = path},
                        .corroborated = mixed});
  }
  return remedies;
}

}  // namespace

std::vector<Remedy> computedRemedies(const Evidence& known, const Trial& failure) {
  Remedies remedies;
  for (const Remedies& family : {equalSettings(known), socketInterface(known), otherLibraries(known), p2pLevel(known),
                                 rdmaPorts(known, failure)}) {
    remedies.insert(remedies.end(), family.begin(), family.end());
  }
  return remedies;
}

}  // namespace ncclprobe::repro
