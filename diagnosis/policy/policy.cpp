#include "diagnosis/policy/policy.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "diagnosis/policy/hardware_faults.hpp"
#include "knowledge/causes.hpp"

namespace ncclprobe::diagnosis {
namespace {

bool isFault(const Finding& finding) { return finding.severity == Severity::Error && !finding.untested; }

/// Whether all that the finding saw on this host is a process that died or stopped, or a start that had not yet come to
/// the GPU. That says nothing about the host.
bool concernsProcessOnly(const Evidence& evidence, const Finding& finding, const std::string& host) {
  constexpr auto kOfProcess = std::to_array<knowledge::CauseId>({"rank-crashed", "rank-frozen", "worker-failed"});
  if (std::ranges::any_of(kOfProcess, [&](auto cause) { return knowledge::isAbout(finding, cause); })) return true;
  if (!evidence.plan || (evidence.links.empty() && evidence.incidents.empty())) return false;
  const auto here = [&](int rank) { return std::ranges::count(evidence.hostsOf({rank}), host) > 0; };
  if (knowledge::isAbout(finding, "p2p-broken")) {
    return std::ranges::none_of(evidence.links, [&](const LinkResult& result) {
      return isFailure(result.outcome) && result.outcome != Outcome::Crash && here(result.link[0]);
    });
  }
  const auto atGpu = [&](const Incident& incident) {
    return incident.at.activity != Activity::Start && incident.at.activity != Activity::LoadNccl &&
           !incident.groups.empty() && std::ranges::any_of(incident.groups.front().ranks, here);
  };
  return knowledge::isAbout(finding, "gpu-failed") && std::ranges::none_of(evidence.incidents, atGpu);
}

/// One slow GPU, card or host sets the pace of the whole job. A slow link between two hosts is no fault of either.
bool isProvenSlow(const Finding& finding) {
  return isAboutSlowPart(finding) && finding.severity == Severity::Warning &&
         finding.confidence == Confidence::Proven && (finding.scope == Scope::Host || finding.scope == Scope::Gpu);
}

/// Whether another node can be expected to work where this one does not.
bool standsOut(const Report& report, const Finding& finding, const std::string& host, size_t allHosts) {
  const bool some = finding.hosts.size() < allHosts;
  if (isProvenSlow(finding)) return some || allHosts == 1;
  if (!isFault(finding)) return false;
  if (!isShown(finding)) return isHardwareFault(report, finding, host);
  if (finding.scope == Scope::Fabric) return some && namesCulprits(finding);
  if (finding.scope != Scope::Gpu && finding.scope != Scope::Host && finding.scope != Scope::Link) return false;
  // Each host's own driver has reported these, so they need no working host for comparison.
  if (knowledge::isAbout(finding, "gpu-hardware")) return true;
  if (concernsProcessOnly(report.evidence, finding, host)) return false;
  if (some || allHosts > 1) return some;
  // A report that was cut down to fit a full disk may not say whether any host worked.
  if (allHosts == 0 && !report.omitted.empty()) return finding.hosts.size() == 1;
  // If the only host's GPUs all fail alike, as for a build without code for them, so may those of every other.
  const bool allAlike =
      knowledge::isAbout(finding, "gpu-failed") && finding.ranks.size() >= report.evidence.ranks.size();
  return !allAlike || isHardwareFault(report, finding, host);
}

/// Several nodes can share a host name; the finding's ranks then tell them apart.
std::set<std::string> nodesOn(const Evidence& evidence, const Finding& finding, const std::string& host) {
  std::set<std::string> all;
  std::set<std::string> named;
  for (const RankFacts& rank : evidence.ranks) {
    if (rank.host != host) continue;
    all.insert(nodeOf(evidence, rank));
    if (std::ranges::count(finding.ranks, rank.rank) > 0) named.insert(nodeOf(evidence, rank));
  }
  if (all.empty()) return {shortName(host)};
  return named.empty() ? all : named;
}

std::string hostCalled(const Evidence& evidence, const std::string& wanted) {
  if (wanted.empty() && ranksByHost(evidence.ranks).size() != 1) {
    throw Error(ErrorKind::Usage, "the report is not about one host; name one with --host");
  }
  for (const RankFacts& rank : evidence.ranks) {
    if (wanted.empty() || wanted == rank.host || wanted == shortName(rank.host) || wanted == nodeOf(evidence, rank))
      return rank.host;
  }
  throw Error(ErrorKind::Usage, fmt::format("--host: the report has no host '{}'", wanted));
}

bool liesIn(const Evidence& evidence, const Finding& finding, const std::string& host) {
  if (finding.scope == Scope::Host || finding.scope == Scope::Gpu) return std::ranges::count(finding.hosts, host) > 0;
  const auto here = [&](int rank) {
    const RankFacts* facts = findRank(evidence.ranks, rank);
    return facts != nullptr && facts->host == host;
  };
  const auto betweenItsGpus = [&](const Link& link) { return here(link[0]) && here(link[1]); };
  return finding.scope == Scope::Link && std::ranges::any_of(finding.links, betweenItsGpus);
}

}  // namespace

std::string shortName(const std::string& host) {
  // A second machine with the same name is called "NAME#2". Only Slurm knows its node's name.
  if (contains(host, "#")) return {};
  const bool address = host.find_first_not_of("0123456789.") == std::string::npos;
  return address ? host : host.substr(0, host.find('.'));
}

std::string nodeOf(const Evidence& evidence, const RankFacts& rank) {
  if (const auto node = lookup(rank.settings, "NCCLPROBE_NODE_NAME")) return *node;
  const bool trusted = evidence.plan && evidence.plan->launcher.trusts_node_name;
  const auto node = lookup(rank.settings, "SLURMD_NODENAME");
  return trusted && node ? *node : shortName(rank.host);
}

bool isNodeName(const std::string& text) {
  const auto plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '.' || c == '_' || c == '-'; };
  return !text.empty() && text.front() != '-' && std::ranges::all_of(text, plain);
}

