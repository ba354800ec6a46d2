#include "diagnosis/detectors/host/ports.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/text.hpp"
#include "diagnosis/detectors/host/startup.hpp"

namespace ncclprobe::diagnosis {
namespace {

/// The rates of a host's active ports for each link layer, the fastest first. Device names are not compared, because
/// one name can stand for different cards on different hosts.
using RatesByLayer = std::map<std::string_view, std::vector<double>>;

RatesByLayer ratesOf(const TestedHost& tested) {
  RatesByLayer layers;
  for (const IbPort* port : activePorts(tested)) layers[linkLayerOf(*port)].push_back(port->gbits);
  for (auto& [layer, rates] : layers) std::ranges::sort(rates, std::greater{});
  return layers;
}

/// Hosts should have the same ports if they are of one model and NCCL_IB_HCA chooses alike on them.
std::string kindOfHost(const TestedHost& tested) {
  std::set<std::string> filters;
  for (const RankFacts* rank : tested.ranks) filters.insert(rank->setting("NCCL_IB_HCA").value_or(""));
  const std::vector<GpuFacts>& gpus = tested.host.gpus;
  const auto named = std::ranges::find_if(gpus, [](const GpuFacts& gpu) { return !gpu.name.empty(); });
  return fmt::format("{}\n{}\n{}", tested.host.platform.board, named == gpus.end() ? "" : named->name,
                     join({filters.begin(), filters.end()}, "\n"));
}

/// Gives the ports that at least a third of these hosts have. Of two hosts, the better one thus sets the standard; of
/// many, a single one does not.
RatesByLayer usualRates(const std::vector<RatesByLayer>& hosts) {
  std::map<std::pair<std::string_view, size_t>, std::vector<double>> ratesByPlace;
  for (const RatesByLayer& host : hosts) {
    for (const auto& [layer, rates] : host) {
      for (size_t i = 0; i < rates.size(); ++i) ratesByPlace[{layer, i}].push_back(rates[i]);
    }
  }
  const size_t third = (hosts.size() + 2) / 3;
  RatesByLayer usual;
  for (auto& [place, rates] : ratesByPlace) {
    std::ranges::sort(rates, std::greater{});
    if (rates.size() >= third) usual[place.first].push_back(rates[third - 1]);
  }
  return usual;
}

std::string nameOfPort(const IbPort& port) { return fmt::format("{}:{}", port.device, port.port); }

/// "8 at 400 Gb/s and 2 at 200 Gb/s", or "none"
std::string describeRates(const std::vector<double>& rates) {
  std::map<double, int, std::greater<>> counts;
  for (double rate : rates) ++counts[rate];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [rate, count] : counts) parts.push_back(fmt::format("{} at {:g} Gb/s", count, rate));
  return parts.empty() ? "none" : join(parts, " and ");
}

/// Says how the host's ports of one link layer fall short, if they do, and which of them may be why.
std::string shortfall(const TestedHost& tested, std::string_view layer, const std::vector<double>& usual) {
  const std::vector<double> own = ratesOf(tested)[layer];
  if (own.size() >= usual.size() && std::equal(usual.begin(), usual.end(), own.begin(), std::less_equal{})) return {};
  std::vector<std::string> odd;
  for (const IbPort* port : portsAllowed(tested)) {
    if (linkLayerOf(*port) != layer) continue;
    if (!port->active()) {
      if (own.size() < usual.size()) odd.push_back(fmt::format("{} is {}", nameOfPort(*port), port->state));
    } else if (port->gbits < usual.front() &&
               std::ranges::count(own, port->gbits) > std::ranges::count(usual, port->gbits)) {
      odd.push_back(fmt::format("{} runs at {:g} Gb/s", nameOfPort(*port), port->gbits));
    }
  }
  return fmt::format("{}; active {} ports: {} here, but {} on other hosts",
                     odd.empty() ? "a card is missing or hidden" : describeList(odd), layer, describeRates(own),
                     describeRates(usual));
}

MaybeCandidate oddPorts(const TestedHost& tested, const RatesByLayer& usual) {
  Candidate finding = note("compared with the other hosts, an RDMA port is down, missing or slow");
  finding.fix = "compare ibstat with another host's; if that port should be the same, check its cable and switch port";
  for (const auto& [layer, rates] : usual) {
    const std::string line = shortfall(tested, layer, rates);
    if (line.empty()) continue;
    // Beside another fabric, Ethernet ports are for storage and management.
    const bool compute = layer != "RoCE" || usual.size() == 1;
    if (compute) finding.severity = Severity::Warning;
    finding.evidence.insert(compute ? finding.evidence.begin() : finding.evidence.end(), line);
  }
  return finding.evidence.empty() ? MaybeCandidate{} : finding;
}

MaybeCandidate wornPorts(const TestedHost& tested) {
  Candidate finding = note("an InfiniBand or RoCE link has had errors since its counters were reset");
  finding.fix = "read the counters again under load; check the cable only if they grow";
  for (const IbPort* port : activePorts(tested)) {
    if (port->link_downed.value_or(0) + port->symbol_errors.value_or(0) == 0) continue;
    finding.evidence.push_back(fmt::format("{} has link_downed {}, symbol_error {}", nameOfPort(*port),
                                           port->link_downed.value_or(0), port->symbol_errors.value_or(0)));
  }
  return finding.evidence.empty() ? MaybeCandidate{} : finding;
}

std::vector<std::string> inactivePorts(const HostFacts& host) {
  std::vector<std::string> lines;
  for (const IbPort& port : host.rdma.ports) {
    if (!port.active()) lines.push_back(fmt::format("{} is {}", nameOfPort(port), port.state));
  }
  return lines;
}

MaybeCandidate portsLeftOut(const TestedHost& tested) {
  std::vector<std::string> lines = inactivePorts(tested.host);
  const std::vector<const IbPort*> allowed = portsAllowed(tested);
  for (const IbPort& port : tested.host.rdma.ports) {
    if (port.active() && std::ranges::count(allowed, &port) == 0)
      lines.push_back(nameOfPort(port) + " is left out by NCCL's settings");
  }
  if (lines.empty()) return {};
  Candidate finding =
      note(fmt::format("{} went untested ({})", counted(lines.size(), "RDMA port"), describeList(lines, 2)),
           {describeList(lines, lines.size())});
  finding.fix = "none needed if your job does not use them";
  return finding;
}

}  // namespace

