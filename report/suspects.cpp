#include "report/suspects.hpp"

#include <algorithm>

namespace ncclprobe::report {

Suspects::Suspects(const Report& report) {
  const Evidence& evidence = report.evidence;
  std::vector<int> involved;
  const auto involve = [&](const auto& some) { involved.insert(involved.end(), some.begin(), some.end()); };
  for (const Finding& finding : report.verdict.findings) {
    if (!namesSuspects(finding)) continue;
    // The rank that uses a bad card has a sound GPU.
    if (finding.nics.empty()) ranks.insert(finding.ranks.begin(), finding.ranks.end());
    links.insert(finding.links.begin(), finding.links.end());
    hosts.insert(finding.hosts.begin(), finding.hosts.end());
    nics.insert(finding.nics.begin(), finding.nics.end());
    involve(finding.ranks);
    // Where the bad end of a link is known, the other end is only its partner.
    if (finding.ranks.empty() && finding.hosts.empty()) std::ranges::for_each(finding.links, involve);
  }
  for (const LinkResult& link : evidence.links) {
    if (!isFailure(link.outcome) && link.outcome != Outcome::Slow) continue;
    links.insert(link.link);
    involve(link.link);
  }
  for (const std::string& host : evidence.hostsOf(involved)) hosts.insert(host);

  std::set<std::string_view> seen;
  const auto add = [&](const std::string& host) {
    if (seen.insert(host).second) all_hosts.push_back(host);
  };
  for (const RankFacts& rank : evidence.ranks) add(rank.host);
  if (evidence.ranks.empty() && evidence.logs) std::ranges::for_each(evidence.logs->hosts, add);
}

std::vector<std::string> Suspects::hostsByInterest() const {
  std::vector<std::string> ordered = all_hosts;
  std::stable_partition(ordered.begin(), ordered.end(), [&](const std::string& host) { return hosts.contains(host); });
  return ordered;
}

std::vector<const RankFacts*> Suspects::ranksToShow(const Evidence& evidence, const std::string& host,
                                                    size_t most) const {
  std::vector<const RankFacts*> shown;
  for (const RankFacts& rank : evidence.ranks) {
    if (rank.host == host) shown.push_back(&rank);
  }
  std::set<int> marked = ranks;
  for (const Link& link : links) marked.insert(link.begin(), link.end());
  std::stable_partition(shown.begin(), shown.end(), [&](const RankFacts* rank) { return marked.contains(rank->rank); });
  shown.resize(std::min(most, shown.size()));
  std::ranges::sort(shown, {}, &RankFacts::rank);
  return shown;
}

}  // namespace ncclprobe::report
