#include <algorithm>
#include <set>

#include "diagnosis/setting_differences.hpp"
#include "model/topology.hpp"
#include "model/wording.hpp"
#include "repro/search/narrowing.hpp"
#include "repro/search/remedies.hpp"
#include "repro/search/subset_trials.hpp"
#include "repro/workers/permissions.hpp"

namespace ncclprobe::repro {
namespace {

constexpr size_t kMostLibraries = 4;

using Remedies = std::vector<Remedy>;

Remedies equalSettings(const Evidence& known, const Trial& failure) {
  Remedy equalize{
      .name = knowledge::kEqualSettings, .topic = "equal", .cost = Cost::None, .corroborated = true, .equalizes = true};
  for (const diagnosis::SettingDifference& difference : diagnosis::differingSettings(known.ranks)) {
    const auto common = OwnValues(difference.key, known, failure).common(difference.remedy);
    // No rank takes another's file or plugin. A file is unset on all. A plugin stays, or NCCL would choose its own.
    if (anyRankAccepts(difference.key, common)) {
      equalize.change.settings[difference.key] = common;
    } else if (anyRankAccepts(difference.key, std::nullopt) && !contains(difference.key, "PLUGIN")) {
      equalize.change.settings[difference.key] = std::nullopt;
    }
  }
  return equalize.change.empty() ? Remedies{} : Remedies{equalize};
}

/// Lists the interfaces that may serve a host, the best first. Where no path is blocked, that is what its ranks use, or
/// else NCCL's own choice.
std::vector<std::string> interfacesFor(const Evidence& known, const std::string& host,
                                       const std::vector<const RankFacts*>& ranks, bool blocked) {
  std::vector<std::string> names;
  if (known.network.working.contains(host)) names.push_back(known.network.working.at(host));
  const auto interfaces = known.network.interfaces.find(host);
  if (blocked || interfaces == known.network.interfaces.end()) return names;
  for (const RankFacts* rank : ranks) {
    if (const Interface* chosen = rank->chosenInterface(interfaces->second)) names.push_back(chosen->name);
  }
  if (const Interface* fallback =
          chooseInterface(interfaces->second, std::nullopt, ranks.front()->setting("NCCL_SOCKET_FAMILY"),
                          ranks.front()->identity.nccl_version))
    names.push_back(fallback->name);
  return names;
}

/// A filter is replaced only if it names interfaces that are missing or blocked. What it excludes stays excluded.
Remedies socketInterface(const Evidence& known) {
  const std::string key = "NCCL_SOCKET_IFNAME";
  const auto unmatched = [&](const RankFacts& rank) {
    const auto interfaces = known.network.interfaces.find(rank.host);
    return interfaces != known.network.interfaces.end() && rank.chosenInterface(interfaces->second) == nullptr;
  };
  if (known.network.working.empty() && std::ranges::none_of(known.ranks, unmatched)) return {};
  std::map<std::string, std::vector<const RankFacts*>> hosts;
  for (const RankFacts& rank : known.ranks) hosts[rank.host].push_back(&rank);
  std::map<std::string, std::string> filters;
  bool replaces = false;
  for (const auto& entry : hosts) {
    const std::vector<const RankFacts*>& ranks = entry.second;
    const bool blocked = std::ranges::count(known.network.blocked, entry.first, &BlockedPath::to) > 0;
    for (const std::string& name : interfacesFor(known, entry.first, ranks, blocked)) {
      const auto allows = [&](const RankFacts* rank) { return passesFilter(name, rank->setting(key).value_or("")); };
      const auto yields = [&](const RankFacts* rank) {
        return allows(rank) || (!rank->setting(key).value_or("").starts_with('^') && (blocked || unmatched(*rank)));
      };
      if (!std::ranges::all_of(ranks, yields)) continue;
      filters[entry.first] = "=" + name;
      replaces = replaces || !std::ranges::all_of(ranks, allows);
      break;
    }
  }
  if (filters.empty()) return {};
  return {
      {.name = "interface",
       .change = changeByHost(known, key, filters),
       .corroborated = true,
       .avoids_seen_fault = true,
       .caveat = replaces ? "this gives up your own NCCL_SOCKET_IFNAME, whose interface is missing or blocked" : ""}};
}

/// Keeps P2P for the GPUs that are nearer to each other than the ends of any bad link.
Remedies p2pLevel(const Evidence& known, const Trial& failure) {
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
  const OwnValues own("NCCL_P2P_LEVEL", known, failure);
  for (auto distance = good.rbegin(); distance != good.rend(); ++distance) {
    if (const auto level = own.narrowedTo(kLevels.at(static_cast<size_t>(*distance))))
      return {{.name = "p2p-level", .change = {{{"NCCL_P2P_LEVEL", level}}}}};
  }
  return {};
}

/// Whether NCCL may use the port on some rank that has one of these values of NCCL_IB_HCA.
bool inUse(const IbPort& port, const std::set<std::string>& filters) {
  const auto passes = [&](const std::string& filter) { return passesFilter(port.device, filter, port.port); };
  return port.active() && std::ranges::any_of(filters, passes);
}

Remedies gidIndex(const Evidence& known) {
  const std::string key = "NCCL_IB_GID_INDEX";
  auto filters = valuesByHost(known, "NCCL_IB_HCA");
  std::map<std::string, std::string> gids;
  for (const HostFacts& host : known.hosts) {
    for (const IbPort& port : host.rdma.ports) {
      const auto gid = std::ranges::find_if(port.gids, &Gid::routable);
      if (inUse(port, filters[host.name]) && gid != port.gids.end())
        gids.try_emplace(host.name, std::to_string(gid->index));
    }
  }
  const auto changes = [&](const RankFacts& rank) {
    return gids.contains(rank.host) && rank.setting(key) != gids.at(rank.host);
  };
  if (std::ranges::none_of(known.ranks, changes)) return {};
  const bool replaces =
      std::ranges::any_of(known.ranks, [&](const RankFacts& rank) { return changes(rank) && rank.setting(key); });
  return {{.name = "gid-index", .change = changeByHost(known, key, gids), .caveat = replaces ? kGivesUpGidIndex : ""}};
}

/// Leaves out each card in turn, on every host. Those that a warning names come first.
Remedies fewerCards(const Evidence& known, const Trial& failure) {
  const std::string key = "NCCL_IB_HCA";
  auto filters = valuesByHost(known, key);
  std::map<std::string, std::set<std::string>> hostsByCard;
  for (const HostFacts& host : known.hosts) {
    for (const IbPort& port : host.rdma.ports) {
      if (inUse(port, filters[host.name])) hostsByCard[port.device].insert(host.name);
    }
  }
  Remedies remedies;
  for (const auto& [card, users] : hostsByCard) {
    std::map<std::string, std::string> values;
    size_t spared = 0;
    for (const HostFacts& host : known.hosts) {
      const auto value =
          filters[host.name].empty() ? std::nullopt : withoutCard(filters[host.name], host.rdma.ports, card);
      if (!value) continue;
      values[host.name] = *value;
      spared += users.count(host.name);
    }
    if (spared == 0) continue;
    const bool named = namesCard(failure, card);
    remedies.push_back({.name = "hca",
                        .change = changeByHost(known, key, values),
                        .corroborated = named,
                        .avoids_seen_fault = named,
                        .card = card});
  }
  std::stable_partition(remedies.begin(), remedies.end(), std::mem_fn(&Remedy::corroborated));
  return remedies;
}

Remedies otherLibraries(const Evidence& known, const Trial& failure) {
  std::vector<std::string> paths;
  if (known.plan && !known.plan->nccl_libs.empty())
    paths.assign(known.plan->nccl_libs.begin() + 1, known.plan->nccl_libs.end());
  const size_t named = paths.size();
  const size_t most = named + kMostLibraries;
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
    // The user's own job was built for its NCCL, so one that merely lies on the host is its last resort.
    const bool lastResort = known.command && remedies.size() >= named;
    remedies.push_back({.name = knowledge::kOtherLibrary,
                        .topic = "library",
                        .cost = mixed        ? Cost::None
                                : lastResort ? Cost::Network
                                             : Cost::Moderate,
                        .change = {.nccl_lib = path},
                        .corroborated = mixed,
                        .equalizes = mixed});
    // An NCCL that passes only by falling back to another transport shows no regression.
    if (mixed || !connected(failure)) continue;
    remedies.back().tookEffect = [kinds = transportKinds(failure)](const Trial& trial) {
      return !trial.spec.change.settings.empty() || std::ranges::includes(kinds, transportKinds(trial));
    };
  }
  return remedies;
}

}  // namespace

Change changeByHost(const Evidence& known, const std::string& key, const std::map<std::string, std::string>& values) {
  const auto fits = [&](const RankFacts& rank) {
    return values.contains(rank.host) && values.at(rank.host) == values.begin()->second;
  };
  if (std::ranges::all_of(known.ranks, fits)) return {{{key, values.begin()->second}}};
  Change change;
  for (const auto& [host, value] : values) change.per_host[host][key] = value;
  return change;
}

std::map<std::string, std::set<std::string>> valuesByHost(const Evidence& known, const std::string& key) {
  std::map<std::string, std::set<std::string>> values;
  for (const RankFacts& rank : known.ranks) values[rank.host].insert(rank.setting(key).value_or(""));
  return values;
}

std::vector<Remedy> computedRemedies(const Evidence& known, const Trial& failure) {
  Remedies remedies;
  for (const Remedies& family : {equalSettings(known, failure), socketInterface(known), otherLibraries(known, failure),
                                 p2pLevel(known, failure), gidIndex(known), fewerCards(known, failure)}) {
    remedies.insert(remedies.end(), family.begin(), family.end());
  }
  return remedies;
}

}  // namespace ncclprobe::repro
