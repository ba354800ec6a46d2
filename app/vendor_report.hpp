#pragma once

#include <string>

#include "app/probe_options.hpp"
#include "report/report_folder.hpp"

namespace ncclprobe::app {

enum class Extent { Page, Bundle };

/// The files that writeVendorReport adds, for ReportFolder::save to list.
std::vector<std::string> vendorFiles(Extent extent);

/// Adds the page, and for Extent::Bundle the issue, the script and the bundle, to a folder that holds the saved report.
/// Returns the paths to show the user. Throws ErrorKind::System.
std::string writeVendorReport(report::ReportFolder& folder, const Report& report, Extent extent, bool redact);

}  // namespace ncclprobe::app
