#include "report/hardware.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "model/wording.hpp"
#include "report/layout.hpp"

namespace ncclprobe::report {
namespace {

constexpr size_t kMostParts = 8;
constexpr size_t kMostSuspectHosts = 4;

Part withKnownDetails(Part part) {
  std::erase_if(part.details, [](const auto& detail) { return detail.second.empty(); });
  return part;
}

std::string countText(std::optional<uint64_t> count) { return count ? std::to_string(*count) : ""; }

Part gpuPart(std::string title, const GpuFacts& gpu) {
  return withKnownDetails({std::move(title),
                           {{"Model", gpu.name},
                            {"Serial", gpu.serial},
                            {"UUID", gpu.uuid},
                            {"PCI address", gpu.pci},
                            {"Part number", gpu.part_number},
                            {"VBIOS", gpu.vbios},
                            {"InfoROM", gpu.inforom},
                            {"Error", gpu.lost}}});
}

Part gpuOfRank(const Evidence& evidence, const RankFacts& rank) {
  const Identity& identity = rank.identity;
  const HostFacts* host = evidence.findHost(rank.host);
  const GpuFacts* gpu = host == nullptr || identity.pci.empty() ? nullptr : host->findGpu(identity.pci);
  if (gpu != nullptr) return gpuPart(fmt::format("GPU {} on {} (rank {})", gpu->index, rank.host, rank.rank), *gpu);
  return gpuPart(fmt::format("Rank {}'s GPU on {}", rank.rank, rank.host),
                 {.name = identity.gpu_name, .uuid = identity.gpu_uuid, .pci = identity.pci});
}

Part portPart(const std::string& host, const IbPort& port) {
  return withKnownDetails(
      {fmt::format("{} port {} on {}", port.device, port.port, host),
       {{"Model", port.model},
        {"Board id", port.board_id},
        {"Firmware", port.firmware},
        {"Node GUID", port.guid},
        {"PCI address", port.pci},
        {"State", port.physical_state.empty() ? port.state : port.state + ", " + port.physical_state},
        {"Link", fmt::format("{}, {:g} Gb/s",
                             port.efa    ? "EFA"
                             : port.roce ? "RoCE"
                                         : "InfiniBand",
                             port.gbits)},
        {"Interface", port.netdev},
        {"Times down", countText(port.link_downed)},
        {"Symbol errors", countText(port.symbol_errors)}}});
}

Part serverPart(const HostFacts& host) {
  const Platform& platform = host.platform;
  return withKnownDetails(
      {"Server " + host.name, {{"Model", platform.board}, {"Serial", platform.serial}, {"BIOS", platform.bios}}});
}

/// Of many bad links, no one end is to blame.
std::vector<int> ranksWithBadGpus(const Finding& finding) {
  if (finding.scope != Scope::Gpu && finding.scope != Scope::Link) return {};
  if (!finding.ranks.empty() || finding.links.size() > 2) return finding.ranks;
  std::vector<int> ends;
  for (const Link& link : finding.links) ends.insert(ends.end(), link.begin(), link.end());
  return ends;
}

std::vector<Part> partsOf(const Evidence& evidence, const Finding& finding) {
  std::vector<Part> parts;
  for (const Nic& nic : firstOf(finding.nics, kMostParts)) {
    const HostFacts* host = evidence.findHost(nic.host);
    if (host == nullptr) continue;
    for (const IbPort& port : host->rdma.ports) {
      if (port.device == nic.device && (nic.port == 0 || nic.port == port.port))
        parts.push_back(portPart(nic.host, port));
    }
  }
  const std::vector<int> ranks = ranksWithBadGpus(finding);
  for (int number : firstOf(ranks, kMostParts)) {
    if (const RankFacts* rank = findRank(evidence.ranks, number)) parts.push_back(gpuOfRank(evidence, *rank));
  }
  for (const std::string& hostName : firstOf(finding.hosts, kMostParts)) {
    const HostFacts* host = evidence.findHost(hostName);
    if (host == nullptr) continue;
    if (finding.scope == Scope::Host && finding.nics.empty()) parts.push_back(serverPart(*host));
    if (finding.scope != Scope::Gpu || !ranks.empty()) continue;
    // A GPU that no rank uses is named only by its address.
    for (const GpuFacts& gpu : host->gpus) {
      if (!gpu.pci.empty() && contains(finding.title + join(finding.evidence, " "), gpu.pci))
        parts.push_back(gpuPart(fmt::format("GPU {} on {}", gpu.index, hostName), gpu));
    }
  }
  return parts;
}

}  // namespace

std::string partText(const Part& part) {
  std::string text = printable(part.name) + "\n";
  for (const auto& [label, value] : part.details) text += fmt::format("  {:<15}{}\n", label + ":", printable(value));
  return text;
}

std::vector<Part> partsNamed(const Report& report) {
  std::vector<Part> parts;
  for (const Finding& finding : report.verdict.findings) {
    if (!namesSuspects(finding)) continue;
    for (Part& part : partsOf(report.evidence, finding)) {
      if (parts.size() == kMostParts) return parts;
      if (!part.details.empty() && std::ranges::count(parts, part.name, &Part::name) == 0)
        parts.push_back(std::move(part));
    }
  }
  return parts;
}

std::vector<const RankFacts*> hostsForVendor(const Report& report) {
  const Suspects suspects(report);
  const std::vector<RankFacts>& ranks = report.evidence.ranks;
  std::vector<const RankFacts*> chosen;
  for (const std::string& host : suspects.hostsByInterest()) {
    const bool suspected = suspects.hosts.contains(host);
    if (suspected && chosen.size() == kMostSuspectHosts) continue;
    if (const auto first = std::ranges::find(ranks, host, &RankFacts::host); first != ranks.end())
      chosen.push_back(&*first);
    if (!suspected) break;
  }
  return chosen;
}

Files hardwareViews(const Report& report) {
  Files views;
  for (const RankFacts* rank : hostsForVendor(report)) {
    const HostFacts* host = report.evidence.findHost(rank->host);
    if (host == nullptr) continue;
    for (const GpuFacts& gpu : host->gpus)
      views[kGpusFile] += partText(gpuPart(fmt::format("GPU {} on {}", gpu.index, host->name), gpu));
    for (const IbPort& port : host->rdma.ports) views[kPortsFile] += partText(portPart(host->name, port));
  }
  for (auto& [path, text] : views) text = attachmentText({path, text}, report.simulated);
  return views;
}

}  // namespace ncclprobe::report
