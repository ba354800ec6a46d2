#include "evidence/inputs.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "base/text.hpp"
#include "evidence/archive_reader.hpp"
#include "evidence/byte_source.hpp"
#include "evidence/calls/flight_recorder.hpp"
#include "evidence/calls/plain_data.hpp"
#include "evidence/content.hpp"
#include "evidence/fields.hpp"
#include "evidence/found_reports.hpp"
#include "evidence/jobs/job_reader.hpp"
#include "evidence/kept_logs.hpp"
#include "evidence/log_scanner.hpp"
#include "evidence/recording.hpp"
#include "schema/json_limits.hpp"
#include "schema/report.hpp"

namespace ncclprobe::evidence {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostHeldEvidenceBytes = 256 << 20;
constexpr size_t kMostHeldLogBytes = 16 << 20;
constexpr size_t kMostExcerpts = 64;

/// Appends pieces to `bytes`, and stops early once they are more than `most`. Returns whether they all fit.
bool gather(const Pieces& next, size_t most, std::string& bytes) {
  for (std::string_view piece = next(); !piece.empty(); piece = next()) {
    bytes += piece;
    if (bytes.size() > most) return false;
  }
  return true;
}

/// Joins all pieces. Returns nothing if they have more than `most` bytes.
std::optional<std::string> whole(const Pieces& next, size_t most) {
  std::string bytes;
  for (std::string_view piece = next(); !piece.empty(); piece = next()) {
    if (bytes.size() + piece.size() > most) return std::nullopt;
    bytes += piece;
  }
  return bytes;
}

/// How an input came to be read.
enum class Reach {
  Named,        ///< The user named it, so it counts as unread if it is no log.
  Found,        ///< It lies in a folder or an archive, among files of any kind.
  BesideReport  ///< It lies in the folder of a report that the user named. Only further reports count there.
};

/// A report may come last in its archive, so the files before it are held for as long as they fit.
struct OpenArchive {
  ByteSource source;
  Reach reach;
  size_t evidence_room;
  size_t log_room;
  std::map<std::string, std::string> held;
  ReportFiles report_files;
  std::vector<std::pair<fs::path, Report>> top_reports;  ///< Each has its folder.
};

class InputReader {
 public:
  InputReader(bool keepLogs, KeptLines lines, JobReader::Plan plan = {})
      : keepLogs_(keepLogs), lines_(lines), jobs_(std::move(plan)) {}

  [[nodiscard]] JobReader::Plan betterPlan() const { return jobs_.betterPlan(); }

  void readPath(const std::string& path) {
    std::error_code error;
    if (path == "-") return readFile(dup(STDIN_FILENO), "stdin", Reach::Named);
    if (fs::is_directory(path, error)) return readFolder(path, 0, Reach::Named);
    // A file that a folder has left out with a note counts as unread once it is named.
    if (isNew(path) || noLogs_.contains(fs::canonical(path, error)))
      readFile(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY), path, Reach::Named);
  }

  Inputs finish() {
    Inputs inputs{.jobs = jobs_.finish(), .reports = std::move(reports_), .excerpts = std::move(excerpts_)};
    std::move(found_).moveTo(inputs.reports);
    if (reportsRead_ == 1 && !inputs.reports.empty()) {
      for (Finding& finding : inputs.reports.front().verdict.findings) finding.source.clear();
    }
    JobCalls calls = readRecordings(recordings_);
    std::move(dumps_).addTo(calls);
    if (!recordings_.empty() || !calls.processes.empty() || !calls.unseen.empty())
      addRecords(inputs.jobs, std::move(calls));
    for (JobEvidence& job : inputs.jobs) {
      for (const std::string& brokenExport : std::exchange(job.logs.unread, {})) {
        addBounded(skipped_, brokenExport);
        addBounded(unread_, brokenExport);
      }
    }
    inputs.reports_read = reportsRead_;
    inputs.skipped = std::move(skipped_);
    inputs.unread = std::move(unread_);
    return inputs;
  }

 private:
  /// Links can lead to one file twice, or in a circle.
  bool isNew(const fs::path& path) {
    std::error_code error;
    const fs::path real = fs::canonical(path, error);
    return error || visited_.insert(real.string()).second;
  }

