// The table of hosts in a run's own report.
#include "model/burn_in_wording.hpp"
#include "report/fleet/host_table.hpp"

namespace ncclprobe::report {

Html hostsSection(const Report& report) {
  if (!report.host_table) return {};
  constexpr size_t kMostOpenRows = 16;
  const Fleet& table = *report.host_table;
  Html html("<style>{}</style>", hostTableStyle());
  if (report.evidence.burn_in) {
    html.add("<p>{}. The rates of copies and cards are the worst of all cycles.</p>", describeBurnIn(report.evidence));
    if (report.evidence.search && ranksByHost(report.evidence.ranks).size() > 1)
      html +=
          note("Groups of hosts were timed only after the last cycle. A host's allreduce is that of its best group.");
  }
  if (table.hosts.size() <= kMostOpenRows) return html += hostTable(table, false);
  html += heatMap(table);
  html.add("<details><summary>The table of {} hosts, the worst first</summary>{}</details>", table.hosts.size(),
           hostTable(table, false));
  if (table.hosts_left_out > 0)
    html += note(fmt::format("{} more hosts are not shown. ncclprobe fleet lists them all.", table.hosts_left_out));
  return html;
}

}  // namespace ncclprobe::report
