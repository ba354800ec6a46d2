#pragma once

#include <string>
#include <string_view>

#include "model/fleet.hpp"
#include "report/screen.hpp"

namespace ncclprobe::report {

/// Gives the table for this screen. Unless that is verbose, it stays short for any number of hosts.
/// Only the list to exclude is never cut or wrapped.
std::string fleetText(const Fleet& fleet, const Screen& screen);

/// Gives one row for each host, under a row of names. No cell starts like a spreadsheet's formula.
std::string fleetCsv(const Fleet& fleet);

/// Gives a single file that fetches nothing. Its script only sorts and filters the table.
std::string fleetPage(const Fleet& fleet);
/// Every such page holds this text, and no other file of ours does.
inline constexpr std::string_view kFleetPageMark = "<main id='ncclprobe-fleet'>";

}  // namespace ncclprobe::report