  static void addBounded(std::vector<std::string>& list, const std::string& item) {
    if (list.size() < LogFacts::kMostSkipped) list.push_back(item);
  }

  /// This is for what cannot hold a log.
  void skip(const std::string& name, std::string_view why, Reach reach) {
    if (reach == Reach::Named) return failToRead(name, why);
    if (reach == Reach::Found) addBounded(skipped_, fmt::format("{}: {}", name, why));
  }

  /// This is for what may hold the failure.
  void failToRead(const std::string& name, std::string_view why) {
    addBounded(skipped_, fmt::format("{}: {}", name, why));
    addBounded(unread_, fmt::format("{}: {}", name, why));
  }

  void readFolder(const fs::path& folder, int depth, Reach reach) {
    if (!isNew(folder)) return;
    if (depth > kDeepestFolder)
      return failToRead(folder, fmt::format("folders nested more than {} deep", kDeepestFolder));
    if (holdsRecording(folder)) return recordings_.push_back(folder);  // A report in it would add nothing.
    std::error_code error;
    std::vector<fs::path> entries(fs::directory_iterator(folder, error), {});
    if (error && reach == Reach::Named) throw unreadable(folder, error.message());
    if (error) return failToRead(folder, error.message());
    std::ranges::sort(entries);
    const size_t before = reports_.size();
    const ReportFiles reportFiles = readReports(entries, reach);
    if (reach == Reach::Named) reach = reports_.size() > before ? Reach::BesideReport : Reach::Found;
    for (const fs::path& entry : entries) {
      if (reportFiles.has(entry.filename())) continue;
      if (fs::is_directory(entry, error)) {
        readFolder(entry, depth + 1, reach);
      } else if (!fs::is_regular_file(entry, error)) {
        skip(entry, "not a regular file", reach);
      } else if (isNew(entry)) {
        const uint64_t opened = opened_;
        readFile(open(entry.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), entry, reach);
        if (opened_ == opened) noLogs_.insert(fs::canonical(entry, error));
      }
    }
  }

  ReportFiles readReports(const std::vector<fs::path>& entries, Reach reach) {
    besideReports_ = {};
    std::error_code error;
    for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {  // report.json, then host-*.json
      if (isReportName(*entry) && fs::is_regular_file(*entry, error) && isNew(*entry))
        readFile(open(entry->c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), *entry, reach);
    }
    return std::exchange(besideReports_, {});
  }

  void readFile(int fd, const std::string& name, Reach reach) {
    if (fd < 0 && reach == Reach::Named) throw unreadable(name, std::strerror(errno));
    if (fd < 0) return failToRead(name, std::strerror(errno));
    Unpacking file(name, [this](const std::string& part, std::string_view why) { failToRead(part, why); });
    readSource(fileSource(Descriptor{fd}, name, file), reach);
  }

  /// The one place that chooses a reader by content.
  void readSource(ByteSource source, Reach reach) {
    const std::string_view start = source.next();
    source.next = resumed(start, source.next);
    const Content content = contentOf(start);
    const std::string& name = source.name;
    if (fs::path(name).filename() == kKeyFile)
      return skip(name, "the key to a redacted report, which stays private", reach);
    const bool packed = content == Content::Gzip || content == Content::Compressed || content == Content::Archive;
    if (reach == Reach::BesideReport && !packed && content != Content::Report) return;
    if (packed && source.layer == Unpacking::kMostLayers)
      return failToRead(name, fmt::format("it is packed more than {} times", Unpacking::kMostLayers));
    switch (content) {
      case Content::Gzip:
        return readSource(gunzipped(source), reach);
      case Content::Compressed:
        return readSource(decompressed(source), reach);
      case Content::Archive:
        return readArchive(source, reach);
      case Content::Report:
        return readReport(source, reach);
      case Content::MixedReport:  // The logs that a report quotes would pass for a job that went well.
        failToRead(name, kMixedReport);
        ++opened_;
        return readText(name, source.next);
      case Content::Dump:
        return readDump(name, source.next);
      case Content::Unknown:
        if (reach == Reach::Named) failToRead(name, "a binary file; only the text in it was read");
        [[fallthrough]];
      case Content::Text:
        ++opened_;
        return readText(name, source.next);
      case Content::OtherArchive:
        return failToRead(name, "an archive of a kind that ncclprobe does not open; unpack it first");
      case Content::Recording:
        return failToRead(name, "part of a recording; name its whole folder, unpacked");
      case Content::Pickle:
        return skip(name, "a pickle, but not a Flight Recorder dump", reach);
      case Content::Binary:
        if (reach == Reach::Named) failToRead(name, "a binary file, not a log");
    }
  }

