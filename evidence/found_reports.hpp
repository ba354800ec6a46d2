#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "evidence/byte_source.hpp"
#include "model/report.hpp"
#include "schema/json_limits.hpp"

namespace ncclprobe::evidence {

inline constexpr int kDeepestFolder = 32;

/// Whether it is report.json or host-*.json.
bool isReportName(const std::filesystem::path& path);
/// Reads the rest of a report. It gives nothing if that has more than kMostReportBytes.
std::optional<TextPieces> reportText(const ByteSource& source);

/// The files that saved reports wrote beside themselves. A report's verdict rests on experiments, which these logs do
/// not show, so they are not read again.
class ReportFiles {
 public:
  void add(const std::filesystem::path& folder, const Report& report);
  [[nodiscard]] bool has(const std::filesystem::path& path) const;

 private:
  std::set<std::filesystem::path> paths_;
};

/// Any number of reports that lie deeper in the inputs. The gravest is kept whole, and of the others the verdict.
class FoundReports {
 public:
  void add(const std::string& name, Report report);
  /// The gravest comes first.
  void moveTo(std::vector<Report>& reports) &&;

 private:
  std::optional<Report> gravest_;
  std::vector<Report> verdicts_;
  std::set<std::string> titles_;
};

}  // namespace ncclprobe::evidence
