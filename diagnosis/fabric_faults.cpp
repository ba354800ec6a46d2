#include "diagnosis/fabric_faults.hpp"

#include <algorithm>
#include <set>

#include "diagnosis/failure.hpp"
#include "schema/fabric.hpp"

namespace ncclprobe::diagnosis {
namespace {

bool isRdmaNetwork(const std::string& network) { return network.starts_with("IB"); }

/// Whether it is a fault even if NCCL passes, since another job's ring may meet it. Any other may lie in how the raw
/// test was set up, or in a rail that is never used.
bool standsAlone(const FabricFault& fault) {
  if (fault.kind == FabricFaultKind::Corrupting) return true;
  return fault.extent != Extent::Rail && fault.kind <= FabricFaultKind::LosesLargePackets;
}

}  // namespace

bool ncclAvoidsRdma(const Evidence& evidence) {
  if (evidence.trials.empty()) return false;
  const std::vector<std::string>& networks = evidence.trials.front().networks;
  return !networks.empty() && std::ranges::none_of(networks, isRdmaNetwork);
}

bool failedOverRdma(const Trial& failure) {
  return failure.uses("NET/IB") || std::ranges::any_of(failure.networks, isRdmaNetwork);
}

Severity severityOf(const Evidence& evidence, const FabricFault& fault) {
  const bool alone = evidence.hosts.size() == 1;
  if (!alone && ncclAvoidsRdma(evidence)) return Severity::Info;
  if (fault.spare) {
    const Trial* failure = alone ? nullptr : evidence.firstFailure();
    if (failure != nullptr && failedOverRdma(*failure) && stopsTraffic(fault)) return Severity::Error;
    // A part that fails where its like work is broken, whatever it is for.
    return standsAlone(fault) ? Severity::Warning : Severity::Info;
  }
  if (fault.kind == FabricFaultKind::Transient && fault.extent == Extent::Path) return Severity::Info;
  if (!stopsTraffic(fault)) return Severity::Warning;
  if (standsAlone(fault)) return Severity::Error;
  // A health check runs under other limits than a job does.
  if (alone && fault.kind == FabricFaultKind::LockedMemory) return Severity::Info;
  return alone || collectivesPassed(evidence) ? Severity::Warning : Severity::Error;
}

std::vector<FabricFault> fabricErrors(const Evidence& evidence) {
  std::vector<FabricFault> faults = stageResult<FabricResult>(evidence).value_or(FabricResult{}).faults;
  std::erase_if(faults, [&](const FabricFault& fault) { return severityOf(evidence, fault) != Severity::Error; });
  return faults;
}

bool fabricPredictsHang(const Evidence& evidence) {
  if (!isFailure(evidence.outcomeOf(Stage::Fabric).value_or(Outcome::Pass)) || evidence.hosts.size() == 1) return false;
  return std::ranges::any_of(fabricErrors(evidence), [](const FabricFault& fault) {
    return !fault.spare && fault.kind <= FabricFaultKind::WrongClass && fault.kind != FabricFaultKind::Corrupting;
  });
}

std::optional<Nic> cardInWarnings(const Evidence& evidence, const std::vector<Trial>& trials, const std::string& host) {
  const HostFacts* facts = evidence.findHost(host);
  if (facts == nullptr) return std::nullopt;
  std::set<const IbPort*> named;
  for (const Trial& trial : trials) {
    for (const RankLine& line : trial.warnings) {
      const RankFacts* rank = findRank(evidence.ranks, line.rank);
      if (rank == nullptr || rank->host != host ||
          !knowledge::shows(line.signs, {"ib-retries", "ib-port-down", "ib-card-fatal"}))
        continue;
      for (const IbPort& port : facts->rdma.ports) {
        if (port.active() && std::ranges::count(line.devices, port.device) > 0) named.insert(&port);
      }
    }
  }
  if (named.size() != 1) return std::nullopt;
  return Nic{host, (*named.begin())->device, (*named.begin())->port};
}

std::vector<std::string> hostsOfCards(const std::vector<Nic>& nics) {
  std::set<std::string_view> seen;
  std::vector<std::string> hosts;
  for (const Nic& nic : nics) {
    if (seen.insert(nic.host).second) hosts.push_back(nic.host);
  }
  return hosts;
}

}  // namespace ncclprobe::diagnosis