Candidates ibLink(const Evidence& evidence) {
  std::map<std::string, std::vector<RatesByLayer>> hostsByKind;
  for (const TestedHost& tested : testedHosts(evidence)) {
    if (!portsAllowed(tested).empty()) hostsByKind[kindOfHost(tested)].push_back(ratesOf(tested));
  }
  std::map<std::string, RatesByLayer> usual;
  for (const auto& [kind, hosts] : hostsByKind) usual[kind] = usualRates(hosts);
  const bool failed = failureOverRdma(evidence) != nullptr;
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    if (portsAllowed(tested).empty()) return {};
    const MaybeCandidate odd = oddPorts(tested, usual.at(kindOfHost(tested)));
    if (odd && odd->severity == Severity::Warning)
      return failed ? blamedUnlessExplained(*odd, evidence, Confidence::Likely) : odd;
    const MaybeCandidate worn = wornPorts(tested);
    if (worn && failed) return blamedUnlessExplained(*worn, evidence, Confidence::Suspect);
    return odd ? odd : worn;
  });
}

Candidates rdmaPortsMissing(const Evidence& evidence) {
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    const std::string shortage = describePortShortage(evidence, tested.host);
    if (shortage.empty() || justBooted(tested.host)) return {};
    const std::vector<std::string> inactive = inactivePorts(tested.host);
    return warning(shortage,
                   {inactive.empty() ? "/sys/class/infiniband has no other port" : describeList(inactive, 8)});
  });
}

Candidates rdmaUntested(const Evidence& evidence) {
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    const std::vector<IbPort>& ports = tested.host.rdma.ports;
    const std::vector<std::string> inactive = inactivePorts(tested.host);
    if (ports.empty()) return {};
    if (!tested.alone) return portsLeftOut(tested);
    const bool looped = evidence.outcomeOf(Stage::Fabric).value_or(Outcome::NotApplicable) != Outcome::NotApplicable;
    return note(fmt::format("with one host, {}{} went untested{}", looped ? "the cables of " : "",
                            counted(ports.size(), "RDMA port"),
                            inactive.empty() ? "" : " (" + describeList(inactive) + ")"));
  });
}

}  // namespace ncclprobe::diagnosis
