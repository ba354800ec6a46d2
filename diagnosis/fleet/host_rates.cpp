#include "diagnosis/fleet/host_rates.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "knowledge/settings.hpp"
#include "model/topology.hpp"
#include "schema/fabric.hpp"

namespace ncclprobe::diagnosis {
namespace {

bool wasTimed(Outcome outcome, double gbps) {
  return (outcome == Outcome::Pass || outcome == Outcome::Slow) && gbps > 0;
}

/// The version of NCCL, and the settings that can change its speed.
std::string ncclSetup(const RankFacts& rank) {
  Environment settings = rank.settings;
  settings.insert(rank.identity.process.file_settings.begin(), rank.identity.process.file_settings.end());
  std::string text = std::to_string(rank.identity.nccl_version);
  for (const auto& [key, value] : settings) {
    const knowledge::Setting* row = knowledge::findSetting(key);
    if (key.starts_with("NCCL_") && (row == nullptr || row->agreement != knowledge::Agreement::MayDiffer))
      text += fmt::format(" {}={}", key, value);
  }
  return text;
}

/// A run's bandwidth is that of its first collective, type and operator, at the largest size.
std::optional<std::string> allreduceWorkload(const Trial& trial) {
  const Workload& workload = trial.spec.workload;
  if (!wasTimed(trial.outcome, trial.busbw.value_or(0)) || !trial.spec.change.empty() || trial.spec.ranks.size() < 2 ||
      workload.collectives.empty() || workload.collectives.front() != Collective::AllReduce || workload.types.empty() ||
      workload.ops.empty() || workload.min_bytes == 0 || workload.min_bytes > workload.max_bytes)
    return std::nullopt;
  return fmt::format("{} {} {} {} {} {} {}", name(workload.types.front()), name(workload.ops.front()),
                     workload.min_bytes, workload.max_bytes, workload.step_factor, workload.step_bytes,
                     trial.spec.ranks.size());
}

class RateReader {
 public:
  RateReader(const Evidence& evidence, const ReportHosts& hosts, const RunOrigin& origin)
      : evidence_(evidence),
        plan_(evidence.plan.value_or(Plan{})),
        hosts_(hosts),
        origin_(origin),
        notTimed_(ranksNotTimed(evidence)) {}

  RatesByHost read() {
    readCopies();
    readCards();
    if (hosts_.size() > 1) readGroups();
    readWholeRun();
    return std::move(rates_);
  }

 private:
  /// The lowest of many measurements is lower than one, so the number of cycles is part of the workload.
  [[nodiscard]] size_t likeness(const ReportHost& host, const std::string& measurement) const {
    if (plan_.allow_busy) return 0;
    return std::hash<std::string>()(fmt::format("{} {} {} {} {} {}", origin_.realm().first, origin_.realm().second,
                                                host.hardware(), plan_.repeat, plan_.duration.value_or(0),
                                                measurement));
  }

  /// Some of a host's GPUs are only like the same GPUs of another.
  static std::string gpusOf(const ReportHost& host) {
    std::set<std::string> tested;
    for (const RankFacts* rank : host.ranks) tested.insert(rank->identity.pci);
    const bool some = host.facts != nullptr && tested.size() < host.facts->gpus.size();
    return some ? join({tested.begin(), tested.end()}, " ") : std::to_string(host.ranks.size());
  }

  static int gpuNumber(const ReportHost& host, const RankFacts& rank) {
    const GpuFacts* gpu = host.facts == nullptr ? nullptr : host.facts->findGpu(rank.identity.pci);
    return gpu == nullptr ? rank.local_rank : gpu->index;
  }

  [[nodiscard]] bool allTimed(const std::vector<int>& ranks) const {
    return std::ranges::all_of(ranks, [&](int rank) {
      const RankFacts* facts = findRank(evidence_.ranks, rank);
      return facts != nullptr && hosts_.contains(facts->host) && !notTimed_.contains(rank);
    });
  }

  /// Links of each distance are judged apart, so that a slow NVLink cannot hide behind a path through the CPU.
  void readCopies() {
    std::map<std::pair<std::string, Distance>, const LinkResult*> slowest;
    for (const LinkResult& link : evidence_.links) {
      if (!wasTimed(link.outcome, link.bestGbps()) || !allTimed({link.link[0], link.link[1]})) continue;
      const RankFacts& from = *findRank(evidence_.ranks, link.link[0]);
      const RankFacts& to = *findRank(evidence_.ranks, link.link[1]);
      const HostFacts* facts = hosts_.at(from.host).facts;
      const Distance distance =
          facts == nullptr ? Distance::Unknown : distanceOn(*facts, from.identity.pci, to.identity.pci);
      const LinkResult*& known = slowest[{from.host, distance}];
      if (known == nullptr || link.bestGbps() < known->bestGbps()) known = &link;
    }
    for (const auto& [sort, link] : slowest) {
      const ReportHost& host = hosts_.at(sort.first);
      const auto end = [&](int rank) { return gpuNumber(host, *findRank(evidence_.ranks, rank)); };
      rates_[sort.first].push_back({RateKind::PeerCopy, link->bestGbps(),
                                    fmt::format("GPU {} to GPU {}", end(link->link[0]), end(link->link[1])),
                                    likeness(host, fmt::format("copy {} {} {}", gpusOf(host),
                                                               static_cast<int>(sort.second), plan_.peer_bytes))});
    }
  }

