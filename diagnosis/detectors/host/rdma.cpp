// InfiniBand and RoCE.
#include <fmt/core.h>

#include <set>

#include "base/text.hpp"
#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/host/ports.hpp"
#include "diagnosis/detectors/host/tested_host.hpp"
#include "diagnosis/failure.hpp"

namespace ncclprobe::diagnosis {
namespace {

bool usedGdr(const Trial& trial) {
  return std::ranges::any_of(trial.transports,
                             [](const std::string& transport) { return contains(transport, "GDRDMA"); });
}

bool nicBesideGpu(const TestedHost& tested, const std::vector<const IbPort*>& ports) {
  std::set<const PciDevice*> aboveGpus;
  for (const std::string& gpu : gpuAddresses(tested)) {
    for (const PciDevice* bridge : tested.host.bridgesAbove(gpu)) aboveGpus.insert(bridge);
  }
  return std::ranges::any_of(ports, [&](const IbPort* port) {
    return std::ranges::any_of(tested.host.bridgesAbove(port->pci),
                               [&](const PciDevice* bridge) { return aboveGpus.contains(bridge); });
  });
}

/// Many plain Ethernet cards can do RoCE, but are not meant for it. Fast ones beside the GPUs, or a set of rails, are
/// there for NCCL.
bool builtForRoce(const TestedHost& tested) {
  constexpr double kFastGbits = 100;
  constexpr size_t kFewestRails = 4;
  std::vector<const IbPort*> fast = activePorts(tested);
  std::erase_if(fast, [](const IbPort* port) { return port->gbits < kFastGbits; });
  return fast.size() >= kFewestRails || nicBesideGpu(tested, fast);
}

Candidates tcpFallback(const Evidence& evidence) {
  if (!baselineUses(evidence, "NET/Socket")) return {};
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    const Rdma& rdma = tested.host.rdma;
    const auto ports = activePorts(tested);
    if (ports.empty()) return {};
    const IbPort& best =
        *std::ranges::max(ports, {}, [](const IbPort* port) { return std::pair(!port->roce, port->gbits); });
    const bool meant = !best.roce || builtForRoce(tested);
    Candidate finding =
        (meant ? warning : note)(fmt::format("NCCL uses TCP although there is {}",
                                             meant ? linkLayerOf(best) : "a network card that can do RoCE"),
                                 {fmt::format("{} is active at {:g} Gb/s", best.device, best.gbits)});
    if (!rdma.verbs_library) finding.evidence.emplace_back("libibverbs.so.1 is not on the library path");
    if (!rdma.verbs_devices) finding.evidence.emplace_back("there is no /dev/infiniband/uverbs*");
    if (best.efa)
      finding.fix =
          "put libfabric and the plugin aws-ofi-nccl on the library path, and pass /dev/infiniband into the container";
    return finding;
  });
}

Candidates gdrMissing(const Evidence& evidence) {
  const bool direct = std::ranges::any_of(evidence.trials, usedGdr);
  if (direct || !baselineUses(evidence, "NET/IB") || evidence.firstFailure() != nullptr) return {};
  return onEachHost(evidence, [](const TestedHost& tested) -> MaybeCandidate {
    const RankFacts& rank = *tested.ranks.front();
    if (activePorts(tested).empty() || rank.setting("NCCL_NET_GDR_LEVEL") ||
        contains(rank.identity.gpu_name, "GeForce"))
      return {};
    const bool near = nicBesideGpu(tested, activePorts(tested));
    Candidate finding =
        (near ? warning : note)("network traffic goes through host memory instead of GPUDirect RDMA",
                                {near ? "a network card shares a PCIe switch with a GPU"
                                      : "no network card shares a PCIe switch with a GPU, so that is normal"});
    if (!tested.host.rdma.peermem) finding.evidence.emplace_back("nvidia-peermem is not loaded");
    if (!tested.host.open_kernel_module)
      finding.evidence.emplace_back("the kernel module is not the open one, which DMA-BUF needs");
    return finding;
  });
}

