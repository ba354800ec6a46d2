#include "diagnosis/link_faults.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "diagnosis/failure.hpp"
#include "diagnosis/p2p_level.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace {

using LinkResults = std::vector<const LinkResult*>;

constexpr std::array kLinkFaultKinds{Outcome::Corrupt, Outcome::Hang, Outcome::Error, Outcome::Slow};

bool isBadLink(const LinkResult& link) { return std::ranges::count(kLinkFaultKinds, link.outcome) > 0; }

/// Whether the link shows that its ends are free of this kind of fault.
bool clears(const LinkResult& link, Outcome kind) {
  return link.outcome == Outcome::Pass || (link.outcome == Outcome::Slow && kind != Outcome::Slow);
}

/// Wrong data was verified, and a slow link was measured twice. A hang or an error may be a passing trouble of the
/// host.
bool confirmed(const LinkResult& link) {
  return link.outcome == Outcome::Corrupt || link.outcome == Outcome::Slow || link.failures > 1;
}

/// The links of one host, from which it takes the faults of one kind after another.
class HostLinks {
 public:
  HostLinks(const Evidence& evidence, const Topology& topology, std::string host, LinkResults links)
      : host_(std::move(host)), links_(std::move(links)) {
    for (const LinkResult* link : links_) {
      distances_[link] = topology.distanceBetween(link->link[0], link->link[1]);
      for (int end : {0, 1}) byEnd_.at(end)[link->link.at(end)].push_back(link);
      if (link->outcome != Outcome::NotApplicable && !link->untested()) ++tested_;
    }
    findUses(evidence, topology);
  }

  void addFaults(Outcome kind, std::vector<LinkFault>& faults) const {
    LinkResults rest;
    std::ranges::copy_if(links_, std::back_inserter(rest),
                         [&](const LinkResult* link) { return link->outcome == kind; });
    if (rest.empty()) return;
    takeGpuFaults(kind, rest, faults);
    if (rest.empty()) return;
    if (auto pattern = patternOf(kind, rest)) return faults.push_back(std::move(*pattern));

    std::map<std::pair<bool, bool>, LinkResults> groups;
    for (const LinkResult* link : rest) groups[{!confirmed(*link), uses_.at(link) == LinkUse::Avoided}].push_back(link);
    for (const auto& [key, links] : groups) {
      std::vector<std::string> names;
      for (const LinkResult* link : links) names.push_back(fmt::format("{}->{}", link->link[0], link->link[1]));
      faults.push_back(faultOf(links, (names.size() == 1 ? "on link " : "on links ") + describeList(names)));
      faults.back().proven = confirmed(*links.front());
      faults.back().isolated = (rest.size() == 1 || 4 * rest.size() <= tested_) &&
                               std::ranges::all_of(links, [&](const LinkResult* link) { return likeLinkPasses(link); });
    }
  }

 private:
  void findUses(const Evidence& evidence, const Topology& topology) {
    std::map<int, P2pLevel> levels;
    for (const auto& links : byEnd_) {
      for (const auto& [rank, own] : links)
        levels[rank] = p2pLevelOf(*findRank(evidence.ranks, rank), topology.hostOf(rank), links.size());
    }
    for (const LinkResult* link : links_) {
      const auto useBy = [&, distance = distances_.at(link)](int rank) {
        const auto& [farthest, chosen] = levels.at(rank);
        if (!farthest) return LinkUse::Avoided;
        if (distance <= farthest || farthest == Distance::Sys) return LinkUse::Used;
        if (distance != Distance::Unknown) return LinkUse::Avoided;
        return chosen ? LinkUse::MaybeAvoided : LinkUse::Unknown;
      };
      uses_[link] = std::max(useBy(link->link[0]), useBy(link->link[1]));
    }
    // NCCL's log outranks the prediction. If it shows P2P where none was expected, that includes the nearest links.
    const bool loggedP2p = std::ranges::any_of(evidence.trials, [](const Trial& trial) {
      return trial.spec.purpose == Purpose::Baseline && trial.uses("P2P/");
    });
    if (!loggedP2p || std::ranges::any_of(uses_, [](const auto& use) { return use.second != LinkUse::Avoided; }))
      return;
    Distance nearest = Distance::Unknown;
    for (const auto& [link, distance] : distances_) nearest = std::min(nearest, distance);
    for (const auto& [link, distance] : distances_) {
      if (distance == nearest) uses_[link] = LinkUse::Used;
    }
  }

