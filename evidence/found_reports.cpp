#include "evidence/found_reports.hpp"

#include <algorithm>
#include <climits>
#include <utility>

namespace ncclprobe::evidence {
namespace {

constexpr size_t kMostFoundFindings = 1024;
constexpr size_t kMostFilesBesideReport = 32;

}  // namespace

bool isReportName(const std::filesystem::path& path) {
  const std::string name = path.filename().string();
  return name == "report.json" || (name.starts_with("host-") && name.ends_with(".json"));
}

std::optional<TextPieces> reportText(const ByteSource& source) {
  TextPieces pieces;
  size_t bytes = 0;
  for (std::string_view piece = source.next(); !piece.empty(); piece = source.next()) {
    if ((bytes += piece.size()) > kMostReportBytes) return std::nullopt;
    pieces.emplace_back(piece);
  }
  return pieces;
}

void ReportFiles::add(const std::filesystem::path& folder, const Report& report) {
  const size_t most = paths_.size() + kMostFilesBesideReport;
  paths_.insert(folder / "evidence");
  for (const std::string& file : report.files) {
    const std::string name = file.substr(0, std::min<size_t>(file.find('/'), NAME_MAX));
    if (!name.empty() && paths_.size() < most) paths_.insert(folder / name);
  }
}

bool ReportFiles::has(const std::filesystem::path& path) const {
  if (paths_.empty()) return false;
  std::filesystem::path start;
  return std::any_of(path.begin(), path.end(), [&](const auto& part) { return paths_.contains(start /= part); });
}

void FoundReports::add(const std::string& name, Report report) {
  for (Finding& finding : report.verdict.findings) finding.evidence.push_back("from the saved report " + name);
  if (!gravest_) {
    gravest_ = std::move(report);
    return;
  }
  if (gravityOf(report.verdict.status) > gravityOf(gravest_->verdict.status)) std::swap(report, *gravest_);
  Report rest{.simulated = report.simulated, .complete = report.complete, .redacted = report.redacted};
  rest.verdict.status = report.verdict.status;
  for (Finding& finding : report.verdict.findings) {
    // Notes leave room for the faults of later reports.
    const size_t most = finding.severity == Severity::Error ? kMostFoundFindings : kMostFoundFindings / 4;
    if (titles_.size() < most && titles_.insert(finding.id + finding.title).second)
      rest.verdict.findings.push_back(std::move(finding));
  }
  if (!rest.verdict.findings.empty()) verdicts_.push_back(std::move(rest));
}

void FoundReports::moveTo(std::vector<Report>& reports) && {
  if (gravest_) reports.push_back(std::move(*gravest_));
  std::ranges::move(verdicts_, std::back_inserter(reports));
}

}  // namespace ncclprobe::evidence