Candidates acsIommuNic(const Evidence& evidence) {
  const Trial* failure = failureOverRdma(evidence);
  if (failure == nullptr || !usedGdr(*failure)) return {};
  const auto refusal = failureShows(evidence, {"vendor-error-81", "ib-protection"});
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    std::vector<std::string> devices = gpuAddresses(tested);
    for (const IbPort* port : activePorts(tested)) devices.push_back(port->pci);
    const Obstacles obstacles = obstaclesAbove(tested.host, devices);
    if (!obstacles.found() || tested.alone) return {};
    Candidate finding = note("between a GPU and a network card, " + obstacles.title(), obstacles.evidence(tested.host));
    finding.evidence.push_back("for the vendor: " + describeForVendor(tested.host, devices));
    if (!refusal) {
      finding.fix = "run with NCCL_NET_GDR_LEVEL=LOC; ACS and the IOMMU matter only if that passes";
    } else if (tested.host.platform.virtual_machine) {
      finding.fix = "a VM needs ACS, so have the provider enable ATS; until then, set NCCL_NET_GDR_LEVEL=LOC";
    }
    finding.yields = Yields::ToProvenCause;
    return blamed(finding, evidence, refusal ? Confidence::Likely : Confidence::Suspect, refusal);
  });
}

Candidates roceGid(const Evidence& evidence) {
  const Trial* failure = failureOverRdma(evidence);
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    const RankFacts& rank = *tested.ranks.front();
    const int chosen = parseNumber<int>(rank.setting("NCCL_IB_GID_INDEX").value_or("")).value_or(-1);
    if (chosen < 0 && (rank.identity.nccl_version == 0 || rank.identity.nccl_version >= 22100)) return {};
    const int index = std::max(chosen, 0);
    for (const IbPort* port : activePorts(tested)) {
      const auto gid = std::ranges::find(port->gids, index, &Gid::index);
      const auto good = std::ranges::find_if(port->gids, &Gid::routable);
      const bool empty = gid == port->gids.end();
      if (port->gids.empty() || (!empty && (gid->routable() || good == port->gids.end()))) continue;
      Candidate finding = note(fmt::format("GID index {} of {} is {}", index, port->device,
                                           empty ? "empty" : "not a routable RoCE v2 address"));
      if (good != port->gids.end()) {
        finding.evidence.push_back(fmt::format("index {} is RoCE v2, {}", good->index, good->address));
        finding.fix = fmt::format("set NCCL_IB_GID_INDEX={} on that host; from 2.21, NCCL chooses one if it is unset",
                                  good->index);
      }
      return failure != nullptr ? blamedUnlessExplained(finding, evidence, Confidence::Likely) : finding;
    }
    return {};
  });
}

Candidates roceRail(const Evidence& evidence) {
  const auto refusal = failureShows(evidence, {"ib-modify-qp-timeout"});
  if (!refusal || recurringFailure(evidence) == nullptr) return {};
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    std::set<std::string> subnets;  // GIDs carry no mask, so this takes the usual /24
    for (const IbPort* port : activePorts(tested)) {
      for (const Gid& gid : port->gids) {
        if (gid.routable() && contains(gid.address, "."))
          subnets.insert(gid.address.substr(0, gid.address.rfind('.')) + ".x");
      }
    }
    if (subnets.size() < 2 || tested.ranks.front()->setting("NCCL_CROSS_NIC") == "0") return {};
    Candidate finding = note("there is no route between the subnets of the RoCE cards",
                             {"their addresses are " + describeList({subnets.begin(), subnets.end()})});
    finding.yields = Yields::ToProvenCause;
    return blamed(finding, evidence, Confidence::Likely, refusal);
  });
}

}  // namespace

Detectors rdmaDetectors() {
  return {{"tcp-fallback", tcpFallback},
          {"gdr-missing", gdrMissing},
          {"acs-iommu-nic", acsIommuNic},
          {"roce-gid", roceGid},
          {"roce-rail", roceRail},
          {"ib-link", ibLink},
          {"rdma-ports-missing", rdmaPortsMissing},
          {"rdma-untested", rdmaUntested}};
}

}  // namespace ncclprobe::diagnosis
