// The cards and hosts that failed RDMA requests point to. A request that gets no answer does not say which end is at
// fault, and a peer whose process has ended gives no answer either.
#include "diagnosis/detectors/logs/completions.hpp"

#include <fmt/core.h>

#include <set>

#include "knowledge/completions.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace logs {
namespace {

using Paths = std::vector<FailedPath>;

Paths pathsWith(const LogFacts& logs, const Signs& signs) {
  Paths paths = logs.failed_paths;
  std::erase_if(paths, [&](const FailedPath& path) {
    return std::ranges::count(signs, knowledge::signOfStatus(path.status)) == 0;
  });
  return paths;
}

/// The peer's host, or else its address. A loopback address tells no peers apart.
std::string peerName(const FailedPath& path) {
  const std::string& address = path.peer_address;
  if (!path.peer.host.empty()) return path.peer.host;
  return address.starts_with("127.") || address == "::1" || address == "localhost" ? "" : address;
}

std::vector<std::string> describePaths(const Paths& paths) {
  std::vector<std::string> texts;
  for (const FailedPath& path : paths) {
    const std::string from = describeNic(path.local);
    const std::string to = path.peer.host.empty() ? peerName(path) : describeNic(path.peer);
    const std::string text(trim((from.empty() ? "" : "from " + from) + (to.empty() ? "" : " to " + to)));
    if (!text.empty() && std::ranges::count(texts, text) == 0) texts.push_back(text);
  }
  return texts;
}

/// One host's part in the requests that got no answer.
struct Party {
  size_t paths = 0;
  bool named = false;    ///< If false, only its address is known.
  bool reports = false;  ///< It printed such an error itself, so its process was alive.
  std::vector<Nic> cards;
  std::set<std::string> partners;
  std::set<std::string> complainers;  ///< The partners that got no answer from it.
};
using Parties = std::map<std::string, Party>;

/// The hosts that are at an end of every path.
Parties commonParties(const Paths& paths) {
  Parties parties;
  const auto add = [&](const std::string& name, const Nic& card, const std::string& partner) -> Party& {
    Party& party = parties[name];
    party.named |= !card.host.empty();
    if (!card.device.empty() && std::ranges::count(party.cards, card) == 0) party.cards.push_back(card);
    if (!partner.empty() && partner != name) party.partners.insert(partner);
    return party;
  };
  for (const FailedPath& path : paths) {
    const std::string peer = peerName(path);
    Party& reporter = add(path.local.host, path.local, peer);
    reporter.reports = true;
    ++reporter.paths;
    Party& silent = add(peer, path.peer, path.local.host);
    if (peer == path.local.host) continue;
    ++silent.paths;
    if (!path.local.host.empty()) silent.complainers.insert(path.local.host);
  }
  std::erase_if(parties, [&](const auto& entry) { return entry.first.empty() || entry.second.paths < paths.size(); });
  return parties;
}

void blameParty(Candidate& finding, const std::string& name, const Party& party) {
  const std::string partners = counted(party.partners.size(), "other host");
  finding.odds = Odds::High;
  if (party.named) finding.hosts = {name};
  if (party.reports && party.cards.size() == 1) {
    finding.id = "nic-broken"_cause;
    finding.nics = party.cards;
    finding.title = fmt::format("RDMA fails between {} and {}: all errors have that card in common",
                                describeNic(party.cards.front()), partners);
    if (party.complainers.empty()) return;
    finding.confidence = Confidence::Likely;
    finding.yields = Yields::ToObservedFault;
  } else if (party.reports) {
    finding.title = fmt::format("RDMA fails between {} and {}: all errors have that host in common", name, partners);
  } else {
    const std::string who = party.cards.size() == 1 ? describeNic(party.cards.front()) : name;
    finding.title =
        fmt::format("{} does not answer RDMA from {}: its link is down, or its process ended", who, partners);
    finding.fix = "read that host's own log first; if its process was alive, check its ports (ibstat, dmesg)";
  }
}

void blamePair(Candidate& finding, const Parties& pair) {
  std::vector<std::string> ends;
  for (const auto& [name, party] : pair) {
    finding.hosts.push_back(name);
    if (party.cards.size() == 1) finding.nics.push_back(party.cards.front());
    ends.push_back(party.cards.size() == 1 ? describeNic(party.cards.front()) : name);
  }
  finding.id = "path-broken"_cause;
  finding.title = fmt::format("RDMA gets no answer in either direction between {}", join(ends, " and "));
}

bool gidIsSuspect(const LogFacts& logs) { return has(logs, "link-local-gid") && !movedData(logs); }

Candidates unanswered(const LogFacts& logs) {
  const Paths paths = unansweredPaths(logs);
  // A first transfer on RoCE more often fails for its GID than for a link.
  const Odds odds = mayBeRoce(logs) && !movedData(logs) ? Odds::Fair : Odds::High;
  Candidates findings = suspect(logs, {"ib-retries"}, odds, "an InfiniBand or RoCE link may be down or flapping");
  if (paths.empty() || findings.empty()) return {};
  Candidate& finding = findings.front();
  finding.yields = Yields::ToAnyFault;
  const bool telling = logs.failed_paths.size() < FailedPath::kMost && !gidIsSuspect(logs);
  const Parties common = telling ? commonParties(paths) : Parties{};
  const auto reports = [](const auto& entry) { return entry.second.reports; };
  if (common.size() == 1 && common.begin()->second.partners.size() > 1) {
    blameParty(finding, common.begin()->first, common.begin()->second);
  } else if (common.size() == 2 && std::ranges::all_of(common, reports)) {
    blamePair(finding, common);
  } else if (const std::vector<std::string> ends = describePaths(paths); !ends.empty()) {
    finding.title =
        fmt::format("RDMA requests {} get no answer: a link may be down, or a peer gone", describeList(ends, 2));
    finding.fix = "see first whether a peer's process had ended; if not, check the ports at both ends (ibstat, dmesg)";
    return findings;
  }
  addEnds(finding, logs, {"ib-retries"});
  return findings;
}

/// A link-local GID works within one Ethernet segment, so it counts only if no data has moved.
Candidates linkLocalGid(const LogFacts& logs) {
  if (!gidIsSuspect(logs)) return {};
  Candidates findings = suspect(logs, {"ib-retries"}, Odds::High,
                                "RoCE uses a link-local GID, which no router passes on: the GID index may be wrong");
  for (Candidate& finding : findings) {
    finding.place = 0;
    finding.yields = Yields::ToAnyFault;
    addEnds(finding, logs, {"ib-retries"});
  }
  const auto index = logs.settings.find("NCCL_IB_GID_INDEX");
  return index == logs.settings.end() ? findings : quoting(findings, index->second);
}

/// Names the cards. It takes the place of the finding that the message alone gives.
Candidates cardsThatReported(const LogFacts& logs, bool fatal) {
  Candidates findings =
      blame(logs, {fatal ? Sign("ib-card-fatal") : Sign("ib-port-down")}, Confidence::Likely, "", Blames::Host);
  if (findings.empty()) return {};
  Candidate& finding = findings.front();
  std::vector<std::string> cards;
  for (const CardEvent& event : logs.card_events) {
    if (event.fatal != fatal) continue;
    finding.nics.push_back(event.nic);
    cards.push_back(describeNic(event.nic));
  }
  if (cards.empty()) return {};
  finding.title =
      fmt::format("{} ({})", fatal ? "a network card reports a fatal error" : "an InfiniBand or RoCE link went down",
                  describeList(cards));
  finding.odds = Odds::High;
  if (!fatal && !hasAny(logs, effectsOfLostLink())) finding.severity = Severity::Warning;
  addEnds(finding, logs, {"ib-retries"});
  return findings;
}

/// Adds the ends to the finding that the message alone gives.
Candidates protectionError(const LogFacts& logs) {
  if (!nicWasUsedDirectly(logs)) return {};
  Candidates findings =
      suspect(logs, {"ib-protection"}, Odds::Low, "the network card may be unable to reach GPU memory");
  for (Candidate& finding : findings) addEnds(finding, logs, {"ib-protection"});
  return findings;
}

}  // namespace