  /// The rank whose dump is damaged may be the culprit, so the others are still read.
  void readDump(const std::string& name, const Pieces& next) {
    ++opened_;
    const std::optional<std::string> bytes = whole(next, PlainData::kMostBytes);
    if (!bytes) return failToRead(name, "a dump of over " + formatSize(PlainData::kMostBytes));
    const fs::path path = name;
    const bool suffixed = path.extension() == ".xz" || path.extension() == ".zst" || path.extension() == ".bz2";
    try {
      dumps_.read(suffixed ? name.substr(0, name.rfind('.')) : name, *bytes);  // Its name must end with its rank.
    } catch (const Error& error) {
      failToRead(name, std::string("a Flight Recorder dump, but ") + error.what());
    }
  }

  void readText(const std::string& name, const Pieces& next) {
    jobs_.readText([&](LogScanner& scanner) { readTextWith(scanner, name, next); });
  }

  void readTextWith(LogScanner& scanner, const std::string& name, const Pieces& next) {
    if (!keepLogs_ || excerpts_.size() == kMostExcerpts) return scanner.read(name, next);
    const std::string path = fmt::format("inputs/{}.log", excerpts_.size() + 1);
    if (lines_ == KeptLines::Recognised)
      return excerpts_.push_back({path, scanner.readAndKeep(name, next) + sourceLine(name)});
    Excerpt excerpt;
    scanner.read(name, [&] {
      const std::string_view piece = next();
      excerpt.append(piece);
      return piece;
    });
    excerpts_.push_back({path, excerpt.text(name)});
  }

  /// A named report that is itself bad ends the command.
  std::optional<Report> loadReport(const ByteSource& source, bool named) {
    ++opened_;
    ++reportsRead_;
    try {
      std::optional<TextPieces> text = reportText(source);
      if (!text) throw unreadable(source.name, "a report may have " + formatSize(kMostReportBytes) + " at most");
      Report report = parseReport(std::move(*text), source.name);
      for (Finding& finding : report.verdict.findings) finding.source = source.name;
      return report;
    } catch (const Error& error) {
      if (named && source.file->complaints() == 0) throw;
      const std::string_view why = after(error.what(), source.name + ": ");
      failToRead(source.name, why.empty() ? error.what() : why);
      return std::nullopt;
    }
  }

  void readReport(const ByteSource& source, Reach reach) {
    std::optional<Report> report = loadReport(source, reach == Reach::Named);
    if (!report) return;
    if (isReportName(source.name)) besideReports_.add("", *report);
    if (reach != Reach::Named) return found_.add(source.name, std::move(*report));
    if (keepLogs_) {
      attachListedLogs(*report, lines_,
                       [&](const std::string& path) { return savedLog(fs::path(source.name).parent_path(), path); });
    }
    reports_.push_back(std::move(*report));
  }

  /// An archive is read as a folder is.
  void readArchive(const ByteSource& source, Reach reach) {
    const uint64_t opened = opened_;
    const uint64_t complaints = source.file->complaints();
    const int halvings = source.layer / 2;  // So archives within archives take little more room than one.
    OpenArchive archive{source, reach, kMostHeldEvidenceBytes >> halvings, kMostHeldLogBytes >> halvings};
    readEntries(source, [&](const ArchiveEntry& entry, const ByteSource& content) { visit(archive, entry, content); });
    const bool sound = source.file->complaints() == complaints;
    if (!sound && !archive.top_reports.empty())
      return failToRead(source.name, "it is damaged or cut off, so the report in it is not trusted");
    readHeld(archive);
    for (auto& top : archive.top_reports) {
      const auto heldLog = [&](const std::string& listed) {
        const auto log = archive.held.find(top.first / listed);
        return log == archive.held.end() ? std::nullopt : std::optional(log->second);
      };
      if (keepLogs_) attachListedLogs(top.second, lines_, heldLog);
      reports_.push_back(std::move(top.second));
    }
    if (sound && reach == Reach::Named && opened_ == opened) failToRead(source.name, "an archive without logs");
  }

