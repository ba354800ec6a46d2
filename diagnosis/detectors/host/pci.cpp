// What stands between GPUs on the PCI bus.
#include <fmt/core.h>

#include <set>

#include "base/text.hpp"
#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/host/tested_host.hpp"
#include "diagnosis/failure.hpp"
#include "model/topology.hpp"

namespace ncclprobe::diagnosis {
namespace {

/// A symptom that names no host may be on any.
std::function<bool(const TestedHost&)> struckBy(const MaybeCandidate& symptom) {
  if (!symptom || symptom->severity == Severity::Info) return [](const TestedHost&) { return false; };
  return [hosts = std::set(symptom->hosts.begin(), symptom->hosts.end())](const TestedHost& tested) {
    return hosts.empty() || hosts.contains(tested.name());
  };
}

Candidate causeOf(const Candidate& symptom, Candidate finding, Confidence confidence) {
  finding.severity = symptom.severity;
  finding.confidence = confidence;
  finding.explains = symptom.id;
  finding.basis = Basis::Circumstance;
  return finding;
}

/// Traffic over NVLink passes no PCI bridge and no IOMMU.
bool onlyOverNvLink(const Evidence& evidence, const Candidate& symptom) {
  if (symptom.links.empty()) return false;
  const Topology topology(evidence);
  return std::ranges::all_of(
      symptom.links, [&](const Link& link) { return topology.distanceBetween(link[0], link[1]) == Distance::Nvl; });
}

Candidates acsIommu(const Evidence& evidence) {
  MaybeCandidate symptom = peerSymptom(evidence);
  if (symptom && onlyOverNvLink(evidence, *symptom)) symptom.reset();
  const auto struck = struckBy(symptom);
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    const std::vector<std::string> gpus = gpuAddresses(tested);
    if (gpus.size() < 2) return {};
    const Obstacles obstacles = obstaclesAbove(tested.host, gpus);
    Candidate finding = note(obstacles.title(), obstacles.evidence(tested.host));
    const bool guest = tested.host.platform.virtual_machine;
    if (!struck(tested)) {
      if (evidence.outcomeOf(Stage::P2p) == Outcome::Pass)
        finding.title = "peer copies passed although " + finding.title;
      finding.fix = anyCopyFailed(evidence) ? "none needed unless most peer copies on this host fail or are slow"
                                            : "none needed unless peer copies fail or are slow";
      return obstacles.found() && !guest ? finding : MaybeCandidate{};
    }
    if (!obstacles.found() && !obstacles.acs_unknown) return {};
    finding.fix =
        fmt::format("{}; tell the {} that PCIe peer-to-peer {}: {}",
                    guest ? "a VM needs ACS, so have ATS enabled"
                          : "boot with the IOMMU off or iommu=pt, and turn ACS off in the BIOS",
                    guest ? "provider" : "server vendor", symptom->id == "p2p-slow"_cause ? "is slow" : "fails",
                    describeForVendor(tested.host, gpus));
    if (symptom->id == "p2p-transport-broken"_cause)
      finding.fix = "no plain peer copy was seen to fail, so try another NCCL and another driver first";
    if (obstacles.acs_unknown) finding.settle = "sudo lspci -vvv | grep ACSCtl    # ReqRedir+ means that ACS is on";
    // ACS and the IOMMU would not single out one GPU, nor stop NCCL while they let a plain copy through.
    const bool fits = symptom->scope != Scope::Gpu && symptom->id != "p2p-transport-broken"_cause;
    return causeOf(*symptom, finding, obstacles.found() && fits && !guest ? Confidence::Likely : Confidence::Suspect);
  });
}

Candidates p2pDriver(const Evidence& evidence) {
  const MaybeCandidate symptom = anyCopyFailed(evidence) ? peerSymptom(evidence) : std::nullopt;
  const auto struck = struckBy(symptom);
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    const std::string& gpu = tested.ranks.front()->identity.gpu_name;
    if (!struck(tested) || !contains(gpu, "GeForce")) return {};
    const std::string& driver = tested.host.kernel_module;
    Candidate finding = causeOf(*symptom, note(fmt::format("driver {} offers P2P that the {} lacks", driver, gpu)),
                                driver.starts_with("545.") ? Confidence::Likely : Confidence::Suspect);
    finding.basis = Basis::Tests;  // This puts it ahead of an IOMMU, which most desktops have on.
    return finding;
  });
}