bool isShown(const Finding& finding) {
  // An explanation that is only likely names a property of a host, and a working host may have it too.
  return finding.confidence == Confidence::Proven ||
         (finding.confidence == Confidence::Likely && finding.explains.empty());
}

bool namesCulprits(const Finding& finding) {
  constexpr auto kNameTheirEnds =
      std::to_array<knowledge::CauseId>({"firewall", "group-at-fault", "path-broken", "mtu-mismatch"});
  return finding.scope != Scope::Fabric ||
         std::ranges::any_of(kNameTheirEnds, [&](auto cause) { return knowledge::isAbout(finding, cause); });
}

bool isAboutSlowPart(const Finding& finding) {
  return knowledge::isAbout(finding, "slower-than-peers") || knowledge::isAbout(finding, "nic-slow");
}

Report combineReports(std::vector<Report> reports) {
  Report combined = std::move(reports.at(0));
  std::vector<Finding>& findings = combined.verdict.findings;
  for (auto other = reports.begin() + 1; other != reports.end(); ++other) {
    combined.simulated |= other->simulated;
    combined.redacted &= other->redacted;
    combined.complete &= other->complete;
    combined.verdict.status = std::ranges::max(combined.verdict.status, other->verdict.status, {}, gravityOf);
    for (Finding& finding : other->verdict.findings) {
      const auto same = [&](const Finding& known) { return known.id == finding.id && known.title == finding.title; };
      if (std::ranges::none_of(findings, same)) findings.push_back(std::move(finding));
    }
  }
  if (reports.size() > 1) std::ranges::stable_sort(findings, {}, &Finding::severity);
  return combined;
}

std::vector<HostAtFault> hostsAtFault(const Report& report) {
  const Evidence& evidence = report.evidence;
  const size_t allHosts = ranksByHost(evidence.ranks).size();
  std::vector<HostAtFault> faults;
  for (const Finding& finding : report.verdict.findings) {
    for (const std::string& host : finding.hosts) {
      if (!standsOut(report, finding, host, allHosts)) continue;
      const bool alone = finding.hosts.size() == 1 || liesIn(evidence, finding, host);
      faults.push_back({host, &finding, nodesOn(evidence, finding, host), alone});
    }
  }
  return faults;
}

std::vector<std::string> nodesToExclude(const Report& report) {
  std::set<std::string> nodes;
  for (HostAtFault& fault : hostsAtFault(report)) nodes.merge(fault.nodes);
  nodes.erase("");
  for (const std::string& node : nodes) {
    if (!isNodeName(node)) throw Error(ErrorKind::Input, fmt::format("the culprit '{}' is no Slurm node name", node));
  }
  return {nodes.begin(), nodes.end()};
}

bool isWorthLeavingOut(const Report& report, const Finding& finding, const std::string& host) {
  return standsOut(report, finding, host, ranksByHost(report.evidence.ranks).size());
}

std::vector<std::string> nodesOf(const Evidence& evidence, const std::vector<std::string>& hosts) {
  std::set<std::string> nodes;
  for (const std::string& host : hosts) nodes.merge(nodesOn(evidence, {}, host));
  if (!std::ranges::all_of(nodes, isNodeName)) return {};
  return {nodes.begin(), nodes.end()};
}

const Finding* findingToDrainFor(const Report& report, const std::string& host, Seconds bootGrace) {
  const std::string own = hostCalled(report.evidence, host);
  if (report.verdict.status != Status::Failed) return nullptr;
  const HostFacts* facts = report.evidence.findHost(own);
  if (facts != nullptr && facts->uptime_seconds.value_or(bootGrace.count()) < bootGrace.count()) return nullptr;
  for (const Finding& finding : report.verdict.findings) {
    if (isFault(finding) && liesIn(report.evidence, finding, own) && isHardwareFault(report, finding, own))
      return &finding;
  }
  return nullptr;
}

}  // namespace ncclprobe::diagnosis
