#include "diagnosis/detectors/host/tested_host.hpp"

#include <fmt/core.h>

#include <map>
#include <tuple>
#include <unordered_map>

#include "base/text.hpp"
#include "diagnosis/fabric_faults.hpp"
#include "diagnosis/failure.hpp"
#include "diagnosis/link_faults.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace {

constexpr size_t kMostHostsDescribed = 3;

/// Names the finding that a cause on a host would explain.
CauseId leadingSymptom(const Evidence& evidence) {
  if (usedCopyFailed(evidence) && !collectivesPassed(evidence)) return "p2p-broken";
  const Trial* failure = evidence.firstFailure();
  if (failure == nullptr)
    return failureShows(evidence, {"out-of-memory", "device-busy"}) ? "worker-failed"_cause : "gpu-failed"_cause;
  for (const knowledge::Cause& row : knowledge::kCauses) {
    const auto cause = row.symptom ? CauseId::find(row.id) : std::nullopt;
    if (cause && curedAs(evidence, *cause) != nullptr) return *cause;
  }
  return symptomOf(failure->outcome);
}

/// The hosts that share one finding.
class HostGroup {
 public:
  void add(const TestedHost& tested, Candidate found) {
    const bool first = all_.hosts.empty();
    const bool alike = first || found.title == all_.title;
    if (!alike) found.evidence.insert(found.evidence.begin(), found.title);
    if (!tested.alone && !found.evidence.empty()) found.evidence.front().insert(0, tested.name() + ": ");
    if (first) {
      all_ = std::move(found);
    } else {
      all_.ranks.insert(all_.ranks.end(), found.ranks.begin(), found.ranks.end());
      if (all_.hosts.size() < kMostHostsDescribed && !found.evidence.empty())
        all_.evidence.push_back(found.evidence.front());
    }
    all_.hosts.push_back(tested.name());
    (alike ? alike_ : others_).push_back(tested.name());
  }

  /// The title is claimed only for the hosts of which it is true.
  [[nodiscard]] Candidate finding() const {
    Candidate finding = all_;
    std::ranges::sort(finding.ranks);
    finding.title += " on " + describeList(alike_);
    if (!others_.empty()) finding.title += "; there is a similar finding on " + describeList(others_);
    return finding;
  }

 private:
  Candidate all_;
  std::vector<std::string> alike_;
  std::vector<std::string> others_;
};

bool baselineUsesRdma(const Evidence& evidence) {
  const auto isRdma = [](const std::string& way) { return way.starts_with("NET/") && !way.starts_with("NET/Socket"); };
  return std::ranges::any_of(evidence.trials, [&](const Trial& trial) {
    return trial.spec.purpose == Purpose::Baseline &&
           (std::ranges::any_of(trial.transports, isRdma) ||
            std::ranges::any_of(trial.networks, [&](const std::string& network) { return isRdma("NET/" + network); }));
  });
}

/// Plugins ignore NCCL_IB_DISABLE: that of HPC-X reads NCCL_IBEXT_DISABLE, and that of AWS reads no NCCL_IB setting.
bool mayUsePort(const RankFacts& rank, const IbPort& port, bool rdmaInUse) {
  if (lowerCase(rank.setting("NCCL_NET").value_or("")) == "socket") return false;
  if (port.efa) return lowerCase(rank.setting("NCCL_NET_PLUGIN").value_or("")) != "none";
  return (rdmaInUse || rank.setting("NCCL_IB_DISABLE").value_or("0") == "0") &&
         passesFilter(port.device, rank.setting("NCCL_IB_HCA").value_or(""), port.port);
}

}  // namespace

std::vector<const GpuFacts*> TestedHost::testedGpus() const {
  std::vector<const GpuFacts*> gpus;
  for (const RankFacts* rank : ranks) {
    const GpuFacts* gpu = host.findGpu(rank->identity.pci);
    if (gpu != nullptr && std::ranges::count(gpus, gpu) == 0) gpus.push_back(gpu);
  }
  return gpus;
}

std::vector<int> TestedHost::ranksOn(const std::string& pci) const {
  std::vector<int> found;
  for (const RankFacts* rank : ranks) {
    if (!pci.empty() && rank->identity.pci == pci) found.push_back(rank->rank);
  }
  return found;
}