/// An idle GPU may narrow its link, so only one that differs from its twins is more than a note.
Candidates pcieNarrow(const Evidence& evidence) {
  return onEachHost(evidence, [](const TestedHost& tested) -> MaybeCandidate {
    const HostFacts& host = tested.host;
    if (host.platform.virtual_machine) return {};  // Its widths are made up.
    Candidate finding = note("a GPU's PCIe link is narrower than it can be");
    for (const std::string& address : gpuAddresses(tested)) {
      const PciDevice& gpu = *host.findPci(address);
      const PciDevice* slot = host.findPci(gpu.parent);
      const int possible = slot == nullptr ? 0 : std::min(gpu.max_width, slot->max_width);
      if (gpu.width == 0 || gpu.width >= possible) continue;
      finding.evidence.push_back(
          fmt::format("{} runs at x{}; it and its slot support x{}", address, gpu.width, possible));
      for (int rank : tested.ranksOn(address)) finding.ranks.push_back(rank);
      if (std::ranges::any_of(host.pci,
                              [&](const PciDevice& twin) { return twin.id == gpu.id && twin.width > gpu.width; })) {
        finding.severity = Severity::Warning;
      }
    }
    if (finding.severity == Severity::Info) finding.fix = "read its width again under load, with nvidia-smi -q";
    return finding.evidence.empty() ? MaybeCandidate{} : finding;
  });
}

}  // namespace

std::vector<std::string> gpuAddresses(const TestedHost& tested) {
  std::set<std::string> addresses;
  for (const RankFacts* rank : tested.ranks) {
    if (tested.host.findPci(rank->identity.pci) != nullptr) addresses.insert(rank->identity.pci);
  }
  return {addresses.begin(), addresses.end()};
}

Obstacles obstaclesAbove(const HostFacts& host, const std::vector<std::string>& addresses) {
  Obstacles obstacles;
  for (const std::string& address : addresses) {
    if (const PciDevice* device = host.findPci(address); device != nullptr && device->translated()) {
      obstacles.translated.push_back(address);
      obstacles.iommu = device->iommu;
    }
    for (const PciDevice* bridge : host.bridgesAbove(address)) {
      obstacles.acs_unknown = obstacles.acs_unknown || !bridge->acs;
      if (bridge->redirects() && std::ranges::count(obstacles.redirecting, bridge->address) == 0) {
        obstacles.redirecting.push_back(bridge->address);
      }
    }
  }
  return obstacles;
}

std::string Obstacles::title() const {
  std::vector<std::string> parts;
  if (!translated.empty()) parts.push_back(fmt::format("the IOMMU translates peer traffic ({})", iommu));
  if (!redirecting.empty()) parts.push_back("ACS redirects peer traffic at " + counted(redirecting.size(), "bridge"));
  return parts.empty() ? "ACS or another BIOS setting may hinder peer traffic" : join(parts, " and ");
}

std::vector<std::string> Obstacles::evidence(const HostFacts& host) const {
  std::vector<std::string> lines;
  if (!translated.empty())
    lines.push_back(fmt::format("iommu_group/type is {} for {}", iommu, describeList(translated)));
  if (!redirecting.empty()) lines.push_back("ACS redirection is on at " + describeList(redirecting));
  if (acs_unknown) lines.emplace_back("the state of ACS is unknown: only root can read it");
  if (!host.platform.iommu_options.empty())
    lines.push_back("the kernel was booted with " + host.platform.iommu_options);
  return lines;
}

Detectors pciDetectors() { return {{"acs-iommu", acsIommu}, {"p2p-driver", p2pDriver}, {"pcie-narrow", pcieNarrow}}; }

}  // namespace ncclprobe::diagnosis
