#include "repro/search/fabric_leads.hpp"

#include <algorithm>
#include <set>

#include "diagnosis/fabric_faults.hpp"
#include "repro/search/narrowing.hpp"
#include "schema/fabric.hpp"

namespace ncclprobe::repro {
namespace {

using Faults = std::vector<FabricFault>;

Remedy rdmaRemedy(std::string_view name, Change change) {
  return {.name = name,
          .topic = name,
          .cost = Cost::Moderate,
          .change = std::move(change),
          .avoids_seen_fault = true,
          .tookEffect = [](const Trial& trial) { return trial.uses("NET/IB"); }};
}

/// Leaves out every host with a bad card, and one end of each bad path.
std::vector<int> ranksWithoutFaults(const Evidence& known, const Trial& failure, const Faults& faults) {
  std::set<std::string> out;
  for (Extent extent : {Extent::Card, Extent::Path}) {
    for (const FabricFault& fault : faults) {
      const auto isOut = [&](const Nic& nic) { return out.contains(nic.host); };
      if (fault.extent == extent && !fault.spare && std::ranges::none_of(fault.nics, isOut))
        out.insert(fault.nics.back().host);
    }
  }
  std::vector<int> rest = failure.spec.ranks;
  std::erase_if(rest, [&](int rank) { return out.contains(findRank(known.ranks, rank)->host); });
  return rest.size() < failure.spec.ranks.size() && known.hostsOf(rest).size() > 1 ? rest : std::vector<int>{};
}

/// On each host of these faults, it takes the GID that is like the one which passed.
std::optional<Remedy> remedyWithGids(const Evidence& known, const Faults& faults) {
  const auto portOf = [&](const Nic& nic) {
    return std::ranges::find_if(known.findHost(nic.host)->rdma.ports,
                                [&](const IbPort& port) { return port.device == nic.device && port.port == nic.port; });
  };
  std::map<std::string, std::string> indices;
  for (const FabricFault& fault : faults) {
    if (fault.kind != FabricFaultKind::WrongGid) continue;
    const std::vector<Gid>& tried = portOf(fault.nics.front())->gids;
    const auto passed = std::ranges::find(tried, fault.working_gid, &Gid::index);
    if (passed == tried.end()) continue;
    for (const Nic& nic : fault.nics) {
      const std::vector<Gid>& own = portOf(nic)->gids;
      const auto best = std::ranges::max_element(
          own, {}, [&](const Gid& gid) { return std::pair(gid.sameKindAs(*passed), gid.index == passed->index); });
      if (best != own.end()) indices.try_emplace(nic.host, std::to_string(best->index));
    }
  }
  if (indices.empty()) return std::nullopt;
  Remedy remedy = rdmaRemedy("gid-index", changeByHost(known, "NCCL_IB_GID_INDEX", indices));
  if (known.ranks.front().setting("NCCL_IB_GID_INDEX")) remedy.caveat = kGivesUpGidIndex;
  return remedy;
}

/// With an index below zero, NCCL chooses one for each card.
std::optional<Remedy> remedyWithoutGidIndex(const Evidence& known, const Faults& faults) {
  const std::string key = "NCCL_IB_GID_INDEX";
  auto given = valuesByHost(known, key);
  std::map<std::string, std::string> values;
  for (const FabricFault& fault : faults) {
    for (const Nic& nic : fault.working_gid >= 0 ? fault.nics : std::vector<Nic>{}) {
      if (!given[nic.host].contains("")) values[nic.host] = "-1";
    }
  }
  if (values.empty()) return std::nullopt;
  Remedy remedy = rdmaRemedy("gid-index", changeByHost(known, key, values));
  remedy.caveat = kGivesUpGidIndex;
  return remedy;
}

/// Without these cards on their own hosts, and then without their rails on all. Where rails do not cross, NCCL can do
/// only the second.
std::vector<Remedy> remediesWithoutCards(const Evidence& known, const FabricResult& result, const Faults& faults) {
  std::set<Nic> faulty;
  for (const FabricFault& fault : faults) faulty.insert(fault.nics.begin(), fault.nics.end());
  std::vector<Nic> own;
  std::set<int> rails;
  for (const CardResult& card : result.cards) {
    if (!faulty.contains(card.nic)) continue;
    own.push_back(card.nic);
    rails.insert(card.rail);
  }
  std::vector<Nic> onRails;
  for (const CardResult& card : result.cards) {
    if (rails.contains(card.rail)) onRails.push_back(card.nic);
  }
  std::vector<Remedy> remedies;
  for (const std::vector<Nic>& nics : {result.rails_apart || own == onRails ? std::vector<Nic>{} : own, onRails}) {
    if (auto remedy = remedyWithoutCards(known, nics)) remedies.push_back(std::move(*remedy));
  }
  return remedies;
}

}  // namespace

std::optional<Remedy> remedyWithoutCards(const Evidence& known, const std::vector<Nic>& nics) {
  const std::string key = "NCCL_IB_HCA";
  auto filters = valuesByHost(known, key);
  std::map<std::string, std::string> values;
  std::set<std::pair<std::string, std::string>> done;
  for (const Nic& nic : nics) {
    if (!done.emplace(nic.host, nic.device).second) continue;
    const auto value = withoutCard(filters[nic.host], known.findHost(nic.host)->rdma.ports, nic.device);
    if (!value) return std::nullopt;
    filters[nic.host] = {values[nic.host] = *value};
  }
  return values.empty() ? std::nullopt : std::optional(rdmaRemedy("hca", changeByHost(known, key, values)));
}

std::vector<Remedy> remediesForStuckCards(const Evidence& known) {
  std::vector<Nic> cards;
  if (known.command && !known.command->faults.empty()) cards = known.command->faults.front().nics;
  std::erase_if(cards, [&](const Nic& card) { return known.findHost(card.host) == nullptr; });
  const auto remedy = remedyWithoutCards(known, cards);
  return remedy ? std::vector{*remedy} : std::vector<Remedy>{};
}

FabricLeads fabricLeads(const Evidence& known, const Trial& failure) {
  const auto result = stageResult<FabricResult>(known);
  if (!result || known.hosts.size() < 2 || !diagnosis::failedOverRdma(failure)) return {};
  const Faults faults = diagnosis::fabricErrors(known);
  FabricLeads leads{ranksWithoutFaults(known, failure, faults)};
  const std::vector<Remedy> general = remediesFor(known, failure);
  const auto addSwitch = [&](std::string_view name) {
    const auto found = std::ranges::find_if(
        general, [&](const Remedy& one) { return one.name == name && (name != "ib-off" || one.matters(failure)); });
    if (found != general.end()) leads.remedies.emplace_back(*found).avoids_seen_fault = true;
  };

  for (const auto& remedy : {remedyWithGids(known, faults), remedyWithoutGidIndex(known, faults)}) {
    if (remedy) leads.remedies.push_back(*remedy);
  }
  if (std::ranges::count(faults, FabricFaultKind::GpuMemory, &FabricFault::kind) > 0) addSwitch("gdr-off");
  for (Remedy& remedy : remediesWithoutCards(known, *result, faults)) leads.remedies.push_back(std::move(remedy));
  if (result->rails_apart && faults.empty()) addSwitch("cross-nic-off");
  // Sockets are the last resort, where no host can be left out.
  if (leads.rest.empty() && !std::ranges::all_of(faults, &FabricFault::spare)) addSwitch("ib-off");
  return leads;
}

}  // namespace ncclprobe::repro