  /// A card is compared with those in the same place, whatever rate its port has come up with.
  void readCards() {
    const FabricResult fabric = stageResult<FabricResult>(evidence_).value_or(FabricResult{});
    for (const CardResult& card : fabric.cards) {
      if (!wasTimed(card.outcome, card.gbps) || !hosts_.contains(card.nic.host)) continue;
      const bool betweenHosts = hosts_.size() > 1;
      const size_t like = likeness(hosts_.at(card.nic.host), fmt::format("card {} {}", card.rail, betweenHosts));
      rates_[card.nic.host].push_back({RateKind::Card, card.gbps, card.nic.device,
                                       fabric.one_machine && !origin_.simulated ? 0 : like,
                                       betweenHosts && card.partners < 2});
    }
  }

  /// A host is as fast as the best group that it was timed in. Groups with another host that is slow do not count.
  void readGroups() {
    struct Best {
      double gbps = 0;
      size_t hosts = 0;
      std::set<std::vector<std::string>> groups;
    };
    std::set<std::string> slow;
    for (const Culprit& culprit : evidence_.search ? evidence_.search->culprits : std::vector<Culprit>{}) {
      if (!culprit.named() || culprit.usual_busbw <= 0) continue;
      for (const auto& names : {culprit.hosts, evidence_.hostsOf(culprit.ranks)})
        slow.insert(names.begin(), names.end());
    }
    std::map<std::pair<std::string, std::string>, Best> best;
    for (const Trial& trial : evidence_.trials) {
      const auto workload = allreduceWorkload(trial);
      if (trial.spec.purpose != Purpose::Subset || !workload || !allTimed(trial.spec.ranks)) continue;
      const std::vector<std::string> group = evidence_.hostsOf(trial.spec.ranks);
      if (group.size() > kLargestGroup) continue;
      const bool anySlow = std::ranges::any_of(group, [&](const std::string& host) { return slow.contains(host); });
      for (const std::string& host : group) {
        if (anySlow && !slow.contains(host)) continue;
        Best& own = best[{host, fmt::format("{} {}", *workload, group.size())}];
        own.gbps = std::max(own.gbps, trial.busbw.value_or(0));
        own.hosts = group.size();
        own.groups.insert(group);
      }
    }
    for (const auto& [key, own] : best) {
      addAllreduce(key.first, own.gbps, own.hosts == 1 ? "alone" : fmt::format("in a group of {} hosts", own.hosts),
                   "group " + key.second, own.hosts > 1 && own.groups.size() < 2);
    }
  }

  /// The rate of a run over several hosts belongs to none of them, so it is shown but not compared.
  void readWholeRun() {
    const Trial* slowest = nullptr;
    for (const Trial& trial : evidence_.trials) {
      if (trial.spec.purpose != Purpose::Baseline || !allreduceWorkload(trial) || !allTimed(trial.spec.ranks)) continue;
      if (slowest == nullptr || trial.busbw < slowest->busbw) slowest = &trial;
    }
    if (slowest == nullptr) return;
    const double gbps = slowest->busbw.value_or(0);
    for (const auto& [name, host] : hosts_) {
      if (host.ranks.empty() || std::ranges::count(rates_[name], RateKind::Allreduce, &HostRate::kind) > 0) continue;
      if (hosts_.size() == 1) {
        addAllreduce(name, gbps, counted(host.ranks.size(), "GPU"), allreduceWorkload(*slowest).value_or(""), false);
      } else {
        rates_[name].push_back({RateKind::Allreduce, gbps, fmt::format("all {} hosts together", hosts_.size())});
      }
    }
  }

  void addAllreduce(const std::string& name, double gbps, const std::string& part, const std::string& workload,
                    bool shared) {
    const ReportHost& host = hosts_.at(name);
    const std::string measurement =
        fmt::format("allreduce {} {} {}", workload, gpusOf(host), ncclSetup(*host.ranks[0]));
    rates_[name].push_back({RateKind::Allreduce, gbps, part, likeness(host, measurement), shared});
  }

  static constexpr size_t kLargestGroup = 2;  // A larger one says little about any one of its hosts.

  const Evidence& evidence_;
  Plan plan_;
  const ReportHosts& hosts_;
  const RunOrigin& origin_;
  std::map<int, std::string_view> notTimed_;
  RatesByHost rates_;
};

}  // namespace

RatesByHost ratesByHost(const Evidence& evidence, const ReportHosts& hosts, const RunOrigin& origin) {
  return RateReader(evidence, hosts, origin).read();
}

}  // namespace ncclprobe::diagnosis
