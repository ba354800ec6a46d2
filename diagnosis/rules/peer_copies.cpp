// What the raw copies between GPUs show.
#include <fmt/core.h>

#include "diagnosis/link_culprits.hpp"
#include "diagnosis/rule.hpp"
#include "diagnosis/trial_facts.hpp"
#include "model/text.hpp"

namespace ncclprobe::diagnosis {
namespace {

constexpr size_t kMostHostsDescribed = 3;

/// One finding for all hosts. `describeHost` gives the evidence for each of the first few.
Finding aboutLinks(const std::vector<BadLinks>& hosts, std::string_view problem,
                   const std::function<std::string(const BadLinks&)>& describeHost) {
  Finding finding{.confidence = Confidence::Proven};
  bool wholeHosts = true;
  for (const BadLinks& host : hosts) {
    finding.hosts.push_back(host.host);
    finding.ranks.insert(finding.ranks.end(), host.ranks.begin(), host.ranks.end());
    for (const LinkResult* result : host.bad) finding.links.push_back(result->link);
    if (finding.evidence.size() < kMostHostsDescribed) finding.evidence.push_back(describeHost(host));
    wholeHosts = wholeHosts && host.bad.size() == host.tested;
  }
  std::ranges::sort(finding.ranks);
  finding.scope = !finding.ranks.empty() ? Scope::Gpu : wholeHosts ? Scope::Host : Scope::Link;
  finding.title = hosts.size() == 1 ? fmt::format("peer copies {} on {} {}", hosts[0].where, hosts[0].host, problem)
                                    : fmt::format("peer copies on {} {}", describeList(finding.hosts), problem);
  return finding;
}

std::string describeBroken(const BadLinks& host) {
  const LinkResult& first = *host.bad.front();
  const std::string how =
      first.wrong.empty() ? first.note
                          : fmt::format("{} of {}: {}", name(first.wrong[0].method), formatSize(first.wrong[0].bytes),
                                        describe(first.wrong[0].mismatch.value_or(Mismatch{})));
  return fmt::format("{} of {} fail on {}; {}->{}, {}", host.bad.size(), counted(host.tested, "link"), host.host,
                     first.link[0], first.link[1], how);
}

std::string_view problemOf(const LinkResult& link) {
  if (link.outcome == Outcome::Hang) return "hang";
  if (link.outcome != Outcome::Corrupt) return "fail";
  const auto lost = [](const CopyResult& copy) { return copy.mismatch && copy.mismatch->untouched; };
  return std::ranges::any_of(link.wrong, lost) ? "are lost" : "deliver wrong data";
}

Findings p2pBroken(const Case& seen) {
  const Evidence& evidence = seen.evidence;
  const auto hosts = badLinksByHost(evidence, [](const LinkResult& link) { return isFailure(link.outcome); });
  if (hosts.empty()) return {};
  Finding finding = aboutLinks(hosts, problemOf(*hosts.front().bad.front()), describeBroken);
  finding.caveat =
      "NCCL's settings repair NCCL only: peer copies outside it (PyTorch's, vLLM's own allreduce) still lose data";
  if (collectivesPassed(evidence)) {
    finding.severity = Severity::Warning;
    finding.evidence.emplace_back("NCCL's collectives passed all the same");
  }
  for (std::string& line : describeFailureAndCure(evidence)) finding.evidence.push_back(std::move(line));
  return {finding};
}

Findings p2pSlow(const Case& seen) {
  const auto hosts =
      badLinksByHost(seen.evidence, [](const LinkResult& link) { return link.outcome == Outcome::Slow; });
  if (hosts.empty()) return {};
  Finding finding = aboutLinks(hosts, "are slow", [](const BadLinks& host) {
    const LinkResult& first = *host.bad.front();
    return fmt::format("{} of {} are slow on {}; {}->{}, measured alone: {:.1f} GB/s, but {:.1f} GB/s through the host",
                       host.bad.size(), counted(host.tested, "link"), host.host, first.link[0], first.link[1],
                       first.bestGbps(), first.staged_gbps);
  });
  finding.severity = Severity::Warning;
  return {finding};
}

Findings p2pUnavailable(const Case& seen) {
  const std::vector<LinkResult>& links = seen.evidence.links;
  const auto count = [&](PeerAccess access) {
    return std::ranges::count_if(
        links, [&](const LinkResult& link) { return link.outcome == Outcome::NotApplicable && link.access == access; });
  };
  Findings findings;
  const auto note = [&](std::ptrdiff_t found, std::string_view what) {
    if (found == 0) return;
    findings.push_back({.severity = Severity::Info,
                        .confidence = Confidence::Proven,
                        .title = fmt::format("{} of {} {}", found, counted(links.size(), "link"), what)});
  };
  note(count(PeerAccess::Unsupported), "have no peer access, which is no fault");
  note(count(PeerAccess::Unknown), "could not be tested");
  return findings;
}

}  // namespace

std::vector<Rule> peerRules() {
  return {
      {"p2p-broken", p2pBroken},
      {"p2p-slow", p2pSlow},
      {"p2p-unavailable", p2pUnavailable},
  };
}

}  // namespace ncclprobe::diagnosis