  /// Whether the other end of a bad link passes in the same role, over the same kind of path or a longer one.
  [[nodiscard]] bool partnerPasses(const LinkResult* bad, int partnerEnd) const {
    const Distance needed = distances_.at(bad);
    return std::ranges::any_of(byEnd_.at(partnerEnd).at(bad->link.at(partnerEnd)), [&](const LinkResult* link) {
      const Distance distance = distances_.at(link);
      return clears(*link, bad->outcome) && distance >= needed &&
             (distance == Distance::Nvl) == (needed == Distance::Nvl);
    });
  }

  [[nodiscard]] bool likeLinkPasses(const LinkResult* bad) const {
    return std::ranges::any_of(links_, [&](const LinkResult* link) {
      return clears(*link, bad->outcome) && distances_.at(link) == distances_.at(bad);
    });
  }

  [[nodiscard]] bool neverPasses(int rank, int end, Outcome kind) const {
    const auto found = byEnd_.at(end).find(rank);
    return found != byEnd_.at(end).end() && std::ranges::none_of(found->second, [&](const LinkResult* link) {
             return clears(*link, kind) || link->intermittent;
           });
  }

  /// Whether the rank is at fault as the initiator (end 0) or the owner (end 1) of its links.
  [[nodiscard]] bool atFault(int rank, int end, Outcome kind) const {
    if (!neverPasses(rank, end, kind)) return false;
    const LinkResults& own = byEnd_.at(end).at(rank);
    const auto shown = std::ranges::count_if(
        own, [&](const LinkResult* link) { return link->outcome == kind && partnerPasses(link, 1 - end); });
    const size_t bad = std::ranges::count_if(own, [](const LinkResult* link) { return isBadLink(*link); });
    return shown >= 2 && (bad >= kPartnersToBlameGpu || std::ranges::none_of(own, &LinkResult::untested));
  }

  void takeGpuFaults(Outcome kind, LinkResults& rest, std::vector<LinkFault>& faults) const {
    std::map<std::pair<bool, bool>, std::vector<int>> ranksByDirections;
    std::set<int> ranks;
    for (const LinkResult* link : rest) ranks.insert(link->link.begin(), link->link.end());
    for (int rank : ranks) {
      const auto failsAs = [&](int end) {
        return neverPasses(rank, end, kind) &&
               std::ranges::any_of(byEnd_.at(end).at(rank), [&](const LinkResult* link) {
                 return link->outcome == kind && partnerPasses(link, 1 - end);
               });
      };
      if (atFault(rank, 0, kind) || atFault(rank, 1, kind)) ranksByDirections[{failsAs(0), failsAs(1)}].push_back(rank);
    }
    for (const auto& [directions, guilty] : ranksByDirections) {
      const auto explained = [&, &ends = directions, &gpus = guilty](const LinkResult* link) {
        return (ends.first && std::ranges::count(gpus, link->link[0]) > 0) ||
               (ends.second && std::ranges::count(gpus, link->link[1]) > 0);
      };
      LinkResults links;
      std::ranges::copy_if(rest, std::back_inserter(links), explained);
      if (std::erase_if(rest, explained) == 0) continue;
      const char* words = !directions.second ? "from" : directions.first ? "to and from" : "to";
      LinkFault& fault = faults.emplace_back(faultOf(links, fmt::format("{} {}", words, describeRanks(guilty))));
      fault.scope = Scope::Gpu;
      fault.ranks = guilty;
    }
  }

  /// Gives a fault if these are all the tested links, or exactly those between two sides of the host.
  [[nodiscard]] std::optional<LinkFault> patternOf(Outcome kind, const LinkResults& bad) const {
    if (std::ranges::any_of(bad, &LinkResult::intermittent)) return std::nullopt;
    const std::string between = bad.size() == tested_ && tested_ > 2 ? "all tested GPUs" : sidesOf(kind, bad);
    if (between.empty()) return std::nullopt;
    LinkFault fault = faultOf(bad, "between " + between);
    if (bad.size() == tested_) fault.scope = Scope::Host;
    // A rank is in one copy at a time, so its second failure came at another moment.
    std::set<int> ends;
    for (const LinkResult* link : bad) ends.insert(link->link.begin(), link->link.end());
    fault.proven =
        ends.size() < 2 * bad.size() || std::ranges::all_of(bad, [](auto* link) { return confirmed(*link); });
    return fault;
  }

