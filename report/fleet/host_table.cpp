#include "report/fleet/host_table.hpp"

#include <numeric>

#include "base/text.hpp"
#include "base/utc.hpp"
#include "model/host_list.hpp"
#include "report/fleet/fleet_wording.hpp"

namespace ncclprobe::report {
namespace {

// Whatever is bad also has a sign or a word, so the table reads the same in grey.
constexpr Html::Literal kHostTableStyle{R"css(
.fleet { font-size: 13px; font-variant-numeric: tabular-nums }
.fleet > * > tr > * { padding: 4px 8px } .fleet > tbody > tr > th { min-width: 7em; max-width: 16em }
.fleet .num { text-align: right; white-space: nowrap; width: 1% } .fleet .word { white-space: nowrap; width: 1% }
.fleet small { color: var(--soft); font-size: 11.5px; font-weight: 400 }
.fleet .num small { display: inline-block; min-width: 3.2em } .fleet p { margin: 0 0 3px }
.fleet tr:target { outline: 2px solid var(--line) }
.is-failed { background: var(--bad); color: #fff } .is-degraded { background: #f3b94d }
.is-untested { background: repeating-linear-gradient(135deg, #fff 0 3px, #d3d8e0 3px 5px) }
.is-healthy { background: #cfe8d7 } .is-unknown { background: #e6e9ee }
.fleet .word span { padding: 1px 6px; border-radius: 3px; font-size: 12px; font-weight: 600 }
.fleet .word .is-untested { background: #d3d8e0 }
.fleet td.low { outline: 2px dashed var(--bad); outline-offset: -3px; font-weight: 600 } .fleet td.low small { color: inherit }
.heat { display: flex; flex-wrap: wrap; gap: 2px; margin: 8px 0 }
.heat > * { width: 22px; height: 22px; font: 700 12px/22px system-ui, sans-serif; text-align: center; text-decoration: none }
.heat > :not(.is-failed) { color: var(--ink) } .heat.many { gap: 1px } .heat.many > * { width: 9px; height: 9px; font-size: 8px; line-height: 9px }
.heat .old { border-radius: 50% }
.key span { white-space: nowrap; margin-right: 12px; display: inline-block }
.key i { display: inline-block; width: 14px; height: 14px; font: 700 10px/14px system-ui, sans-serif; text-align: center; vertical-align: -2px; margin-right: 4px }
.key i:not(.is-failed) { color: var(--ink) } .key i.old { border-radius: 50% }
.strip i { display: inline-block; width: 6px; height: 12px; margin-right: 1px; vertical-align: -1px }
.strip .is-healthy { height: 5px; background: #6fb487 } .strip .is-degraded, .strip .is-untested { height: 9px }
.past { font-size: 12px; margin-bottom: 6px } .past th, .past td { padding: 2px 8px 2px 0 }
@media screen and (max-width: 760px) {
  .fleet, .fleet > thead, .fleet > tbody { display: block }
  .fleet > * > tr { display: grid; grid-template-columns: repeat(6, 1fr); border-top: 1px solid var(--rule) }
  .fleet > * > tr[hidden] { display: none }
  .fleet > * > tr > * { border: 0; width: auto !important; grid-column: span 2; text-align: left !important; padding: 3px 4px }
  .fleet > * > tr > :first-child { grid-column: span 4; max-width: none }
  .fleet > * > tr > .half { grid-column: span 3 } .fleet > * > tr > :last-child { grid-column: span 6; min-width: 0 }
  .fleet > thead > tr > :last-child, .fleet > tbody > tr > :empty { display: none }
  .past .tight, .past thead th { white-space: normal; overflow-wrap: normal }
  .fleet .num small { min-width: 0 } .fleet > tbody .half::before { content: attr(data-title) " "; color: var(--soft) }
}
)css"};

/// The colour turns from green at the median, through yellow at 90% of it, to orange at 80%.
Html heatOf(double share) {
  const double shortfall = std::clamp((1 - share) / 0.2, 0.0, 1.0);
  const double hue = std::max(140 - 170 * shortfall, 85 - 60 * shortfall);
  return Html(" style='background:hsl({:.0f},{:.0f}%,{:.0f}%)'", hue, 38 + 57 * shortfall, 88 - 20 * shortfall);
}

std::optional<double> lowestShare(const HostRow& row) {
  std::optional<double> lowest;
  for (const auto& rate : row.rates.values) {
    if (rate && rate->share && (!lowest || rate->share < lowest)) lowest = rate->share;
  }
  return lowest;
}

/// Gives the indices of the rows, in the order of their hosts' names.
std::vector<size_t> rowsByName(const Fleet& fleet) {
  std::vector<size_t> order(fleet.hosts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, inNaturalOrder,
                           [&](size_t row) -> const std::string& { return fleet.hosts[row].host; });
  return order;
}

Html heatSquare(const Fleet& fleet, size_t index) {
  constexpr std::array kSigns{"", "!", "×", "?"};
  const HostRow& row = fleet.hosts[index];
  const std::optional<double> share = lowestShare(row);
  const bool healthy = row.status == Status::Healthy;
  return Html("<a href='#host-{}' class='is-{}{}'{} title='{}: {}, {}{}'>{}</a>", index,
              healthy && !share ? "unknown" : name(row.status), row.stale ? " old" : "",
              healthy && share ? heatOf(*share) : Html(), hostLabel(fleet, row), name(row.status),
              share ? briefShare(*share) + " of the median" : "not compared", row.stale ? ", stale" : "",
              healthy && row.has(Standing::Unclear) ? "~" : kSigns.at(exitCode(row.status)));
}

Html rateCell(const std::optional<ComparedRate>& rate) {
  if (!rate) return Html("<td class='num'>–<small></small></td>");
  if (!rate->share) {
    return Html("<td class='num' title='{}; not compared'>{} <small>?</small></td>", rate->part, briefRate(rate->gbps));
  }
  const bool slow = rate->standing == Standing::Slow;
  return Html("<td class='num{}' data-key='{:.4f}'{} title='{}; the median is {} GB/s'>{} <small>{}{}</small></td>",
              slow ? " low" : "", *rate->share, heatOf(*rate->share), rate->part, briefRate(rate->median.value_or(0)),
              briefRate(rate->gbps), briefShare(*rate->share),
              slow                                  ? "!"
              : rate->standing == Standing::Unclear ? "~"
                                                    : "");
}

Html historyOf(const HostRow& row) {
  constexpr size_t kMostBars = 30;
  Html bars;
  for (size_t age = std::min(row.history.size(), kMostBars); age-- > 0;)
    bars.add("<i class='is-{}'></i>", name(row.history[age].status));
  Html lines;
  for (const PastRun& run : row.history) {
    lines.add("<tr><td class='tight'>{}<td class='tight'>{}{}", describeUtc(run.created), stateWord(run.status),
              run.blamed ? ", blamed" : "");
    for (const std::optional<double>& gbps : run.gbps.values)
      lines.add("<td class='tight'>{}", gbps ? briefRate(*gbps) : "–");
    lines.add("<tr><td colspan='5' style='border:0'>{} <small>{}: {}</small>", run.why, name(run.kind), run.report);
  }
  const Html rest = std::ssize(row.history) < row.runs
                        ? note(fmt::format("{} older runs are not shown.", row.runs - std::ssize(row.history)))
                        : Html();
  return Html(
      "<details><summary><span class='strip'>{}</span> <small>{}</small></summary>{}<table class='past'><thead><tr>"
      "<th>Time (UTC)<th>Result<th>{}<th>{}<th>{}</thead>{}</table>{}</details>",
      bars, counted(row.runs, "run"), note(row.hardware), kRateTitles[0], kRateTitles[1], kRateTitles[2], lines, rest);
}

Html notesOf(const HostRow& row) {
  Html html = row.why.empty() ? Html() : Html("<p>{}</p>", row.why);
  for (const std::string& remark : row.remarks) html.add("<p>{}</p>", remark);
  for (const Oddity& oddity : row.odd) html.add("<p><b>Odd:</b> {}</p>", describeOddity(oddity));
  for (const HostChange& change : row.changes)
    html.add("<p>{} <small>{}</small></p>", describeChange(change), describeUtc(change.created));
  return html;
}

Html hostRow(const Fleet& fleet, size_t index, size_t placeByName, bool withHistory) {
  const HostRow& row = fleet.hosts[index];
  const bool ownNode = !row.node.empty() && !row.host.starts_with(row.node);
  Html html(
      "<tr id='host-{}'><th data-key='{}'>{}{}</th><td class='word' data-key='{}'><span class='is-{}'>{}</span>{}</td>",
      index, placeByName, hostLabel(fleet, row), ownNode ? Html(" <small>node {}</small>", row.node) : Html(), index,
      name(row.status), stateWord(row.status), row.exclude ? Html("<br><small>exclude</small>") : Html());
  for (const auto& rate : row.rates.values) html += rateCell(rate);
  if (withHistory) {
    html.add("<td class='num half' data-title='Blamed' data-key='{}'>{} of {}</td>", -row.blamed, row.blamed, row.runs);
    html.add("<td class='num half' data-title='Age' data-key='{}' title='{}'>{}{}</td>",
             parseUtc(row.created).value_or(0), row.created, ageOf(fleet, row),
             row.stale ? Html(" <b class='bad'>stale</b>") : Html());
  }
  html.add("<td>{}{}</td></tr>\n", notesOf(row), withHistory ? historyOf(row) : Html());
  return html;
}

}  // namespace

Html hostTableStyle() { return Html(kHostTableStyle); }

Html heatMap(const Fleet& fleet) {
  Html squares;
  for (size_t index : rowsByName(fleet)) squares += heatSquare(fleet, index);
  return Html(
      "<div class='heat{}'>{}</div><p class='note key'><span><i class='is-failed'>×</i>failed</span>"
      "<span><i class='is-degraded'>!</i>degraded</span><span><i class='is-untested'>?</i>untested</span>"
      "<span><i{}></i>healthy, at the median</span><span><i{}></i>at 90% of it</span>"
      "<span><i class='is-unknown'></i>healthy, not compared</span><span><i class='is-unknown "
      "old'></i>stale</span></p>",
      fleet.hosts.size() > 1024 ? " many" : "", squares, heatOf(1), heatOf(0.9));
}

Html hostTable(const Fleet& fleet, bool withHistory) {
  Html head;
  const auto addColumn = [&](std::string_view title, std::string_view look) {
    head.add("<th class='{}'>{}</th>", look, withHistory ? Html("<button>{}</button>", title) : Html("{}", title));
  };
  addColumn("Host", "");
  addColumn("State", "word");
  for (const char* title : kRateTitles) addColumn(title, "num");
  if (withHistory) {
    for (const char* title : {"Blamed", "Age"}) addColumn(title, "num half");
  }
  const std::vector<size_t> byName = rowsByName(fleet);
  std::vector<size_t> places(byName.size());
  for (size_t place = 0; place < byName.size(); ++place) places[byName[place]] = place;
  Html rows;
  for (size_t index = 0; index < places.size(); ++index) rows += hostRow(fleet, index, places[index], withHistory);
  Html html = note(
      "Each rate is that of the host's slowest part, in GB/s and as a share of the median of similar hosts. ! is slow, "
      "~ is low but may be noise, and ? is not compared. " +
      std::string(kNotComparedNote));
  html.add("<table class='fleet'><thead><tr>{}<th>Notes</th></tr></thead><tbody>\n{}</tbody></table>", head, rows);
  return html;
}

}  // namespace ncclprobe::report
