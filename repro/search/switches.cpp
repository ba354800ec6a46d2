#include "repro/search/switches.hpp"

#include <algorithm>

#include "model/text.hpp"

namespace ncclprobe::repro {
namespace {

bool warnsOf(const Trial& trial, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(trial.warnings, [&](const RankLine& line) {
    return std::ranges::any_of(parts, [&](std::string_view part) { return contains(line.text, part); });
  });
}

/// A trial that failed while connecting has not logged all its transports.
bool mayUse(const Trial& trial, std::string_view transport, bool possible) {
  const bool connected = trial.incident && trial.incident->at.activity >= Activity::Collective &&
                         trial.incident->at.phase != Phase::Calling && !trial.transports.empty();
  return trial.uses(transport) || (possible && !connected);
}

bool choseNetwork(const Trial& trial, const std::function<bool(const std::string&)>& wanted) {
  return std::ranges::any_of(trial.networks, wanted);
}

auto avoids(std::string transport) {
  return [transport = std::move(transport)](const Trial& trial) { return !trial.uses(transport); };
}

Switch equalSettings(const std::vector<SettingDifference>& differences) {
  Switch equalize{.name = "equal-settings", .matters = [](const Trial&) { return true; }, .corroborated = true};
  for (const SettingDifference& difference : differences) equalize.change.settings[difference.key] = difference.remedy;
  return equalize;
}

}  // namespace

std::vector<Switch> switchesFor(const Evidence& known, const Trial& failure) {
  const size_t hosts = known.hostsOf(failure.spec.ranks).size();
  const bool neighbours = failure.spec.ranks.size() > hosts;
  const auto userSet = [&](const std::string& key) {
    return std::ranges::all_of(known.ranks, [&](const RankFacts& rank) { return lookup(rank.settings, key) == "1"; });
  };
  const auto p2pOff = [off = userSet("NCCL_P2P_DISABLE")](const Trial& trial) {
    return off || trial.spec.change.settings.contains("NCCL_P2P_DISABLE");
  };
  const auto usesNetwork = [hosts](const Trial& trial) { return mayUse(trial, "NET/", hosts > 1); };
  const bool rawCopyFailed =
      std::ranges::any_of(known.links, [](const LinkResult& link) { return isFailure(link.outcome); });

  std::vector<Switch> switches;
  if (const auto differences = differingSettings(known.ranks); !differences.empty()) {
    switches.push_back(equalSettings(differences));
  }
  switches.push_back({"nvls-off",
                      {{{"NCCL_NVLS_ENABLE", "0"}}},
                      [](const Trial& trial) {
                        return trial.uses("NVLS") || warnsOf(trial, {"nvls.cc", "NVLS"});
                      },
                      avoids("NVLS"),
                      warnsOf(failure, {"nvls.cc", "NVLS"})});
  switches.push_back({"p2p-off",
                      {{{"NCCL_P2P_DISABLE", "1"}}},
                      [=](const Trial& trial) { return !p2pOff(trial) && mayUse(trial, "P2P/", neighbours); },
                      avoids("P2P/"),
                      rawCopyFailed || warnsOf(failure, {"p2p.cc"})});
  switches.push_back(
      {"shm-off",
       {{{"NCCL_SHM_DISABLE", "1"}}},
       [=, off = userSet("NCCL_SHM_DISABLE")](const Trial& trial) { return !off && mayUse(trial, "SHM/", neighbours); },
       avoids("SHM/"),
       warnsOf(failure, {"shm.cc", "/dev/shm", "shared memory segment"})});
  const bool ibWarned = warnsOf(failure, {"NET/IB", "ibv_", "net_ib"});
  switches.push_back({"ib-off",
                      {{{"NCCL_IB_DISABLE", "1"}}},
                      [=](const Trial& trial) {
                        return usesNetwork(trial) &&
                               choseNetwork(trial, [](const auto& net) { return net.starts_with("IB"); });
                      },
                      avoids("NET/IB"),
                      ibWarned});
  switches.push_back(
      {"sockets-only",
       {{{"NCCL_NET", "Socket"}, {"NCCL_NET_PLUGIN", "none"}}},
       [=](const Trial& trial) {
         return usesNetwork(trial) && choseNetwork(trial, [](const auto& net) { return net != "Socket"; });
       },
       [](const Trial& trial) { return !choseNetwork(trial, [](const auto& net) { return net != "Socket"; }); },
       ibWarned});
  return switches;
}

Change combined(Change change, const Change& more) {
  for (const auto& [key, value] : more.settings) change.settings[key] = value;
  for (const auto& [host, settings] : more.per_host) {
    for (const auto& [key, value] : settings) change.per_host[host][key] = value;
  }
  if (more.nccl_lib) change.nccl_lib = more.nccl_lib;
  return change;
}

}  // namespace ncclprobe::repro
