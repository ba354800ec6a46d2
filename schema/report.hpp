#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "schema/fields.hpp"
#include "schema/piece_iterator.hpp"

// The JSON form of a report, and of `diff --json`.
namespace ncclprobe {

std::string jsonText(const Report& report);

/// Tells from the start of a file whether it is a report.json.
bool looksLikeReport(std::string_view start);
/// Whether a report begins somewhere in the text, perhaps after other lines or with a launcher's label on each.
bool holdsReportKeys(std::string_view start);
/// Throws ErrorKind::Input if the text is damaged, is beyond a limit or has a newer schema.
Report parseReport(std::string_view text, const std::string& name);
/// Does the same, and frees each piece once it is read, so that a large report is never in memory twice.
Report parseReport(TextPieces text, const std::string& name);
/// Gives the files that a report of any schema lists. Throws ErrorKind::Input if the text is not a report.
std::set<std::string> parseReportFiles(std::string_view text);

std::string differencesJson(const Report& good, const Report& bad, const std::vector<Difference>& found);

/// Reaches every text in a report, apart from our own fixed words. It works on the JSON form, so that it also reaches
/// fields that are added later.
class ReportTexts {
 public:
  enum class Meaning { Text, Host, Version };
  using Rewrite = std::function<std::string(Meaning, const std::string&)>;

  explicit ReportTexts(const Report& report);

  /// Replaces each text by what `replacement` returns, which is asked only once about a text that repeats.
  void rewrite(const Rewrite& replacement);
  /// The result lacks what report.json does not hold, such as the attachments.
  [[nodiscard]] Report report() const;

 private:
  std::shared_ptr<Json> json_;
};

}  // namespace ncclprobe