std::vector<TestedHost> testedHosts(const Evidence& evidence) {
  static const HostFacts kUnread;
  std::unordered_map<std::string_view, const HostFacts*> hosts;
  for (const HostFacts& host : evidence.hosts) hosts.emplace(host.name, &host);
  std::unordered_map<std::string_view, size_t> indexByName;
  std::vector<TestedHost> all;
  for (const RankFacts& rank : evidence.ranks) {
    const auto [entry, added] = indexByName.try_emplace(rank.host, all.size());
    if (added) all.push_back({*hosts.try_emplace(rank.host, &kUnread).first->second});
    all[entry->second].ranks.push_back(&rank);
  }
  const bool rdma = baselineUsesRdma(evidence);
  for (TestedHost& tested : all) {
    tested.alone = all.size() == 1;
    tested.rdma_in_use = rdma;
  }
  return all;
}

Candidates onEachHost(const Evidence& evidence, const std::function<MaybeCandidate(const TestedHost&)>& check) {
  std::map<std::tuple<Severity, bool, Confidence>, HostGroup> groups;
  for (const TestedHost& tested : testedHosts(evidence)) {
    if (MaybeCandidate found = check(tested))
      groups[{found->severity, found->untested, found->confidence}].add(tested, *found);
  }
  Candidates findings;
  for (const auto& [gravity, group] : groups) findings.push_back(group.finding());
  return findings;
}

bool baselineUses(const Evidence& evidence, std::string_view transport) {
  return std::ranges::any_of(evidence.trials, [&](const Trial& trial) {
    return trial.spec.purpose == Purpose::Baseline && trial.uses(transport);
  });
}

Candidate blamed(Candidate finding, const Evidence& evidence, Confidence confidence,
                 const std::optional<std::string>& quote) {
  finding.severity = Severity::Error;
  finding.confidence = confidence;
  finding.explains = leadingSymptom(evidence);
  finding.basis = Basis::HostFacts;
  if (quote) finding.evidence.push_back(*quote);
  return finding;
}

Candidate blamedUnlessExplained(Candidate finding, const Evidence& evidence, Confidence confidence,
                                const std::optional<std::string>& quote) {
  finding.yields = Yields::ToProvenCause;
  finding.otherwise = finding.severity;
  return blamed(std::move(finding), evidence, confidence, quote);
}

std::string describeForVendor(const HostFacts& host, const std::vector<std::string>& addresses) {
  const auto orUnknown = [](const std::string& text) { return text.empty() ? "unknown" : text; };
  std::vector<std::string> bridges;
  for (const std::string& address : addresses) {
    for (const PciDevice* bridge : host.bridgesAbove(address)) {
      if (std::ranges::count(bridges, bridge->address) == 0) bridges.push_back(bridge->address);
    }
  }
  return fmt::format("board {}, BIOS {}, bridges {}", orUnknown(host.platform.board), orUnknown(host.platform.bios),
                     orUnknown(describeList(bridges)));
}

std::string describeGpus(const std::vector<int>& indices) {
  return (indices.size() == 1 ? "GPU " : "GPUs ") + formatRanges(indices);
}

std::string_view linkLayerOf(const IbPort& port) { return port.efa ? "EFA" : port.roce ? "RoCE" : "InfiniBand"; }

std::vector<const IbPort*> portsAllowed(const TestedHost& tested) {
  std::vector<const IbPort*> ports;
  for (const IbPort& port : tested.host.rdma.ports) {
    const auto allows = [&](const RankFacts* rank) { return mayUsePort(*rank, port, tested.rdma_in_use); };
    if (!tested.alone && std::ranges::any_of(tested.ranks, allows)) ports.push_back(&port);
  }
  return ports;
}

std::vector<const IbPort*> activePorts(const TestedHost& tested) {
  std::vector<const IbPort*> ports = portsAllowed(tested);
  std::erase_if(ports, [](const IbPort* port) { return !port->active(); });
  return ports;
}

const Trial* failureOverRdma(const Evidence& evidence) {
  const Trial* failure = recurringFailure(evidence);
  return failure != nullptr && failedOverRdma(*failure) ? failure : nullptr;
}

}  // namespace ncclprobe::diagnosis
