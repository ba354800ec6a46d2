// The RDMA cards, with a row for each host and a column for each rail.
#include <algorithm>

#include "base/text.hpp"
#include "model/wording.hpp"
#include "report/page/sections.hpp"
#include "schema/fabric.hpp"

namespace ncclprobe::report {
namespace {

constexpr size_t kMostHostRows = 32;
constexpr int kMostRailColumns = 32;
constexpr size_t kMostCardLines = 16;

using CardsByRail = std::map<int, const CardResult*>;

Html cardCell(const CardResult* card, double fastest) {
  if (card == nullptr) return Html("<td class='none'>·</td>");
  const std::string& device = card->nic.device;
  if (isFailure(card->outcome))
    return Html("<td class='bad' title='{}'>{}</td>", device, card->outcome == Outcome::Corrupt ? "WRONG" : "FAIL");
  if (card->outcome == Outcome::NotApplicable) return Html("<td class='none' title='{}'>?</td>", device);
  const bool marked = card->outcome == Outcome::Slow || card->gpu_memory == false;
  return Html("<td class='{}' title='{}' style='background:hsl(212,62%,{:.0f}%)'>{}{}</td>", marked ? "slow" : "",
              device, 97 - 27 * (fastest > 0 ? card->gbps / fastest : 0),
              card->gbps > 0 ? fmt::format("{:.3g}", card->gbps) : "ok", marked ? "!" : "");
}

Html railMap(const FabricResult& result, const std::vector<std::string>& hostsByInterest) {
  std::map<std::string_view, CardsByRail> byHost;
  std::map<int, std::string> railNames;
  double fastest = 0;
  for (const CardResult& card : result.cards) {
    CardsByRail& cards = byHost[card.nic.host];
    if (card.rail < 0 || card.rail >= kMostRailColumns) continue;
    cards[card.rail] = &card;
    railNames.try_emplace(card.rail, card.nic.device);
    fastest = std::max(fastest, card.gbps);
  }
  Html rows("<tr><th></th>");
  for (const auto& [rail, device] : railNames) rows.add("<th>{}</th>", device);
  size_t shown = 0;
  for (const std::string& host : hostsByInterest) {
    if (!byHost.contains(host) || shown == kMostHostRows) continue;
    ++shown;
    rows.add("</tr><tr><th>{}</th>", host);
    for (const auto& [rail, device] : railNames) rows += cardCell(byHost[host][rail], fastest);
  }
  Html html("<figure class='scroll'><table class='map'>{}</tr></table></figure>", rows);
  if (shown < byHost.size()) html += note(fmt::format("Shown: {} of {} hosts.", shown, byHost.size()));
  return html;
}

/// Lists the bad paths, which the map cannot show, and the ports whose counters grew or that had events.
Html cardLines(const FabricResult& result) {
  std::vector<std::string> lines;
  for (const FabricFault& fault : result.faults) {
    if (fault.extent != Extent::Path) continue;
    lines.push_back(fmt::format("Between {}: {}", join(describeEach(fault.nics, describeNic), " and "), fault.detail));
  }
  for (const CardResult& card : result.cards) {
    std::vector<std::string> seen = card.events;
    for (const auto& [counter, growth] : card.counters) seen.push_back(fmt::format("{} +{}", counter, growth));
    if (!seen.empty()) lines.push_back(describeNic(card.nic) + ": " + join(seen, ", "));
  }
  Html items;
  for (const std::string& line : firstOf(lines, kMostCardLines)) items.add("<li>{}</li>", line);
  if (lines.size() > kMostCardLines) items.add("<li>report.json has {} more.</li>", lines.size() - kMostCardLines);
  return items.empty() ? items : Html("<ul>{}</ul>", items);
}

}  // namespace

Html fabricSection(const Report& report, const Suspects& suspects) {
  const auto result = stageResult<FabricResult>(report.evidence);
  if (!result || result->cards.empty()) return {};
  Html html = railMap(*result, suspects.hostsByInterest());
  html += note(
      "GB/s of raw RDMA writes from host memory, with each card's best partner; darker is faster. Each column is a "
      "rail. "
      "! slow, or unable to use GPU memory; WRONG wrong data; ? not tested.");
  if (result->one_machine) html += note("These hosts share one machine, so the rates say little about the cards.");
  html += cardLines(*result);
  return html;
}

}  // namespace ncclprobe::report
