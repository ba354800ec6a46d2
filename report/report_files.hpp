#pragma once

#include <map>
#include <string>

#include "schema/report.hpp"

namespace ncclprobe::report {

inline constexpr const char* kReportFile = "report.json";
inline constexpr const char* kPageFile = "report.html";
inline constexpr const char* kIssueFile = "ISSUE.md";
inline constexpr const char* kReproduceFile = "reproduce.sh";
inline constexpr const char* kBundleFile = "ncclprobe-report.tar.gz";

/// Maps paths to contents.
using Files = std::map<std::string, std::string>;

/// Gives report.html, a single file that has no script and fetches nothing.
std::string pageText(const Report& report);
/// Gives ISSUE.md, which answers the form of NCCL's issue tracker in its order.
std::string issueText(const Report& report);

/// Gives the tables in evidence/ that are made from the report.
Files evidenceViews(const Report& report);
/// Gives an attachment's content, with a label added if it is simulated.
std::string attachmentText(const Attachment& attachment, bool simulated);

}  // namespace ncclprobe::report
