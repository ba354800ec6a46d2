#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "base/descriptor.hpp"
#include "model/report.hpp"
#include "report/report_files.hpp"

namespace ncclprobe::report {

/// Throws ErrorKind::Usage if replacing the report in `folder` would remove one of these inputs.
void refuseToReplace(const std::filesystem::path& folder, const std::vector<std::string>& inputs);

/// What a vendor gets: the page alone, or also the issue, the script and the bundle.
enum class Extent { Page, Bundle };

/// The folder of one run's report. It writes and removes only files of its own.
class ReportFolder {
 public:
  /// Opens the folder that the user named. Throws ErrorKind::Usage if using it would destroy anything, and
  /// ErrorKind::System if it cannot be written.
  static ReportFolder named(const std::filesystem::path& path, bool overwrite);
  /// Makes a dated folder, here or else in the temporary folder. Throws ErrorKind::System if neither can be written.
  static ReportFolder dated();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// Writes report.json and the evidence folder, and lists the files in `report`, with those of a vendor report that is
  /// `toFollow`. If it throws ErrorKind::System, report.json still has this verdict and lists the files that are there,
  /// or there is none.
  void save(Report& report, std::optional<Extent> toFollow = {});
  /// Lets `addVendorReport` ask the hosts of a run that found a fault for nvidia-smi's output.
  void offerHosts(QueryHosts query) { queryHosts_ = std::move(query); }
  /// Adds the vendor's files to the saved report, and returns the paths to show the user. It fails as `save` does.
  std::string addVendorReport(Report& report, Extent extent, bool redact);
  /// Does both, and tells the user what fails. Returns the paths to show, or nothing if not even the verdict is saved.
  std::string saveWhatFits(Report& report, Extent extent, bool redact);
  /// The path of report.json, or nothing if the last verdict could not be saved.
  [[nodiscard]] std::string verdictPath() const;
  /// Throws ErrorKind::System, also if someone else has made that file.
  void write(const std::string& file, std::string_view content);
  /// Removes what was written, and the folder if that empties it.
  void discard();

 private:
  explicit ReportFolder(std::filesystem::path path);
  bool attachGpuQueries(Report& report) const;
  std::string writeVendorFiles(Report& report, Extent extent, bool redact);
  void rescueVerdict(Report& report);
  bool makeRoom(size_t bytes);

  std::filesystem::path path_;
  Descriptor lock_;
  std::set<std::string> written_;
  std::set<std::string> views_;
  QueryHosts queryHosts_;
  bool keyFollows_ = false;
  bool holdsVerdict_ = false;
};

/// Saves the report of a supervisor that lost rank 0, and returns its path, unless another rank of its host did so.
std::optional<std::filesystem::path> saveHostFile(const std::filesystem::path& folder, const Report& report);

}  // namespace ncclprobe::report
