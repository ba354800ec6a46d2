// RDMA ports that are down or slow, in the output of ibstat and its like. Many hosts have ports without a cable, so a
// port counts only beside similar ports of its host.
#include <fmt/core.h>

#include <bit>

#include "base/text.hpp"
#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/logs/reading.hpp"

namespace ncclprobe::diagnosis {
namespace logs {
namespace {

using ListedPorts = std::vector<const ListedPort*>;

template <typename Test>
ListedPorts portsWhere(ListedPorts ports, Test test) {
  std::erase_if(ports, [&](const ListedPort* port) { return !test(*port); });
  return ports;
}

ListedPorts activeAmong(const ListedPorts& ports) { return portsWhere(ports, std::mem_fn(&ListedPort::active)); }

ListedPorts fastestAmong(const ListedPorts& ports) {
  const ListedPorts active = activeAmong(ports);
  if (active.empty()) return {};
  const double top = std::ranges::max(active, {}, &ListedPort::gbits)->gbits;
  return portsWhere(active, [&](const ListedPort& port) { return port.gbits == top; });
}

/// Hosts have 1, 2, 4, 8 or 16 ports for their GPUs. Further ones are for storage and management.
bool isFullSet(const ListedPorts& ports) { return std::has_single_bit(ports.size()); }

/// Whether it is the unused half of a card with two ports, on a host where no similar card uses both.
bool isSpare(const ListedPort& port, const ListedPorts& like) {
  const auto cardOf = [&](const ListedPort& one) {
    return portsWhere(like, [&](const ListedPort& other) { return one.card > 0 && other.card == one.card; });
  };
  const ListedPorts card = cardOf(port);
  return card.size() == 2 && activeAmong(card).size() == 1 &&
         std::ranges::none_of(like, [&](const ListedPort* one) { return activeAmong(cardOf(*one)).size() == 2; });
}

/// Says how the port falls short of its host's others. It is empty if the port is fine, or may be unused.
std::string shortfallOf(const ListedPort& port, const ListedPorts& host) {
  const ListedPorts like =
      portsWhere(host, [&](const ListedPort& one) { return one.ethernet == port.ethernet && one.model == port.model; });
  const ListedPorts fastest = fastestAmong(like);
  const ListedPorts active = activeAmong(like);
  const bool infiniband = std::ranges::count(activeAmong(host), false, &ListedPort::ethernet) > 0;
  if (port.unmanaged && !port.ethernet) return "has a link, but no subnet manager has set it up";
  if (activeAmong(host).empty()) return port.ethernet ? "" : "is down, and no port of its host is up";
  if (fastest.empty()) return {};
  // Beside InfiniBand or faster ports, Ethernet ports are for storage and management.
  if (port.ethernet && (infiniband || fastest.front()->gbits < fastestAmong(host).front()->gbits)) return {};
  if (port.active) {
    const bool slow = port.gbits > 0 && port.gbits < fastest.front()->gbits && !isFullSet(fastest) && isFullSet(active);
    return slow && 2 * fastest.size() > active.size()
               ? fmt::format("runs at {:g} Gb/s, and {} at {:g}", port.gbits, counted(fastest.size(), "similar port"),
                             fastest.front()->gbits)
               : "";
  }
  const bool mayBeUnused = isSpare(port, like) || (port.ethernet && isFullSet(fastest));
  if (mayBeUnused || 2 * active.size() <= like.size()) return {};
  return fmt::format("is down, and {} similar ports are up", active.size());
}

/// The ports that something is said about, and what is said.
struct PortList {
  std::vector<std::string> names;
  std::vector<std::string> lines;

  void add(const ListedPort& port, const std::string& what) {
    constexpr size_t kMostLines = 16;
    names.push_back(fmt::format("{}:{}", port.device, port.port));
    if (lines.size() < kMostLines)
      lines.push_back(fmt::format("{}:{}: {} {}", port.quote.file, port.quote.line, names.back(), what));
  }
};

Candidates oddListedPorts(const LogFacts& logs) {
  std::map<int, ListedPorts> hosts;
  for (const ListedPort& port : logs.ports) hosts[port.listing].push_back(&port);
  PortList odd;
  PortList unused;
  bool slow = false;
  bool down = false;
  for (const ListedPort& port : logs.ports) {
    const std::string shortfall = shortfallOf(port, hosts[port.listing]);
    if (shortfall.empty() && !port.active && !port.ethernet) unused.add(port, "is down");
    if (shortfall.empty()) continue;
    odd.add(port, shortfall);
    (port.active ? slow : down) = true;
  }
  if (odd.names.empty() && unused.names.empty()) return {};
  Candidate finding =
      odd.names.empty()
          ? note(fmt::format("InfiniBand ports are down, and may be unused ({})", describeList(unused.names)),
                 unused.lines)
          : warning(fmt::format("{} {} ({})", odd.names.size() == 1 ? "an RDMA port is" : "RDMA ports are",
                                !slow  ? "down"
                                : down ? "down or slow"
                                       : "slow",
                                describeList(odd.names)),
                    odd.lines);
  finding.confidence = Confidence::Likely;
  finding.basis = Basis::HostFacts;
  finding.fix =
      std::ranges::any_of(logs.ports, &ListedPort::unmanaged)
          ? "see with sminfo whether a subnet manager runs, and start opensm or the switch's own"
          : "compare ibstat with another host's; if that port should be the same, check its cable and switch port";
  if (!odd.names.empty() && down && hasAny(logs, {"ib-retries", "ib-modify-qp", "ib-other"})) {
    finding.severity = Severity::Error;
    finding.yields = Yields::ToObservedFault;
    finding.otherwise = Severity::Warning;
  }
  return {finding};
}

}  // namespace
}  // namespace logs

Detectors listedPortDetectors() { return {logs::inAnalysis("ib-link", logs::oddListedPorts)}; }

}  // namespace ncclprobe::diagnosis
