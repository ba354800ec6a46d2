#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/report.hpp"

namespace ncclprobe::evidence {

/// Whether a file that starts so is a report.json.
bool looksLikeReport(std::string_view start);
/// Throws ErrorKind::Input, also for a newer schema.
Report parseReport(std::string_view text, const std::string& name);

/// The first report, with the findings that only the others have and the worst status of all.
Report combineReports(std::vector<Report> reports);

}  // namespace ncclprobe::evidence
