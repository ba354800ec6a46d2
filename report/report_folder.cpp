#include "report/report_folder.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>

#include <algorithm>
#include <array>

#include "base/console.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "report/bundle.hpp"
#include "report/hardware.hpp"
#include "report/redaction/redaction.hpp"
#include "report/small_report.hpp"
#include "report/summaries.hpp"
#include "schema/json_limits.hpp"

namespace ncclprobe::report {
namespace {

namespace fs = std::filesystem;

/// Every name that we may create at the folder's top.
constexpr std::array kOwnNames{kReportFile, kPageFile, kIssueFile, kReproduceFile, kBundleFile, kKeyFile, "evidence"};

/// Removes these files and the folders that they leave empty. The list comes from disk, so only our names count.
void removeFiles(const fs::path& folder, const std::set<std::string>& files) {
  std::error_code ignored;
  for (const std::string& file : files) {
    const fs::path relative = fs::path(file).lexically_normal();
    if (relative.empty() || std::ranges::count(kOwnNames, relative.begin()->string()) == 0) continue;
    for (fs::path part = relative; !part.empty() && fs::remove(folder / part, ignored);) part = part.parent_path();
  }
}

/// Gives the files of the report in this file, or nothing if it is no report of ours.
std::optional<std::set<std::string>> olderReport(const fs::path& file) {
  try {
    std::set<std::string> files = parseReportFiles(readRegularFile(file, kMostReportBytes));
    files.insert(kReportFile);
    return files;
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// `analyze` would merge an older run's host files with the new report.
void removeHostFiles(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("host-") && name.ends_with(".json") && olderReport(entry.path()))
      fs::remove(entry.path(), ignored);
  }
}

bool holdsOnly(const fs::path& folder, const std::string& top, const std::set<std::string>& files) {
  std::error_code error;
  const fs::file_status status = fs::symlink_status(folder / top, error);
  if (!fs::is_directory(status)) return !fs::exists(status) || files.contains(top);
  return std::ranges::all_of(fs::recursive_directory_iterator(folder / top, error),
                             [&](const fs::directory_entry& entry) {
                               return fs::is_directory(entry.symlink_status(error)) ||
                                      files.contains(entry.path().lexically_relative(folder).string());
                             });
}

/// User names come from the environment alone, because asking a directory service could hang.
KnownNames ownNames() {
  KnownNames names{.hosts = {thisHost()}};
  const Environment environment = currentEnvironment();
  for (const char* key : {"USER", "LOGNAME", "SUDO_USER", "SLURM_JOB_USER"})
    names.users.push_back(lookup(environment, key).value_or(""));
  names.users.push_back(fs::path(lookup(environment, "HOME").value_or("")).filename());
  return names;
}

}  // namespace

void refuseToReplace(const fs::path& folder, const std::vector<std::string>& inputs) {
  std::error_code ignored;
  if (!fs::exists(folder / kReportFile, ignored)) return;
  for (const std::string& path : inputs) {
    const fs::path inside = fs::relative(path, folder, ignored);
    if (inside.empty()) continue;
    if (inside == "." || inside == kReportFile || inside == kBundleFile || *inside.begin() == "evidence")
      throw Error(ErrorKind::Usage, "--out: the report there is the input; name another folder");
  }
}

ReportFolder::ReportFolder(fs::path path)
    : path_(std::move(path)), lock_(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  // Where the file system has no locks, the older report's presence is the only guard.
  if (lock_ && flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw Error(ErrorKind::Usage, fmt::format("--out: another ncclprobe is writing to {}", path_.string()));
  }
}

ReportFolder ReportFolder::named(const fs::path& path, bool overwrite) {
  const auto refuse = [&](const std::string& why, ErrorKind kind = ErrorKind::Usage) {
    return Error(kind, fmt::format("--out: {} {}", path.string(), why));
  };
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw refuse("cannot be made: " + error.message(), ErrorKind::System);
  if (access(path.c_str(), W_OK | X_OK) != 0) throw refuse(systemError("cannot be written").what(), ErrorKind::System);
  ReportFolder folder(path);
  const auto older = olderReport(path / kReportFile);
  if (older && !overwrite) throw refuse("holds an older report; add --overwrite to replace it");
  const std::set<std::string> files = older.value_or(std::set<std::string>{});
  for (const char* top : kOwnNames) {
    if (!holdsOnly(path, top, files))
      throw refuse(fmt::format("holds a '{}' that ncclprobe did not write; name another folder", top));
  }
  removeFiles(path, files);
  if (overwrite) removeHostFiles(path);
  if (fs::exists(path / kReportFile, error)) throw refuse("holds an older report that cannot be removed");
  return folder;
}

ReportFolder ReportFolder::dated() {
  const std::string name = datedFolderName();
  std::error_code error;
  for (const fs::path& parent : {fs::path(), fs::temp_directory_path(error)}) {
    for (int attempt = 1; attempt < 1000; ++attempt) {
      const fs::path path = parent / (attempt == 1 ? name : fmt::format("{}-{}", name, attempt));
      if (fs::create_directory(path, error)) return ReportFolder(path);
      if (error && error != std::errc::file_exists) break;
    }
  }
  throw Error(ErrorKind::System, "cannot make a folder for the report: " + error.message());
}

void ReportFolder::write(const std::string& file, std::string_view content) {
  std::error_code ignored;  // If this fails, the write below says why.
  fs::create_directories((path_ / file).parent_path(), ignored);
  if (!written_.contains(file) && fs::exists(fs::symlink_status(path_ / file, ignored)))
    throw systemError("cannot write " + (path_ / file).string(), EEXIST);
  writeAtomically(path_ / file, content, file == kReproduceFile ? 0777 : file == kKeyFile ? 0600 : 0666);
  written_.insert(file);
}

void ReportFolder::save(Report& report, std::optional<Extent> toFollow) {
  const std::vector<Attachment>& attachments = report.evidence.attachments;
  Files views = evidenceViews(report);
  if (toFollow == Extent::Bundle) views.merge(hardwareViews(report));
  for (const std::string& file : std::exchange(views_, {})) {  // An earlier checkpoint can have had more.
    if (!views.contains(file) && written_.erase(file) > 0) removeFiles(path_, {file});
  }
  for (const auto& [file, text] : views) views_.insert(file);
  std::set<std::string> files = written_;
  const auto plan = [&](const std::string& file) {  // A later --overwrite removes the listed files.
    std::error_code ignored;
    if (!fs::exists(fs::symlink_status(path_ / file, ignored))) files.insert(file);
  };
  if (toFollow) plan(kPageFile);
  if (keyFollows_) plan(kKeyFile);
  if (toFollow == Extent::Bundle) std::ranges::for_each(std::array{kIssueFile, kReproduceFile, kBundleFile}, plan);
  for (const Attachment& attachment : attachments) plan("evidence/" + attachment.path);
  for (const auto& [file, text] : views) plan(file);
  files.erase(kReportFile);
  report.files.assign(files.begin(), files.end());

  try {
    write(kReportFile, jsonText(report));
    holdsVerdict_ = true;
    for (const auto& [file, text] : views) write(file, text);
    for (const Attachment& attachment : attachments) {
      const std::string file = "evidence/" + attachment.path;
      if (!written_.contains(file)) write(file, attachmentText(attachment, report.simulated));
    }
  } catch (const Error&) {
    rescueVerdict(report);
    throw;
  }
}

std::string ReportFolder::addVendorReport(Report& report, Extent extent, bool redact) {
  try {
    return writeVendorFiles(report, extent, redact);
  } catch (const std::exception&) {
    rescueVerdict(report);
    throw;
  }
}

std::string ReportFolder::saveWhatFits(Report& report, Extent extent, bool redact) {
  try {
    save(report, extent);
    return addVendorReport(report, extent, redact);
  } catch (const std::exception& error) {
    complain(fmt::format("the report is not saved in full: {}", error.what()));
    return verdictPath();
  }
}

std::string ReportFolder::verdictPath() const { return holdsVerdict_ ? (path_ / kReportFile).string() : ""; }

/// Returns whether it added any.
bool ReportFolder::attachGpuQueries(Report& report) const {
  if (!queryHosts_ || report.simulated || !report.complete || report.verdict.status == Status::Healthy) return false;
  Evidence& evidence = report.evidence;
  const std::vector<std::string> stuck = evidence.hostsOf(evidence.unkillable_ranks);
  const size_t before = evidence.attachments.size();
  std::vector<int> asked;
  for (const RankFacts* rank : hostsForVendor(report)) {
    const HostFacts* host = evidence.findHost(rank->host);
    if (std::ranges::count(stuck, rank->host) == 0 && (host == nullptr || !host->nvml_hung)) {
      asked.push_back(rank->rank);
    } else {  // It would only leave one more process that cannot be killed.
      evidence.attachments.push_back(
          {hostFolder(rank->rank) + "/" + kNotCollectedFile, "nvidia-smi was not run, because the driver is stuck\n"});
    }
  }
  std::ranges::move(queryHosts_(asked), std::back_inserter(evidence.attachments));
  return evidence.attachments.size() > before;
}

std::string ReportFolder::writeVendorFiles(Report& report, Extent extent, bool redact) {
  keyFollows_ = redact;
  // report.json lists a file before it is made.
  if ((extent == Extent::Bundle && attachGpuQueries(report)) || redact) save(report, extent);
  const auto anonymous = redact ? std::optional(redactedWithKey(report, ownNames())) : std::nullopt;
  if (anonymous) write(kKeyFile, anonymous->key);
  const Report& shared = anonymous ? anonymous->report : report;
  Files documents{{kPageFile, pageText(shared)}};
  write(kPageFile, documents.at(kPageFile));
  std::string page = path_ / kPageFile;
  if (extent == Extent::Page) return page;

  documents[kIssueFile] = issueText(shared);
  documents[kReproduceFile] = reproduceScript(shared);
  write(kIssueFile, documents.at(kIssueFile));
  write(kReproduceFile, reproduceScript(report));  // This copy keeps the real names, so that it runs here.
  write(kBundleFile, makeBundle(shared, documents));
  return fmt::format("{}\nto send{}: {}", page, shared.redacted ? " (redacted)" : "", (path_ / kBundleFile).string());
}

/// After a failed write, saves the verdict at the cost of all else, with a list of the files that are really there.
void ReportFolder::rescueVerdict(Report& report) {
  const auto listFiles = [&] {
    report.files.assign(written_.begin(), written_.end());
    std::erase(report.files, kReportFile);
  };
  holdsVerdict_ = true;
  for (bool retry = true; retry;) {
    listFiles();
    const std::string json = jsonText(report);
    try {
      return write(kReportFile, json);
    } catch (const Error& error) {
      if (error.code() == EEXIST) {
        holdsVerdict_ = false;
        return;
      }
      retry = (error.code() == ENOSPC || error.code() == EDQUOT) && makeRoom(json.size());
    }
  }
  try {
    writeLargestForm(report, [&](std::string_view json) { replaceOrRemove(path_ / kReportFile, json); });
    written_.insert(kReportFile);
  } catch (const Error&) {
    // Files that no report lists would make the next run refuse this folder.
    removeFiles(path_, std::exchange(written_, {}));
    listFiles();
    std::error_code ignored;
    if (fs::exists(path_ / kReportFile, ignored)) written_.insert(kReportFile);
    holdsVerdict_ = false;
    if (written_.contains(kReportFile)) throw;  // The user must hear that it is out of date.
  }
}

/// Removes our largest other files until about this much is free. Returns false if none could be removed.
bool ReportFolder::makeRoom(size_t bytes) {
  std::multimap<uintmax_t, std::string, std::greater<>> bySize;
  std::error_code error;
  for (const std::string& file : written_) {
    const uintmax_t size = fs::file_size(path_ / file, error);
    if (!error && file != kReportFile) bySize.emplace(size, file);
  }
  const size_t before = written_.size();
  uintmax_t freed = 0;
  for (const auto& [size, file] : bySize) {
    if (freed >= bytes) break;
    removeFiles(path_, {file});
    if (fs::exists(path_ / file, error)) continue;
    written_.erase(file);
    freed += size;
  }
  return written_.size() < before;
}

void ReportFolder::discard() {
  removeFiles(path_, std::exchange(written_, {}));
  rmdir(path_.c_str());
}

std::optional<fs::path> saveHostFile(const fs::path& folder, const Report& report) {
  std::string host = report.evidence.ranks.at(0).host;
  std::ranges::replace_if(
      host, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '-' && letter != '.'; }, '_');
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  const fs::path path = folder / fmt::format("host-{}.json", host);
  try {
    writeLargestForm(report, [&](std::string_view json) { writeNewFile(path, json); });
    for (const Attachment& log : report.evidence.attachments)
      writeNewFile(folder / fmt::format("host-{}.{}", host, log.path), log.content);
  } catch (const Error& error) {
    if (error.code() != EEXIST) throw;
    return std::nullopt;
  }
  return path;
}

}  // namespace ncclprobe::report
