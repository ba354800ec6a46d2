#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model/fleet.hpp"

namespace ncclprobe::evidence {

/// A folder with this file is passed over. The health check leaves it where a job disturbed a test.
inline constexpr const char* kDoesNotCountFile = "does-not-count";

/// `written` is the file's time in nanoseconds. An Error that it throws makes the report count as unread.
using ReportVisitor = std::function<void(const Report& report, const std::string& path, int64_t written)>;

/// Visits each saved report at or below the paths, one at a time, and gives those that cannot be read. It opens each
/// file once, whatever links lead to it, and never waits for a pipe or a device.
std::vector<UnreadReport> searchForReports(const std::vector<std::string>& paths, const ReportVisitor& visit);

}  // namespace ncclprobe::evidence