bool movedData(const LogFacts& logs) {
  return has(logs, "test-row") || logs.timeline.steps > 0 ||
         std::ranges::any_of(logs.watchdogs, [](const WatchdogReport& one) { return one.sequence > 1; });
}

bool mayBeRoce(const LogFacts& logs) { return hasAny(logs, {"roce", "gid-shown"}) || !has(logs, "infiniband"); }

bool nicWasUsedDirectly(const LogFacts& logs) {
  return anyValueHas(logs, Trait::Transport, "GDRDMA") || has(logs, "vendor-error-81");
}

Signs effectsOfLostLink() { return {"ib-retries", "ib-other", "ib-modify-qp", "timeout", "failure", "fallout"}; }

std::vector<FailedPath> unansweredPaths(const LogFacts& logs) { return pathsWith(logs, {"ib-retries"}); }

void addEnds(Candidate& candidate, const LogFacts& logs, const Signs& signs) {
  const std::vector<std::string> ends = describePaths(pathsWith(logs, signs));
  if (!ends.empty()) candidate.evidence.push_back("requests failed " + describeList(ends));
}

}  // namespace logs

Detectors completionDetectors() {
  return {logs::inAnalysis("ib-link", logs::unanswered), logs::inAnalysis("roce-gid", logs::linkLocalGid),
          logs::inAnalysis("acs-iommu-nic", logs::protectionError),
          logs::inAnalysis("ib-link", [](const LogFacts& facts) { return logs::cardsThatReported(facts, false); }),
          logs::inAnalysis("nic-broken", [](const LogFacts& facts) { return logs::cardsThatReported(facts, true); })};
}

}  // namespace ncclprobe::diagnosis