  /// Gives "ranks 0-3 and ranks 4-7" if all links between two sides are bad, and all others pass.
  [[nodiscard]] std::string sidesOf(Outcome kind, const LinkResults& bad) const {
    const std::set<const LinkResult*> isBad(bad.begin(), bad.end());
    const int first = links_.front()->link[0];
    std::set<int> near{first};
    std::set<int> far;
    for (const LinkResult* link : byEnd_[0].at(first)) (isBad.contains(link) ? far : near).insert(link->link[1]);
    for (const LinkResult* link : links_) {
      const bool crosses = far.contains(link->link[0]) != far.contains(link->link[1]);
      if (crosses ? !isBad.contains(link) : !clears(*link, kind)) return {};
    }
    return describeRanks({near.begin(), near.end()}) + " and " + describeRanks({far.begin(), far.end()});
  }

  [[nodiscard]] LinkFault faultOf(const LinkResults& links, std::string where) const {
    LinkFault fault{.host = host_,
                    .kind = links.front()->outcome,
                    .links = links,
                    .tested = tested_,
                    .where = std::move(where),
                    .use = LinkUse::Avoided,
                    .only_nvlink = true};
    for (const LinkResult* link : links) {
      fault.use = std::min(fault.use, uses_.at(link));
      fault.only_nvlink = fault.only_nvlink && distances_.at(link) == Distance::Nvl;
    }
    return fault;
  }

  std::string host_;
  LinkResults links_;
  size_t tested_ = 0;
  std::array<std::map<int, LinkResults>, 2> byEnd_;  ///< Each rank's links as their initiator, and as their owner.
  std::map<const LinkResult*, Distance> distances_;
  std::map<const LinkResult*, LinkUse> uses_;
};

}  // namespace

bool LinkFault::affectsNccl() const {
  // Far links are often slow by design, which is what NCCL_P2P_LEVEL is for.
  const bool expected = kind == Outcome::Slow && scope == Scope::Link && use == LinkUse::MaybeAvoided;
  return use != LinkUse::Avoided && !expected;
}

std::vector<LinkFault> linkFaults(const Evidence& evidence) {
  if (std::ranges::none_of(evidence.links, isBadLink)) return {};
  std::map<std::string, LinkResults> byHost;
  for (const LinkResult& link : evidence.links) {
    const RankFacts* initiator = findRank(evidence.ranks, link.link[0]);
    if (initiator != nullptr && findRank(evidence.ranks, link.link[1]) != nullptr)
      byHost[initiator->host].push_back(&link);
  }
  const Topology topology(evidence);
  std::vector<LinkFault> faults;
  for (auto& [host, links] : byHost) {
    if (std::ranges::none_of(links, [](const LinkResult* link) { return isBadLink(*link); })) continue;
    const HostLinks own(evidence, topology, host, std::move(links));
    for (Outcome kind : kLinkFaultKinds) own.addFaults(kind, faults);
  }
  // Where the budget cut the wait short, a copy may only have been late.
  const bool hurried = std::ranges::any_of(evidence.incidents, [](const Incident& incident) {
    return incident.at.activity == Activity::PeerCopy && incident.wanted_seconds > 0;
  });
  for (LinkFault& fault : faults) fault.proven = fault.proven && !(hurried && fault.kind == Outcome::Hang);
  // An experiment outranks the prediction too.
  if (curedByLessP2p(evidence) && std::ranges::none_of(faults, &LinkFault::affectsNccl)) {
    for (LinkFault& fault : faults) fault.use = LinkUse::Unknown;
  }
  return faults;
}

bool usedCopyFailed(const Evidence& evidence) {
  return std::ranges::any_of(linkFaults(evidence),
                             [](const LinkFault& fault) { return isFailure(fault.kind) && fault.affectsNccl(); });
}

bool usedCopyWasWrong(const Evidence& evidence) {
  return !evidence.trials.empty() && evidence.trials.front().uses("P2P/") &&
         std::ranges::any_of(linkFaults(evidence), [](const LinkFault& fault) {
           return fault.kind == Outcome::Corrupt && fault.use <= LinkUse::Unknown;
         });
}

bool isAboutLinks(const Evidence& evidence, const Incident& incident) {
  if (incident.stage != Stage::P2p || incident.at.activity != Activity::PeerCopy || workerStopped(incident))
    return false;
  std::set<int> ends;
  for (const LinkResult& link : evidence.links) {
    if (isFailure(link.outcome)) ends.insert(link.link.begin(), link.link.end());
  }
  return std::ranges::all_of(incident.groups.front().ranks, [&](int rank) { return ends.contains(rank); });
}

bool curedByLessP2p(const Evidence& evidence) {
  return curedAs(evidence, "p2p-transport-broken") != nullptr || curedBy(evidence, "p2p-level") != nullptr;
}

}  // namespace ncclprobe::diagnosis
