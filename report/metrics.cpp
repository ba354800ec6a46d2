// Metrics for the textfile collector of Prometheus's node exporter.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "base/utc.hpp"
#include "model/topology.hpp"
#include "report/summaries.hpp"
#include "schema/fabric.hpp"
#include "schema/host_copies.hpp"

namespace ncclprobe::report {
namespace {

std::string metricLabel(std::string_view key, std::string_view value) {
  return fmt::format(",{}=\"{}\"", key, backslashed(printable(value), '"'));
}

/// Maps the labels of a metric to its values.
using Series = std::map<std::string, double>;

std::string gauge(const Report& report, std::string_view metric, std::string_view help, const Series& series) {
  if (series.empty()) return "";
  std::string text = fmt::format("# HELP ncclprobe_{0} {1}\n# TYPE ncclprobe_{0} gauge\n", metric, help);
  for (const auto& [labels, value] : series) {
    text += fmt::format("ncclprobe_{}{{simulated=\"{}\"{}}} {}\n", metric, report.simulated, labels, value);
  }
  return text;
}

std::string findingLabels(const Finding& finding) {
  return metricLabel("id", finding.id) + metricLabel("severity", name(finding.severity));
}

Series findingSeries(const Verdict& verdict) {
  Series series;
  for (const Finding& finding : verdict.findings) {
    const std::string labels = findingLabels(finding) + metricLabel("confidence", name(finding.confidence)) +
                               metricLabel("scope", finding.scope ? name(*finding.scope) : "");
    if (finding.hosts.empty()) ++series[labels + metricLabel("culprit", "")];
    for (const std::string& host : finding.hosts) ++series[labels + metricLabel("culprit", host)];
  }
  return series;
}

std::string runGauges(const Report& report) {
  const Evidence& evidence = report.evidence;
  Series stages;
  for (const auto& [stage, outcome] : evidence.stages)
    stages[metricLabel("stage", stage) + metricLabel("outcome", name(outcome))] = 1;
  Series bandwidth;
  if (const auto busbw = evidence.ownBusbw()) bandwidth[""] = *busbw * 1e9;
  Series time;
  if (const auto created = parseUtc(report.created)) time[""] = static_cast<double>(*created);
  Series cycles;
  if (evidence.burn_in) cycles[""] = evidence.burn_in->cycles;
  return gauge(report, "status", "0 healthy, 1 degraded, 2 failed, 3 untested.",
               {{"", exitCode(report.verdict.status)}}) +
         gauge(report, "complete", "1 if the run reached its end.", {{"", report.complete ? 1 : 0}}) +
         gauge(report, "last_run_timestamp_seconds", "When the report was written.", time) +
         gauge(report, "ranks", "Ranks under test.", {{"", static_cast<double>(evidence.ranks.size())}}) +
         gauge(report, "stage_outcome", "1 for the outcome of each stage that ran.", stages) +
         gauge(report, "findings", "Findings, by cause and by the host at fault.", findingSeries(report.verdict)) +
         gauge(report, "bus_bandwidth_bytes_per_second", "At the largest size.", bandwidth) +
         gauge(report, "burn_in_cycles", "How often a burn-in ran all stages.", cycles);
}

std::string gpuLabels(const std::string& host, const std::string& pci, const std::string& model) {
  return metricLabel("host", host) + metricLabel("pci", pci) + metricLabel("model", model);
}

/// Gives the labels of each rank's GPU, if that is known.
std::map<int, std::string> gpuLabelsByRank(const Evidence& evidence) {
  std::map<int, std::string> labels;
  for (const RankFacts& rank : evidence.ranks) {
    if (!rank.identity.pci.empty()) labels[rank.rank] = gpuLabels(rank.host, rank.identity.pci, rank.identity.gpu_name);
  }
  return labels;
}

std::string gpuTestGauges(const Report& report) {
  const Evidence& evidence = report.evidence;
  const std::map<int, std::string> gpus = gpuLabelsByRank(evidence);
  Series findings;
  for (const Finding& finding : report.verdict.findings) {
    std::set<std::string> named;
    for (int rank : finding.ranks) {
      if (finding.scope == Scope::Gpu && gpus.contains(rank)) named.insert(gpus.at(rank));
    }
    for (const std::string& gpu : named) ++findings[gpu + findingLabels(finding)];
  }
  const auto notTimed = ranksNotTimed(evidence);
  Series links;
  Series peerRates;
  for (const LinkResult& link : evidence.links) {
    const auto gpu = gpus.find(link.link[0]);
    if (gpu == gpus.end()) continue;
    ++links[gpu->second + metricLabel("outcome", name(link.outcome))];
    if (isFailure(link.outcome) || link.bestGbps() <= 0 || notTimed.contains(link.link[0]) ||
        notTimed.contains(link.link[1]))
      continue;
    double& slowest = peerRates.try_emplace(gpu->second, link.bestGbps() * 1e9).first->second;
    slowest = std::min(slowest, link.bestGbps() * 1e9);
  }
  Series hostRates;
  for (const HostCopy& copy : stageResult<HostCopies>(evidence).value_or(HostCopies{}).gpus) {
    if (!gpus.contains(copy.rank) || notTimed.contains(copy.rank) || copy.to_host_gbps <= 0) continue;
    hostRates[gpus.at(copy.rank) + metricLabel("direction", "to_host")] = copy.to_host_gbps * 1e9;
    hostRates[gpus.at(copy.rank) + metricLabel("direction", "from_host")] = copy.from_host_gbps * 1e9;
  }
  return gauge(report, "gpu_findings", "Findings, by the GPU at fault.", findings) +
         gauge(report, "gpu_peer_links", "The GPU's links to its peers, by the outcome of their test.", links) +
         gauge(report, "gpu_peer_bandwidth_bytes_per_second", "Of the GPU's slowest peer copy.", peerRates) +
         gauge(report, "gpu_host_bandwidth_bytes_per_second", "Of copies to and from pinned memory.", hostRates);
}

std::string gpuStateGauges(const Report& report) {
  Series info;
  Series lost;
  Series ecc;
  Series nvlinks;
  Series lanes;
  Series mostLanes;
  for (const HostFacts& host : report.evidence.hosts) {
    for (const GpuFacts& gpu : host.gpus) {
      // A lost GPU may not tell its address.
      const std::string labels =
          gpuLabels(host.name, gpu.pci.empty() ? fmt::format("index {}", gpu.index) : gpu.pci, gpu.name);
      info[labels + metricLabel("index", std::to_string(gpu.index)) + metricLabel("uuid", gpu.uuid) +
           metricLabel("driver", host.kernel_module)] = 1;
      lost[labels] = gpu.lost.empty() ? 0 : 1;
      if (gpu.ecc_errors) ecc[labels] = static_cast<double>(*gpu.ecc_errors);
      if (gpu.nvlinks.active > 0 || gpu.nvlinks.inactive > 0) nvlinks[labels] = gpu.nvlinks.active;
      const PciDevice* device = host.findPci(gpu.pci);
      if (device == nullptr || device->width <= 0 || device->max_width <= 0) continue;
      lanes[labels] = device->width;
      mostLanes[labels] = device->max_width;
    }
  }
  return gauge(report, "gpu_info", "1 for each GPU that the driver lists.", info) +
         gauge(report, "gpu_lost", "1 if the GPU does not answer the driver.", lost) +
         gauge(report, "gpu_uncorrected_ecc_errors", "Since the driver was loaded.", ecc) +
         gauge(report, "gpu_active_nvlinks", "NVLinks that are up.", nvlinks) +
         gauge(report, "gpu_pcie_lanes", "PCIe lanes in use.", lanes) +
         gauge(report, "gpu_pcie_max_lanes", "PCIe lanes that the GPU has.", mostLanes);
}

std::string nicLabels(const Nic& nic) {
  return metricLabel("host", nic.host) + metricLabel("device", nic.device) +
         metricLabel("port", std::to_string(nic.port));
}

std::string nicTestGauges(const Report& report) {
  Series findings;
  for (const Finding& finding : report.verdict.findings) {
    for (const Nic& nic : finding.nics) ++findings[nicLabels(nic) + findingLabels(finding)];
  }
  Series rates;
  Series outcomes;
  for (const CardResult& card : stageResult<FabricResult>(report.evidence).value_or(FabricResult{}).cards) {
    if (card.gbps > 0) rates[nicLabels(card.nic)] = card.gbps * 1e9;
    outcomes[nicLabels(card.nic) + metricLabel("outcome", name(card.outcome))] = 1;
  }
  return gauge(report, "nic_findings", "Findings, by the network card at fault.", findings) +
         gauge(report, "nic_bandwidth_bytes_per_second", "Of raw RDMA writes, each way.", rates) +
         gauge(report, "nic_outcome", "1 for the outcome of each card's raw test.", outcomes);
}

std::string nicStateGauges(const Report& report) {
  Series up;
  Series speeds;
  Series downs;
  Series symbolErrors;
  for (const HostFacts& host : report.evidence.hosts) {
    for (const IbPort& port : host.rdma.ports) {
      const std::string labels = nicLabels({host.name, port.device, port.port});
      up[labels] = port.active() ? 1 : 0;
      if (port.active() && port.gbits > 0) speeds[labels] = port.gbits / 8 * 1e9;
      if (port.link_downed) downs[labels] = static_cast<double>(*port.link_downed);
      if (port.symbol_errors) symbolErrors[labels] = static_cast<double>(*port.symbol_errors);
    }
  }
  return gauge(report, "nic_up", "1 if the port is active.", up) +
         gauge(report, "nic_speed_bytes_per_second", "The rate that the port has come up with.", speeds) +
         gauge(report, "nic_link_downs", "How often the link went down, by the port's own counter.", downs) +
         gauge(report, "nic_symbol_errors", "By the port's own counter.", symbolErrors);
}

}  // namespace

std::string prometheusText(const Report& report) {
  return runGauges(report) + nicTestGauges(report) + nicStateGauges(report) + gpuTestGauges(report) +
         gpuStateGauges(report);
}

}  // namespace ncclprobe::report
