#include <fmt/core.h>

#include "base/text.hpp"
#include "report/fleet/fleet_views.hpp"
#include "report/fleet/fleet_wording.hpp"
#include "report/layout.hpp"

namespace ncclprobe::report {
namespace {

/// A spreadsheet runs a cell that starts like a formula, even in quotes. An apostrophe makes it text. Some locales
/// split at semicolons, so those are quoted too.
std::string csvCell(std::string_view text) {
  std::string cell = printable(text);
  if (trim(cell).find_first_of("=+-@") == 0) cell.insert(0, "'");
  if (cell.find_first_of(",;\"") == std::string::npos) return cell;
  std::string quoted = "\"";
  for (char letter : cell) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + "\"";
}

using CsvColumns = std::vector<std::pair<std::string, std::string>>;

CsvColumns columnsOf(const HostRow& row) {
  const auto yesOrNo = [](bool value) { return value ? "yes" : "no"; };
  const auto number = [](std::optional<double> value) { return value ? fmt::format("{:.6g}", *value) : ""; };
  CsvColumns columns{{"host", row.host},
                     {"status", name(row.status)},
                     {"node", row.node},
                     {"exclude", yesOrNo(row.exclude)},
                     {"simulated", yesOrNo(row.simulated)},
                     {"redacted", yesOrNo(row.redacted)},
                     {"stale", yesOrNo(row.stale)},
                     {"created", row.created},
                     {"id", row.finding},
                     {"why", row.why},
                     {"hardware", row.hardware}};
  for (RateKind kind : allValues<RateKind>()) {
    const std::optional<ComparedRate>& rate = row.rates[kind];
    columns.insert(columns.end(), {{name(kind) + "_gbps", rate ? number(rate->gbps) : ""},
                                   {name(kind) + "_median", rate ? number(rate->median) : ""},
                                   {name(kind) + "_share", rate ? number(rate->share) : ""},
                                   {name(kind) + "_outcome", rate ? name(rate->standing) : ""}});
  }
  columns.insert(columns.end(), {{"runs", std::to_string(row.runs)},
                                 {"blamed", std::to_string(row.blamed)},
                                 {"last_blamed", row.last_blamed},
                                 {"odd", join(describeEach(row.odd, describeOddity), ". ")},
                                 {"changes", join(describeEach(row.changes, describeChange), ". ")},
                                 {"remarks", join(row.remarks, ". ")},
                                 {"report", row.report}});
  return columns;
}

}  // namespace

std::string fleetCsv(const Fleet& fleet) {
  std::string text = join(describeEach(columnsOf({}), [](const auto& column) { return column.first; }), ",") + "\n";
  for (const HostRow& row : fleet.hosts)
    text += join(describeEach(columnsOf(row), [](const auto& column) { return csvCell(column.second); }), ",") + "\n";
  return text;
}

}  // namespace ncclprobe::report
