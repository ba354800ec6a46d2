// Draws a row for each rank of a user's job, with its last calls, and an arrow from each rank to one that it waits for.
#include <algorithm>
#include <map>
#include <set>

#include "report/page/sections.hpp"
#include "report/verdict.hpp"

namespace ncclprobe::report {
namespace {

constexpr double kRankRow = 28;
constexpr double kArrowRoom = 90;
constexpr double kCallsLeft = 170;
constexpr double kCallWidth = 54;
constexpr double kStateWidth = 190;

std::string_view shortName(const std::string& function) {
  if (function == "reducescatter") return "red.scat.";
  return function == "broadcast" ? "bcast" : std::string_view(function);
}

Html rankRow(const RankActivity& rank, double y, bool blamed) {
  Html row("<text class='start{}' x='{}' y='{}'>{}rank {}</text>", blamed ? " bad" : "", kArrowRoom + 6, y + 4,
           blamed ? "✕ " : "", rank.rank < 0 ? "?" : std::to_string(rank.rank));
  double x = kCallsLeft;
  for (const RecentCall& call : rank.calls) {
    row.add(
        "<g><title>{}</title><rect class='{}' x='{}' y='{}' width='{}' height='20' rx='3'/><text class='small{}' "
        "x='{}' y='{}'>{}</text></g>",
        call.text,
        call.finished     ? "done"
        : call.unfinished ? "waits"
                          : "box",
        x, y - 10, kCallWidth - 3, call.finished ? " on" : "", x + (kCallWidth - 3) / 2, y + 3,
        shortened(shortName(call.function), 10));
    x += kCallWidth;
  }
  row.add("<text class='start{}' x='{}' y='{}'>{}</text>", blamed ? " bad" : "", x + 6, y + 4,
          shortened(rank.state, 26));
  return row;
}

Html waitArrows(const JobActivity& job, const std::map<int, double>& rows) {
  std::set<std::pair<double, double>> arrows;
  for (const RankWait& wait : job.waits) {
    const auto awaited = std::ranges::find_if(wait.awaited, [&](int rank) { return rows.contains(rank); });
    for (const int waiter : wait.waiters) {
      if (awaited != wait.awaited.end() && rows.contains(waiter)) arrows.emplace(rows.at(waiter), rows.at(*awaited));
    }
  }
  Html html;
  for (const auto& [from, to] : arrows) {
    const double bend = kArrowRoom - std::min(kArrowRoom, 24 + std::abs(to - from) / 3);
    html.add("<path class='curve' d='M{} {}C{} {} {} {} {} {}'/><path class='done' d='M{} {}l-8 -4v8z'/>", kArrowRoom,
             from + 5, bend, from + 5, bend, to - 3, kArrowRoom - 6, to - 3, kArrowRoom + 1, to - 3);
  }
  return html;
}

}  // namespace

Html jobSection(const Report& report) {
  if (!report.evidence.job || report.evidence.job->ranks.empty()) return {};
  const JobActivity& job = *report.evidence.job;
  const Finding* leading = leadingFinding(report.verdict);
  std::map<int, double> rows;
  Html shapes;
  Html table;
  double y = kRankRow / 2;
  size_t mostCalls = 0;
  for (const RankActivity& rank : job.ranks) {
    const bool blamed = leading != nullptr && std::ranges::count(leading->ranks, rank.rank) > 0;
    rows[rank.rank] = y;
    mostCalls = std::max(mostCalls, rank.calls.size());
    shapes += rankRow(rank, y, blamed);
    y += kRankRow;
    table.add(
        "<tr class='{}'><td>{}</td><td class='tight'>{}</td><td class='tight'>{}</td><td class='tight'>{}</td>"
        "<td><code>{}</code></td><td>{}</td></tr>",
        blamed ? "bad" : "", rank.rank < 0 ? "?" : std::to_string(rank.rank), rank.host, rank.pid, rank.state,
        rank.place, rank.calls.empty() ? "" : rank.calls.back().text);
  }
  shapes += waitArrows(job, rows);
  Html html(
      "<figure>{}<figcaption>Each rank's last calls, the newest on the right. A filled call has finished, one with a "
      "thick outline has not, "
      "and for a grey one that is unknown. An arrow leads from a rank to one that it waits for.</figcaption></figure>",
      wideDrawing(kCallsLeft + static_cast<double>(mostCalls) * kCallWidth + kStateWidth, y - kRankRow / 2,
                  "The last calls of each rank, and who waits for whom", shapes));
  Html waits;
  for (const RankWait& wait : job.waits) waits.add("<li>{}</li>", wait.text);
  if (!waits.empty()) html.add("<h3>Who waits for whom</h3><ul>{}</ul>", waits);
  html.add(
      "<h3>Ranks</h3><div class='scroll'><table "
      "class='wide'><thead><tr><th>Rank</th><th>Host</th><th>Process</th><th>State</th><th>Python "
      "line</th><th>Last call shown</th></tr></thead>{}</table></div>",
      table);
  if (job.ranks.size() < report.evidence.ranks.size())
    html += note(fmt::format("{} of the {} ranks are shown, the culprits among them.", job.ranks.size(),
                             report.evidence.ranks.size()));
  return html;
}

}  // namespace ncclprobe::report
