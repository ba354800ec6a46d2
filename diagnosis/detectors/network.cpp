// What preflight's interface lists and TCP connections show.
#include <fmt/core.h>

#include <set>

#include "diagnosis/detector.hpp"
#include "diagnosis/failure.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace {

constexpr size_t kMostPathsQuoted = 2;

/// A network fault is an error once NCCL has failed, and a warning while NCCL got around it or has not run. It is
/// only a suspect if the failure never came back.
Candidate weighed(const Evidence& evidence, Candidate finding) {
  finding.severity = evidence.firstFailure() != nullptr ? Severity::Error : Severity::Warning;
  finding.basis = Basis::HostFacts;
  if (collectivesPassed(evidence))
    finding.evidence.emplace_back("these collectives did not need that path, but others may");
  if (neverCameBack(evidence)) {
    finding.confidence = Confidence::Suspect;
    finding.cause.reset();
    finding.evidence.emplace_back(
        "later runs passed with nothing changed, so the path may work again, or may not be the cause");
  }
  for (std::string& line : describeFailureAndCure(evidence)) finding.evidence.push_back(std::move(line));
  return finding;
}

const std::vector<Interface>& interfacesOf(const Evidence& evidence, const std::string& host) {
  static const std::vector<Interface> kNone;
  const auto found = evidence.network.interfaces.find(host);
  return found == evidence.network.interfaces.end() ? kNone : found->second;
}

/// Whether the connecting host has that address itself, or the address can never be reached from another host.
bool addressIsUseless(const Evidence& evidence, const BlockedPath& path) {
  return path.interface.local() || !path.interface.running || path.result == Reach::WrongHost ||
         std::ranges::count(interfacesOf(evidence, path.from), path.interface.address, &Interface::address) > 0;
}

bool blamesInterface(const Evidence& evidence, const BlockedPath& path) {
  const NetworkFacts& network = evidence.network;
  return addressIsUseless(evidence, path) ||
         (network.blocked.size() == network.paths_tested && !network.working.empty());
}

std::vector<const BlockedPath*> blockedPaths(const Evidence& evidence, bool byInterface) {
  std::vector<const BlockedPath*> paths;
  for (const BlockedPath& path : evidence.network.blocked) {
    if (blamesInterface(evidence, path) == byInterface) paths.push_back(&path);
  }
  return paths;
}

std::vector<std::string> quote(const std::vector<const BlockedPath*>& paths) {
  std::vector<std::string> lines;
  for (size_t i = 0; i < std::min(paths.size(), kMostPathsQuoted); ++i) {
    const BlockedPath& path = *paths[i];
    lines.push_back(fmt::format("TCP from {} to {} ({} {}, port {}): {}", path.from, path.to, path.interface.name,
                                path.interface.address, path.port, name(path.result)));
  }
  return lines;
}

Candidates noInterfaceMatches(const Evidence& evidence) {
  Candidate finding{.confidence = Confidence::Proven};
  for (const RankFacts& rank : evidence.ranks) {
    const std::vector<Interface>& interfaces = interfacesOf(evidence, rank.host);
    const auto filter = rank.setting("NCCL_SOCKET_IFNAME");
    if (interfaces.empty() || !filter || rank.chosenInterface(interfaces) != nullptr) continue;
    finding.ranks.push_back(rank.rank);
    if (!finding.evidence.empty()) continue;
    std::set<std::string> names;
    for (const Interface& interface : interfaces) names.insert(interface.name + (interface.running ? "" : " (down)"));
    finding.title = fmt::format("NCCL_SOCKET_IFNAME={} matches no interface", shellQuote(*filter));
    finding.evidence = {fmt::format("{} has {}", rank.host, describeList({names.begin(), names.end()}, 8))};
  }
  if (finding.ranks.empty() || collectivesPassed(evidence)) return {};
  finding.title += " on " + describeRanks(finding.ranks);
  return {weighed(evidence, finding)};
}

Candidates unreachableInterface(const Evidence& evidence) {
  const auto paths = blockedPaths(evidence, true);
  if (paths.empty()) return {};
  std::set<std::string> hosts;
  for (const BlockedPath* path : paths) hosts.insert(path->to);
  const BlockedPath& first = *paths.front();
  const bool useless = addressIsUseless(evidence, first);
  const std::string why = !first.interface.running              ? "which is down or has no carrier"
                          : !useless || first.interface.local() ? "which other hosts cannot reach"
                                                                : "an address that other hosts have too";
  return {weighed(evidence,
                  {.confidence = useless ? Confidence::Proven : Confidence::Likely,
                   .title = fmt::format("NCCL chooses {} ({}), {}", first.interface.name, first.interface.address, why),
                   .evidence = quote(paths),
                   .hosts = {hosts.begin(), hosts.end()}})};
}

Candidates firewall(const Evidence& evidence) {
  const auto paths = blockedPaths(evidence, false);
  if (paths.empty()) return {};
  std::map<std::string, std::set<std::string>> peers;
  for (const BlockedPath* path : paths) {
    peers[path->from].insert(path->to);
    peers[path->to].insert(path->from);
  }
  Candidate finding{.confidence = Confidence::Proven, .evidence = quote(paths)};
  for (const auto& [host, its] : peers) finding.hosts.push_back(host);
  finding.title = "TCP connections are blocked between " + describeList(finding.hosts);
  // One host is named only if it is at one end of every blocked path, and those lead to several others.
  for (const auto& [host, its] : peers) {
    const auto involves = [&end = host](const BlockedPath* path) { return path->from == end || path->to == end; };
    if (its.size() < 2 || !std::ranges::all_of(paths, involves)) continue;
    finding.title =
        fmt::format("TCP connections are blocked between {} and {}", host, counted(its.size(), "other host"));
    finding.hosts = {host};
  }
  finding.cause = {Confidence::Likely,
                   "a firewall that lets only the launcher's connections through, or a missing route"};
  return {weighed(evidence, finding)};
}

Candidates networkUntested(const Evidence& evidence) {
  const std::vector<std::string>& hosts = evidence.network.untested;
  if (hosts.empty()) return {};
  Candidate finding = (collectivesPassed(evidence) ? note : warning)(
      "TCP connections were not tested to or from " + describeList(hosts),
      {"the worker that tests them died or froze"});
  finding.hosts = hosts;
  return {finding};
}

Candidates interfaceMtu(const Evidence& evidence) {
  std::map<int, std::set<std::string>> hostsByMtu;
  for (const RankFacts& rank : evidence.ranks) {
    const Interface* chosen = rank.chosenInterface(interfacesOf(evidence, rank.host));
    if (chosen != nullptr && chosen->mtu > 0 && !chosen->local()) hostsByMtu[chosen->mtu].insert(rank.host);
  }
  if (hostsByMtu.size() < 2) return {};
  const Trial* failure = evidence.firstFailure();
  Candidate finding{.severity = failure != nullptr && failure->uses("NET/Socket") ? Severity::Warning : Severity::Info,
                    .confidence = Confidence::Suspect,
                    .title = "the MTU of NCCL's interface differs between hosts"};
  for (const auto& [mtu, hosts] : hostsByMtu) {
    finding.evidence.push_back(fmt::format("{} on {}", mtu, describeList({hosts.begin(), hosts.end()})));
  }
  return {finding};
}

}  // namespace

Detectors networkDetectors() {
  return {{"socket-interface", noInterfaceMatches},
          {"socket-interface", unreachableInterface},
          {"firewall", firewall},
          {"network-untested", networkUntested},
          {"mtu-differs", interfaceMtu}};
}

}  // namespace ncclprobe::diagnosis