  void visit(OpenArchive& archive, const ArchiveEntry& entry, ByteSource content) {
    const fs::path path = entry.path;
    if (!entry.regular) return skip(content.name, "not a regular file", reachWithin(archive));
    const std::string_view start = content.next();
    content.next = resumed(start, content.next);
    if (isReportName(path) && looksLikeReport(start)) return readArchivedReport(archive, path, content);
    if (archive.report_files.has(path) && !keepLogs_) return;
    constexpr size_t kBytesPerFile = 128;
    const size_t overhead = kBytesPerFile + entry.path.size();
    size_t& room = std::ranges::count(path, "evidence") > 0 ? archive.evidence_room : archive.log_room;
    std::string bytes;
    if (overhead < room && entry.size < room - overhead && gather(content.next, room - overhead, bytes)) {
      room -= overhead + bytes.size();
      archive.held[entry.path] = std::move(bytes);
      return;
    }
    if (archive.top_reports.empty()) {
      archive.log_room = 0;
      readHeld(archive);
      archive.held.clear();
    }
    content.next = resumed(bytes, content.next);
    if (!archive.report_files.has(path)) readSource(content, reachWithin(archive));
  }

  void readArchivedReport(OpenArchive& archive, const fs::path& path, const ByteSource& content) {
    const bool top = archive.reach == Reach::Named && !path.parent_path().has_parent_path();
    ByteSource source = content;
    if (top) source.name = archive.source.name;
    std::optional<Report> report = loadReport(source, top);
    if (!report) return;
    archive.report_files.add(path.parent_path(), *report);
    if (!top) return found_.add(content.name, std::move(*report));
    auto& reports = archive.top_reports;
    const bool leads = path.filename() == "report.json";  // It comes first, as in a folder.
    reports.emplace(leads ? reports.begin() : reports.end(), path.parent_path(), std::move(*report));
  }

  static Reach reachWithin(const OpenArchive& archive) {
    return archive.reach == Reach::BesideReport || !archive.top_reports.empty() ? Reach::BesideReport : Reach::Found;
  }

  void readHeld(const OpenArchive& archive) {
    const ByteSource& outer = archive.source;
    for (const auto& [path, bytes] : archive.held) {
      if (archive.report_files.has(path) || outer.file->refused()) continue;
      readSource({outer.name + "/" + path, resumed(bytes), outer.file, outer.layer + 1}, reachWithin(archive));
    }
  }

  bool keepLogs_;
  KeptLines lines_;
  JobReader jobs_;
  DumpReader dumps_;
  std::vector<Attachment> excerpts_;
  std::vector<Report> reports_;
  FoundReports found_;
  ReportFiles besideReports_;  ///< Those of the reports that were read since the current folder was entered.
  std::vector<std::string> recordings_;
  std::vector<std::string> skipped_;
  std::vector<std::string> unread_;
  std::set<std::string> visited_;
  std::set<std::string> noLogs_;  ///< The files in folders that gave nothing.
  uint64_t opened_ = 0;           ///< It counts texts, dumps and reports.
  size_t reportsRead_ = 0;
};

}  // namespace

Inputs readInputs(const std::vector<std::string>& paths, bool keepLogs, KeptLines lines) {
  std::optional<InputReader> reader(std::in_place, keepLogs, lines);
  for (const std::string& path : paths) reader->readPath(path);
  const auto canBeReadAgain = [](const std::string& path) {
    std::error_code error;
    return path != "-" && (fs::is_regular_file(path, error) || fs::is_directory(path, error));
  };
  if (JobReader::Plan plan = reader->betterPlan(); !plan.empty() && std::ranges::all_of(paths, canBeReadAgain)) {
    reader.emplace(keepLogs, lines, std::move(plan));
    for (const std::string& path : paths) reader->readPath(path);
  }
  return reader->finish();
}

}  // namespace ncclprobe::evidence
