#pragma once

#include "model/fleet.hpp"
#include "report/page/html.hpp"

namespace ncclprobe::report {

/// The style of the table and the heat map.
Html hostTableStyle();

/// Gives one square for each host, in the order of their names. Each links to its row.
Html heatMap(const Fleet& fleet);
/// `withHistory` adds the columns that need several reports, and buttons for a script to sort by.
Html hostTable(const Fleet& fleet, bool withHistory);

/// Gives the section of report.html. It is empty unless the run had several hosts or was a burn-in.
Html hostsSection(const Report& report);

}  // namespace ncclprobe::report
