#include "repro/exclusion.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "diagnosis/failure.hpp"
#include "diagnosis/policy/policy.hpp"
#include "model/wording.hpp"

namespace ncclprobe::repro {
namespace {

/// Gives the run that passed without the culprits, or else the one that passed without them once it had a setting.
const Remainder* passingRemainder(const std::vector<Remainder>& remainders) {
  auto rest = std::ranges::find_if(remainders, [](const Remainder& one) { return !one.trial.incident; });
  if (rest == remainders.end())
    rest = std::ranges::find_if(remainders, [](const Remainder& one) { return one.workaround.has_value(); });
  return rest == remainders.end() ? nullptr : &*rest;
}

void addRanksOn(const Evidence& evidence, const std::vector<std::string>& hosts, std::set<int>& out) {
  const std::set<std::string> named(hosts.begin(), hosts.end());
  for (const RankFacts& rank : evidence.ranks) {
    if (named.contains(rank.host)) out.insert(rank.rank);
  }
}

void widenToHosts(const Evidence& evidence, std::set<int>& out) {
  if (ranksByHost(evidence.ranks).size() > 1) addRanksOn(evidence, evidence.hostsOf({out.begin(), out.end()}), out);
}

/// One slow GPU or host holds up all the others. Returns the rate of groups without them, or 0 if there is none.
double addSlowParts(const Evidence& evidence, const std::vector<Culprit>& culprits, std::set<int>& out) {
  double usual = 0;
  for (const Culprit& culprit : culprits) {
    const bool onePart = culprit.kind == CulpritKind::Host || culprit.kind == CulpritKind::Gpu;
    if (culprit.usual_busbw <= 0 || !onePart || culprit.confidence == Confidence::Suspect) continue;
    for (const RankFacts& rank : evidence.ranks) {
      if (takesPart(culprit, evidence.ranks, {rank.rank})) out.insert(rank.rank);
    }
    usual = culprit.usual_busbw;
  }
  return usual;
}

/// A fault between two parts is avoided by leaving out either of them.
bool hasAnEndOut(const Evidence& evidence, const Finding& finding, const std::set<int>& out) {
  if (finding.scope == Scope::Gpu || finding.scope == Scope::Host) return false;
  const auto isOut = [&](int rank) { return out.contains(rank); };
  if (!finding.links.empty())
    return std::ranges::all_of(finding.links, [&](const Link& link) { return std::ranges::any_of(link, isOut); });
  std::set<int> ends(finding.ranks.begin(), finding.ranks.end());
  if (ends.empty()) addRanksOn(evidence, finding.hosts, ends);
  return std::ranges::any_of(ends, isOut);
}

/// Gives GPUs without which no bad link is left, if they are at most a quarter of the job's.
std::optional<std::set<int>> fewEndsOf(const Evidence& evidence, const std::vector<Link>& links) {
  std::set<int> ends;
  for (const Link& link : links) {
    if (!ends.contains(link[0])) ends.insert(link[1]);
  }
  if (ends.empty() || 4 * ends.size() > evidence.ranks.size()) return std::nullopt;
  return ends;
}

/// Some faults are found without a search, such as a GPU that cannot be opened or whose peer copies fail.
void addOtherFaults(const Report& report, std::set<int>& out) {
  for (const Finding& finding : report.verdict.findings) {
    const std::vector<std::string> hosts = hostsToAvoid(report, finding);
    if (hosts.empty() || hasAnEndOut(report.evidence, finding, out)) continue;
    std::set<int> onThem;
    addRanksOn(report.evidence, hosts, onThem);
    if (finding.scope == Scope::Gpu && !finding.ranks.empty())
      std::erase_if(onThem, [&](int rank) { return std::ranges::count(finding.ranks, rank) == 0; });
    if (finding.scope == Scope::Link && ranksByHost(report.evidence.ranks).size() == 1)
      onThem = fewEndsOf(report.evidence, finding.links).value_or(onThem);
    out.merge(onThem);
  }
}

/// `without` are the ranks that the run did without, which can be fewer than those to leave out.
std::string describePass(const Evidence& evidence, const Remainder& rest, const std::set<int>& without,
                         const std::set<int>& out) {
  if (without != out) {
    const std::vector<int> ranks(without.begin(), without.end());
    std::set<int> onTheirHosts;
    addRanksOn(evidence, evidence.hostsOf(ranks), onTheirHosts);
    return fmt::format("the job passed without {}; leaving out more than that was not tried",
                       onTheirHosts == without ? describeList(evidence.hostsOf(ranks)) : describeRanks(ranks));
  }
  if (rest.workaround)
    return fmt::format("the rest then passed {}; cost in speed unknown", counted(rest.workaround->passes, "run"));
  return "the rest passed" + diagnosis::atItsRate(evidence, rest.trial);
}

}  // namespace

std::vector<std::string> hostsToAvoid(const Report& report, const Finding& finding) {
  constexpr size_t kMostHosts = 16;  // More hosts than this share a cause that lies elsewhere.
  if (finding.hosts.size() > kMostHosts) return {};
  std::vector<std::string> hosts = finding.hosts;
  std::erase_if(hosts, [&](const std::string& host) { return !diagnosis::isWorthLeavingOut(report, finding, host); });
  return hosts;
}

std::optional<Exclusion> chooseExclusion(const Report& report) {
  const Evidence& evidence = report.evidence;
  const SearchResult nothing;
  const SearchResult& search = evidence.search ? *evidence.search : nothing;
  const Remainder* rest = passingRemainder(search.remainders);
  if (!evidence.plan || (rest == nullptr && !search.remainders.empty())) return std::nullopt;

  std::set<int> without;
  for (const RankFacts& rank : evidence.ranks) {
    if (rest != nullptr && !std::ranges::binary_search(rest->trial.spec.ranks, rank.rank)) without.insert(rank.rank);
  }
  Exclusion exclusion{.ranks = without};
  const double usualBusbw = addSlowParts(evidence, search.culprits, exclusion.ranks);
  widenToHosts(evidence, exclusion.ranks);
  addOtherFaults(report, exclusion.ranks);
  widenToHosts(evidence, exclusion.ranks);
  if (exclusion.ranks.empty()) return std::nullopt;

  if (rest == nullptr) {
    if (usualBusbw > 0) exclusion.result = "smaller groups of the rest ran at " + formatRate(usualBusbw);
    return exclusion;
  }
  exclusion.result = describePass(evidence, *rest, without, exclusion.ranks);
  exclusion.change = rest->trial.spec.change;
  if (const auto& cure = rest->workaround) {
    exclusion.change = cure->change;
    exclusion.caveats = cure->caveats;
  } else if (std::ranges::any_of(search.remainders,
                                 [](const Remainder& one) { return one.trial.incident.has_value(); })) {
    exclusion.caveats.emplace_back("some of the rest failed in another run, so there is a further fault");
  }
  return exclusion;
}

}  // namespace ncclprobe::repro
