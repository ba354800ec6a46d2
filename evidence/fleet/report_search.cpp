#include "evidence/fleet/report_search.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "base/text.hpp"
#include "evidence/archive_reader.hpp"
#include "evidence/content.hpp"
#include "evidence/fields.hpp"
#include "evidence/found_reports.hpp"
#include "schema/json_limits.hpp"
#include "schema/report.hpp"

namespace ncclprobe::evidence {
namespace {

namespace fs = std::filesystem;

/// No bundle is this large, and a larger archive that nobody named may be a data set that takes hours to unpack.
constexpr off_t kLargestFoundArchive = 32 << 20;

/// What a file's name promises.
enum class Promise {
  Nothing,
  Perhaps,  ///< It is read, and passed over in silence if it is something else.
  Report,   ///< If it is no report, it counts as a damaged one.
};

Promise promiseOf(const fs::path& path) {
  const std::string name = path.filename().string();
  const auto endsWithAny = [&](std::initializer_list<std::string_view> endings) {
    return std::ranges::any_of(endings, [&](std::string_view ending) { return name.ends_with(ending); });
  };
  if (isReportName(path) || name.starts_with("ncclprobe-report.tar") ||
      (name.starts_with("report-") && name.ends_with(".json")))
    return Promise::Report;
  return endsWithAny(
             {".json", ".json.gz", ".json.xz", ".json.zst", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.zst", ".zip"})
             ? Promise::Perhaps
             : Promise::Nothing;
}

class ReportSearch {
 public:
  explicit ReportSearch(const ReportVisitor& visit) : visit_(visit) {}

  void search(const fs::path& path, Promise promise, int depth) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) {
      if (promise == Promise::Report) unread.push_back({path, std::strerror(errno)});
      return;
    }
    const bool folder = S_ISDIR(status.st_mode);
    if (!folder && promise == Promise::Nothing) return;
    const bool tooLarge = status.st_size > kLargestFoundArchive && path.extension() != ".json";
    if (!folder && promise == Promise::Perhaps && (tooLarge || !S_ISREG(status.st_mode))) return;
    if (!seen_.emplace(status.st_dev, status.st_ino).second) return;
    if (folder) return searchFolder(path, depth);
    if (!S_ISREG(status.st_mode)) return unread.push_back({path, "it is not a regular file"});
    readFile(path, promise, status);
  }

  std::vector<UnreadReport> unread;

 private:
  void searchFolder(const fs::path& folder, int depth) {
    if (depth > kDeepestFolder)
      return unread.push_back({folder, fmt::format("folders are nested more than {} deep", kDeepestFolder)});
    std::error_code error;
    std::set<fs::path> names;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error))
      names.insert(entry->path().filename());
    if (error) return unread.push_back({folder, error.message()});
    if (names.contains(kDoesNotCountFile)) return;
    // A report's own bundle and evidence add nothing to it.
    besideReport_ = {};
    if (names.erase("report.json") > 0) search(folder / "report.json", Promise::Report, depth + 1);
    const ReportFiles own = std::exchange(besideReport_, {});
    for (const fs::path& name : names) {
      if (!own.has(name)) search(folder / name, promiseOf(name), depth + 1);
    }
  }

  void readFile(const fs::path& path, Promise promise, const struct stat& status) {
    Descriptor descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
    if (!descriptor) return unread.push_back({path, std::strerror(errno)});
    written_ = status.st_mtim.tv_sec * 1'000'000'000LL + status.st_mtim.tv_nsec;
    std::optional<UnreadReport> damage;
    Unpacking file(path, [&](const std::string& part, std::string_view why) {
      if (!damage) damage = {part, std::string(why)};
    });
    const size_t before = unread.size();
    const uint64_t met = met_;
    readSource(fileSource(std::move(descriptor), path, file), promise);
    // A checksum comes at the end of a file, so its last report is trusted only now.
    if (damage) {
      pending_.reset();
      if (unread.size() > before && unread.back().path == damage->path) unread.pop_back();
      unread.push_back(*damage);
    } else if (promise == Promise::Report && met_ == met && unread.size() == before) {
      unread.push_back({path, "it holds no report"});
    }
    passOn();
  }

  void readSource(ByteSource source, Promise promise) {
    const std::string_view start = source.next();
    source.next = resumed(start, source.next);
    const Content content = contentOf(start);
    if (source.layer < Unpacking::kMostLayers) {
      if (content == Content::Gzip) return readSource(gunzipped(source), promise);
      if (content == Content::Compressed) return readSource(decompressed(source), promise);
      if (content == Content::Archive) return readArchive(source);
    }
    if (content == Content::Report || (promise == Promise::Report && trim(start).starts_with('{')))
      return parse(source);
    if (content == Content::MixedReport) return unread.push_back({source.name, std::string(kMixedReport)});
    // A probe that is killed leaves the file for its --json empty.
    if (start.empty()) return unread.push_back({source.name, "it is empty"});
    if (promise == Promise::Report) unread.push_back({source.name, "it is not a report of ncclprobe's"});
  }

  void readArchive(const ByteSource& archive) {
    readEntries(archive, [&](const ArchiveEntry& entry, const ByteSource& content) {
      const Promise promise = promiseOf(entry.path);
      if (entry.regular && promise != Promise::Nothing) readSource(content, promise);
    });
  }

  void parse(const ByteSource& source) {
    ++met_;
    passOn();
    std::optional<TextPieces> text = reportText(source);
    if (!text) return unread.push_back({source.name, "it is larger than " + formatSize(kMostReportBytes)});
    try {
      pending_.emplace(source.name, parseReport(std::move(*text), source.name));
    } catch (const Error& error) {
      unread.push_back({source.name, std::string(after(error.what(), source.name + ": "))});
    }
  }

  void passOn() {
    if (!pending_) return;
    const auto& [path, report] = *pending_;
    try {
      visit_(report, path, written_);
      besideReport_ = {};
      besideReport_.add("", report);
    } catch (const std::exception& error) {
      unread.push_back({path, error.what()});
    }
    pending_.reset();
  }

  const ReportVisitor& visit_;
  std::set<std::pair<dev_t, ino_t>> seen_;
  ReportFiles besideReport_;
  std::optional<std::pair<std::string, Report>> pending_;
  int64_t written_ = 0;
  uint64_t met_ = 0;
};

}  // namespace

std::vector<UnreadReport> searchForReports(const std::vector<std::string>& paths, const ReportVisitor& visit) {
  ReportSearch search(visit);
  for (const std::string& path : paths) search.search(path, Promise::Report, 0);
  return std::move(search.unread);
}

}  // namespace ncclprobe::evidence
