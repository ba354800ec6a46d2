#include "diagnosis/fabric_wording.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "diagnosis/fabric_faults.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace {

constexpr size_t kMostGroupsOfKind = 3;

struct FaultWords {
  std::string_view one;  ///< Follows the name of one card, and the next that of several.
  std::string_view several;
  std::string_view between;  ///< Comes before "between A and B".
};

/// They are in the order of FabricFaultKind.
constexpr auto kFaultWords = std::to_array<FaultWords>({
    {"drops all traffic", "drop all traffic", "RDMA traffic is lost"},
    {"drops traffic under load", "drop traffic under load", "RDMA traffic is lost under load"},
    {"ends its writes with an error", "end their writes with an error", "RDMA writes end with an error"},
    {"has no route to its partners", "have no route to their partners", "RDMA finds no route"},
    {"corrupts data", "corrupt data", "RDMA corrupts data"},
    {"lost its link during the test", "lost their links during the test"},
    {"is cabled to another rail", "are cabled to other rails"},
    {"loses large packets, as with a wrong MTU", "lose large packets, as with a wrong MTU",
     "large packets are lost, as with a wrong MTU,"},
    {"uses the wrong GID index", "use the wrong GID index", "a wrong GID index stops RDMA"},
    {"fails with your partition or traffic class", "fail with your partition or traffic class",
     "your partition or traffic class stops RDMA"},
    {"cannot lock memory", "cannot lock memory"},
    {"gives no queue pairs", "give no queue pairs"},
    {"cannot be opened", "cannot be opened"},
    {"cannot use GPU memory", "cannot use GPU memory"},
    {"is slow", "are slow", "RDMA is slow"},
    {"has errors on its link", "have errors on their links"},
    {"failed once, and passed every retry", "failed once, and passed every retry", "RDMA failed once, but not again,"},
});
static_assert(kFaultWords.size() == namesOf(FabricFaultKind{}).size());

std::string describeDevices(const std::vector<Nic>& nics) {
  std::set<std::string> devices;
  for (const Nic& nic : nics) devices.insert(nic.device);
  return devices.size() > 2 ? counted(nics.size(), "card") : describeList({devices.begin(), devices.end()});
}

std::string describePlace(const FaultGroup& group) {
  if (group.hosts.size() == 2 && group.nics.size() == 2)
    return fmt::format("{} and {}", describeNic(group.nics[0]), describeNic(group.nics[1]));
  const std::string over = ", over " + describeDevices(group.nics);
  if (group.hosts.size() == 2) return join(group.hosts, " and ") + over;
  if (group.first.extent == Extent::Path) return fmt::format("{} pairs of hosts{}", group.host_pairs, over);
  return fmt::format("{} hosts{}", group.hosts.size(), over);
}

void absorbFault(FaultGroup& group, const FabricFault& fault) {
  group.first.confidence = std::max(group.first.confidence, fault.confidence);
  group.nics.insert(group.nics.end(), fault.nics.begin(), fault.nics.end());
}

void finishGroup(FaultGroup& group) {
  std::set<Nic> seen;
  std::erase_if(group.nics, [&](const Nic& nic) { return !seen.insert(nic).second; });
  group.hosts = hostsOfCards(group.nics);
}

}  // namespace

std::vector<FaultGroup> groupFaults(const Evidence& evidence, const FabricResult& result) {
  using Kind = std::tuple<Severity, bool, FabricFaultKind, Extent>;
  std::map<Kind, std::map<std::vector<std::string>, std::vector<const FabricFault*>>> sorted;
  for (const FabricFault& fault : result.faults) {
    if (fault.nics.empty()) continue;
    const auto hosts = fault.extent == Extent::Rail ? std::vector<std::string>{} : hostsOfCards(fault.nics);
    sorted[{severityOf(evidence, fault), fault.spare, fault.kind, fault.extent}][hosts].push_back(&fault);
  }
  std::vector<FaultGroup> groups;
  for (const auto& [kind, byHosts] : sorted) {
    const FabricFaultKind what = std::get<FabricFaultKind>(kind);
    const bool ofSetUp = what >= FabricFaultKind::WrongGid && what <= FabricFaultKind::NoDevices;
    const size_t first = groups.size();
    for (const auto& [hosts, faults] : byHosts) {
      if (groups.size() == first || (!ofSetUp && byHosts.size() <= kMostGroupsOfKind))
        groups.push_back({*faults.front(), std::get<Severity>(kind)});
      for (const FabricFault* fault : faults) absorbFault(groups.back(), *fault);
      ++groups.back().host_pairs;
    }
  }
  for (FaultGroup& group : groups) finishGroup(group);
  return groups;
}

std::string describe(const FaultGroup& group) {
  const FabricFault& fault = group.first;
  FaultWords words = kFaultWords.at(static_cast<size_t>(fault.kind));
  if (fault.extent != Extent::Card) return fmt::format("{} between {}", words.between, describePlace(group));
  if (fault.kind == FabricFaultKind::LockedMemory) return "RDMA cannot lock memory on " + describeList(group.hosts);
  if (fault.kind == FabricFaultKind::Dead && fault.confidence != Confidence::Proven)
    words = {"drops traffic", "drop traffic"};
  if (fault.kind == FabricFaultKind::WrongGid && fault.working_gid < 0)
    words = {"has no address that its partners can reach", "have no address that their partners can reach"};
  if (group.nics.size() == 1) return fmt::format("network card {} {}", describeNic(group.nics.front()), words.one);
  if (group.hosts.size() == 1 && group.nics.size() == 2)
    return fmt::format("network cards {} on {} {}", describeDevices(group.nics), group.hosts.front(), words.several);
  return fmt::format("{} network cards on {} {}", group.nics.size(), describeList(group.hosts), words.several);
}

std::string summarize(const Evidence& evidence, const FabricResult& result) {
  if (!result.not_tested.empty()) return "not tested here: " + result.not_tested;
  const std::vector<FaultGroup> groups = groupFaults(evidence, result);
  if (!groups.empty() && groups.front().severity != Severity::Info)
    return describe(groups.front()) + (groups.size() > 1 ? fmt::format(", and {} more", groups.size() - 1) : "");
  std::optional<double> slowest;
  for (const CardResult& card : result.cards) {
    if (card.gbps > 0) slowest = std::min(card.gbps, slowest.value_or(card.gbps));
  }
  const std::string cards =
      counted(std::ranges::count(result.cards, Outcome::Pass, &CardResult::outcome), "card") + " verified";
  if (evidence.hosts.size() == 1) return cards + ", each against itself";
  return fmt::format("{}, {} of {} pairs of hosts{}", cards, result.host_pairs, pairsAmong(evidence.hosts.size()),
                     slowest ? fmt::format(", the slowest at {:.3g} GB/s", *slowest) : "");
}

}  // namespace ncclprobe::diagnosis
