#include <algorithm>

#include "base/text.hpp"
#include "report/layout.hpp"
#include "report/page/sections.hpp"
#include "report/tables.hpp"

namespace ncclprobe::report {
namespace {

constexpr size_t kMostRanks = 32;
constexpr size_t kMostRoomyRanks = 12;
constexpr size_t kMostMaps = 4;

Html heatCell(const LinkResult& link, double fastest, bool dense) {
  const std::string text = linkCell(link);
  if (isFailure(link.outcome)) return Html("<td class='bad' title='{}'>{}</td>", text, dense ? "✕" : text);
  if (link.outcome == Outcome::NotApplicable) return Html("<td class='none'>{}</td>", text);
  const double lightness = 97 - 27 * (fastest > 0 ? link.bestGbps() / fastest : 0);
  const bool slow = link.outcome == Outcome::Slow;
  return Html("<td class='{}' style='background:hsl(212,62%,{:.0f}%)'>{}</td>", slow ? "slow" : "", lightness,
              dense ? fmt::format("{:.0f}{}", link.bestGbps(), slow ? "!" : "") : text);
}

Html heatMap(const LinkIndex& links, const std::vector<int>& ranks, double fastest, const std::string& caption) {
  const bool dense = ranks.size() > kMostRoomyRanks;
  Html rows("<tr><th></th>");
  for (int owner : ranks) rows.add("<th>{}</th>", owner);
  for (int initiator : ranks) {
    rows.add("</tr><tr><th>{}</th>", initiator);
    for (int owner : ranks) {
      const auto found = links.find({initiator, owner});
      rows += found == links.end() ? Html("<td class='none'>·</td>") : heatCell(*found->second, fastest, dense);
    }
  }
  return Html(
      "<figure><figcaption><b>{}</b></figcaption><div class='scroll'><table class='map "
      "{}'>{}</tr></table></div></figure>",
      caption, dense ? "dense" : "", rows);
}

std::string tally(const std::vector<LinkResult>& links) {
  std::map<Outcome, size_t> counts;
  for (const LinkResult& link : links) ++counts[link.outcome];
  const auto parts = describeEach(counts, [](const auto& entry) {
    return fmt::format("{} {}", entry.second,
                       entry.first == Outcome::NotApplicable ? "not tested"
                       : entry.first == Outcome::Corrupt     ? "with wrong data"
                                                             : name(entry.first));
  });
  return fmt::format("{}: {}.", counted(links.size(), "directed link"), join(parts, ", "));
}

Html firstWrongCopy(const std::vector<LinkResult>& links) {
  for (const LinkResult& link : links) {
    for (const CopyResult& copy : link.wrong) {
      if (!copy.mismatch) continue;
      return Html("<p>First wrong copy: {} → {}, {} by {}. At offset {}, expected {}, found {}{}.</p>", link.link[0],
                  link.link[1], formatSize(copy.bytes), name(copy.method), copy.mismatch->first_offset,
                  copy.mismatch->expected, copy.mismatch->found,
                  copy.mismatch->untouched ? ": nothing was written there" : "");
    }
  }
  return {};
}

Html mapOfLogs(const std::vector<PeerCopy>& copies) {
  std::vector<LinkResult> results;
  std::set<int> ends;
  double fastest = 0;
  for (const PeerCopy& copy : copies) {
    results.push_back({copy.link, copy.wrong ? Outcome::Corrupt : Outcome::Pass, {}, {{"", copy.direct_gbps}}});
    ends.insert(copy.link.begin(), copy.link.end());
    fastest = std::max(fastest, copy.direct_gbps);
  }
  LinkIndex links;
  for (const LinkResult& result : results) {
    if (isFailure(result.outcome) || !links.contains(result.link)) links[result.link] = &result;
  }
  std::vector<int> numbers(ends.begin(), ends.end());
  numbers.resize(std::min(numbers.size(), kMostRanks));
  return heatMap(links, numbers, fastest,
                 "GB/s, as the input gives and numbers them. A rate does not show correct data.");
}

}  // namespace

Html matrixSection(const Report& report, const Suspects& suspects) {
  const Evidence& evidence = report.evidence;
  if (evidence.links.empty() && evidence.logs && !evidence.logs->copies.empty())
    return mapOfLogs(evidence.logs->copies);
  if (evidence.links.empty()) return {};
  LinkIndex links;
  double fastest = 0;
  for (const LinkResult& link : evidence.links) {
    links[link.link] = &link;
    fastest = std::max(fastest, link.bestGbps());
  }
  const std::vector<std::string> hosts = suspects.hostsByInterest();
  // One good host is shown after the suspects, for comparison.
  const auto shown = firstOf(hosts, std::min(suspects.hosts.size() + 1, kMostMaps));
  Html maps;
  for (const std::string& host : shown) {
    std::vector<int> ranks;
    for (const RankFacts* rank : suspects.ranksToShow(evidence, host, kMostRanks)) ranks.push_back(rank->rank);
    const size_t all = std::ranges::count(evidence.ranks, host, &RankFacts::host);
    maps += heatMap(links, ranks, fastest,
                    all > ranks.size() ? fmt::format("{}, {} of {} ranks", host, ranks.size(), all) : host);
  }
  Html html("{}<div class='maps'>{}</div>", firstWrongCopy(evidence.links), maps);
  html += note(
      "Each cell is a copy from the row's rank to the column's memory, without NCCL. Numbers are GB/s, and darker is "
      "faster. ! slow; WRONG wrong data; none: no peer access; ? not tested.");
  if (shown.size() < hosts.size()) html += note(fmt::format("Shown: {} of {} hosts.", shown.size(), hosts.size()));
  // Where the fault lies elsewhere, a map without a blemish would only push the evidence down.
  const auto isBad = [](const LinkResult& link) { return isFailure(link.outcome) || link.outcome == Outcome::Slow; };
  if (report.verdict.status != Status::Healthy && std::ranges::none_of(evidence.links, isBad))
    return Html("<details><summary>{}</summary>{}</details>", tally(evidence.links), html);
  return Html("<p>{}</p>{}", tally(evidence.links), html);
}

}  // namespace ncclprobe::report
