#include "evidence/inputs.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "evidence/calls/flight_recorder.hpp"
#include "evidence/calls/plain_data.hpp"
#include "evidence/fields.hpp"
#include "evidence/kept_logs.hpp"
#include "evidence/log_scanner.hpp"
#include "evidence/recording.hpp"
#include "evidence/saved_report.hpp"
#include "evidence/tar_reader.hpp"
#include "model/text.hpp"

namespace ncclprobe::evidence {
namespace {

namespace fs = std::filesystem;

constexpr unsigned kChunkBytes = 128 << 10;
constexpr size_t kMostReportBytes = 256 << 20;
constexpr size_t kMostSkipped = 32;
constexpr size_t kMostExcerpts = 64;
constexpr int kMostDepth = 32;

Error unreadable(const std::string& name, const std::string& why) {
  return {ErrorKind::Input, fmt::format("cannot read {}: {}", name, why)};
}

/// A file's bytes, unpacked if they are gzip.
class Source {
 public:
  /// Takes the descriptor.
  Source(int fd, std::string name) : name_(std::move(name)), file_(fd < 0 ? nullptr : gzdopen(fd, "rb"), gzclose) {
    if (!file_) throw unreadable(name_, std::strerror(errno));
  }

  /// Empty at the end. Valid until the next call.
  std::string_view next() {
    const int bytes = gzread(file_.get(), buffer_.data(), kChunkBytes);
    int code = Z_OK;
    gzerror(file_.get(), &code);
    if (code == Z_ERRNO) throw unreadable(name_, std::strerror(errno));
    damaged_ |= code != Z_OK;
    return {buffer_.data(), static_cast<size_t>(std::max(bytes, 0))};
  }

  [[nodiscard]] bool damaged() const { return damaged_; }

 private:
  std::string name_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  std::vector<char> buffer_ = std::vector<char>(kChunkBytes);
  bool damaged_ = false;
};

enum class Content { Text, Report, Dump, Pickle, Tar, Archive, Binary };

Content contentOf(std::string_view start) {
  const auto startsWithAny = [&](std::initializer_list<std::string_view> marks) {
    return std::ranges::any_of(marks, [&](std::string_view mark) { return start.starts_with(mark); });
  };
  if (startsWithAny({"\x80\x02", "\x80\x03", "\x80\x04", "\x80\x05"}))
    return looksLikeDump(start) ? Content::Dump : Content::Pickle;
  if (looksLikeTar(start)) return Content::Tar;
  if (startsWithAny({"\x1f\x8b", "PK\x03\x04", "\3757zXZ", "\x28\xb5\x2f\xfd", "BZh9"})) return Content::Archive;
  if (startsWithAny({"\177ELF", "\x89PNG", "\xff\xd8\xff", "%PDF", "\x93NUMPY"})) return Content::Binary;
  if (looksLikeReport(start)) return Content::Report;
  return looksLikeDump(start) ? Content::Dump : Content::Text;
}

bool isReportName(const fs::path& path) {
  const std::string name = path.filename().string();
  return name == "report.json" || (name.starts_with("host-") && name.ends_with(".json"));
}

class InputReader {
 public:
  explicit InputReader(bool keepLogs) : keepLogs_(keepLogs) {}

  void readPath(const std::string& path) {
    std::error_code error;
    if (path == "-") return readFile(dup(STDIN_FILENO), "stdin");
    if (fs::is_directory(path, error)) return readFolder(path, 0);
    if (isNew(path)) readFile(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY), path);
  }

  Inputs finish() {
    Inputs inputs{.logs = scanner_.finish(), .reports = std::move(reports_), .excerpts = std::move(excerpts_)};
    JobCalls calls = readRecordings(recordings_);
    std::move(dumps_).addTo(calls);
    scanner_.addCallsTo(calls);
    if (!recordings_.empty() || !calls.processes.empty() || !calls.unseen.empty()) inputs.calls = std::move(calls);
    inputs.logs.skipped = std::move(skipped_);
    return inputs;
  }

 private:
  /// Links can lead to one file twice, or in a circle.
  bool isNew(const fs::path& path) {
    std::error_code error;
    const fs::path real = fs::canonical(path, error);
    return error || visited_.insert(real.string()).second;
  }

  void skip(const std::string& name, std::string_view why) {
    if (skipped_.size() < kMostSkipped) skipped_.push_back(fmt::format("{}: {}", name, why));
  }

  void readFolder(const fs::path& folder, int depth) {
    if (!isNew(folder)) return;
    if (depth > kMostDepth) return skip(folder, "nested too deeply");
    if (holdsRecording(folder)) return recordings_.push_back(folder);  // Its report says no more than it does.
    std::error_code error;
    std::vector<fs::path> entries(fs::directory_iterator(folder, error), {});
    if (error) throw unreadable(folder, error.message());
    std::ranges::sort(entries);
    if (depth == 0 && readReports(entries)) return;
    for (const fs::path& entry : entries) {
      if (fs::is_directory(entry, error)) {
        readFolder(entry, depth + 1);
      } else if (!fs::is_regular_file(entry, error)) {
        skip(entry, "not a regular file");
      } else if (isNew(entry)) {
        readFile(open(entry.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), entry, false);
      }
    }
  }

  /// A report's folder is read no further: its verdict rests on experiments, which its logs do not show.
  bool readReports(const std::vector<fs::path>& entries) {
    const size_t before = reports_.size();
    std::error_code error;
    for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {  // report.json, then host-*.json
      if (isReportName(*entry) && fs::is_regular_file(*entry, error) && isNew(*entry)) {
        readFile(open(entry->c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), *entry);
      }
    }
    return reports_.size() > before;
  }

  /// The one place that chooses a reader by content.
  void readFile(int fd, const std::string& name, bool openReport = true) {
    Source source(fd, name);
    std::string_view start = source.next();
    const auto next = [&] { return start.empty() ? source.next() : std::exchange(start, {}); };
    switch (contentOf(start)) {
      case Content::Text:
        readText(name, next);
        break;
      case Content::Report:
        if (!openReport) return skip(name, "a saved report; name it to open it");
        reports_.push_back(parseReport(whole(source, start, name), name));
        if (keepLogs_)
          attachListedLogs(reports_.back(),
                           [&](const std::string& path) { return savedLog(fs::path(name).parent_path(), path); });
        break;
      case Content::Tar:
        if (!openReport) return skip(name, "an archive; name it to open it");
        readArchive(name, readTar(name, next));
        if (source.damaged()) throw unreadable(name, "its gzip data is damaged or cut off");
        break;
      case Content::Archive:
        return skip(name, "an archive; unpack it first");
      case Content::Dump:
        readDump(name, next);
        break;
      case Content::Pickle:
        return skip(name, "a pickle, but no Flight Recorder dump");
      case Content::Binary:
        return;
    }
    if (source.damaged()) skip(name, "damaged or cut-off gzip data; read up to the damage");
  }

  /// The rank whose dump is damaged may be the culprit, so the others are still read.
  void readDump(const std::string& name, const std::function<std::string_view()>& next) {
    std::string bytes;
    for (std::string_view more = next(); !more.empty(); more = next()) {
      bytes += more;
      if (bytes.size() > PlainData::kMostBytes)
        return skip(name, "a dump of over " + formatSize(PlainData::kMostBytes));
    }
    try {
      dumps_.read(name, bytes);
    } catch (const Error& error) {
      skip(name, std::string("a Flight Recorder dump, but ") + error.what());
    }
  }

  void readText(const std::string& name, const std::function<std::string_view()>& next) {
    if (!keepLogs_ || excerpts_.size() == kMostExcerpts) return scanner_.read(name, next);
    Excerpt excerpt;
    scanner_.read(name, [&] {
      const std::string_view piece = next();
      excerpt.append(piece);
      return piece;
    });
    excerpts_.push_back({fmt::format("inputs/{}.log", excerpts_.size() + 1), excerpt.text(name)});
  }

  /// Like a folder: the reports at its top, or else its logs.
  void readArchive(const std::string& name, const TarContents& tar) {
    const size_t before = reports_.size();
    for (auto file = tar.files.rbegin(); file != tar.files.rend(); ++file) {
      const fs::path path = file->first;
      if (!isReportName(path) || path.parent_path().has_parent_path() || !looksLikeReport(file->second)) continue;
      if (file->second.size() > kMostReportBytes) throw tooLarge(name);
      reports_.push_back(parseReport(file->second, name));
      if (!keepLogs_) continue;
      attachListedLogs(reports_.back(), [&](const std::string& listed) {
        const auto log = tar.files.find(path.parent_path() / listed);
        return log == tar.files.end() ? std::nullopt : std::optional(log->second);
      });
    }
    if (reports_.size() > before) return;
    for (const std::string& path : tar.others) skip(name + "/" + path, "not a regular file");
    for (const auto& [path, content] : tar.files) {
      std::string_view rest = content;
      const Content kind = contentOf(rest.substr(0, kChunkBytes));
      const auto next = [&] {
        const std::string_view piece = rest.substr(0, kChunkBytes);
        rest.remove_prefix(piece.size());
        return piece;
      };
      if (kind == Content::Text) {
        readText(name + "/" + path, next);
      } else if (kind == Content::Dump) {
        readDump(name + "/" + path, next);
      } else if (kind != Content::Binary) {
        skip(name + "/" + path, "not plain text; unpack the archive to read it");
      }
    }
  }

  static Error tooLarge(const std::string& name) {
    return unreadable(name, "a report may have " + formatSize(kMostReportBytes) + " at most");
  }

  static std::string whole(Source& source, std::string_view start, const std::string& name) {
    std::string text;
    for (std::string_view bytes = start; !bytes.empty(); bytes = source.next()) {
      text += bytes;
      if (text.size() > kMostReportBytes) throw tooLarge(name);
    }
    return text;
  }

  bool keepLogs_;
  LogScanner scanner_;
  DumpReader dumps_;
  std::vector<Attachment> excerpts_;
  std::vector<Report> reports_;
  std::vector<std::string> recordings_;
  std::vector<std::string> skipped_;
  std::set<std::string> visited_;
};

}  // namespace

Inputs readInputs(const std::vector<std::string>& paths, bool keepLogs) {
  InputReader reader(keepLogs);
  for (const std::string& path : paths) reader.readPath(path);
  return reader.finish();
}

LogFacts readTrialLogs(const std::vector<Attachment>& attachments, const std::string& folder, const Trial& trial) {
  LogScanner scanner;
  std::set<int> read;
  for (const Attachment& attachment : attachments) {
    const auto rank = numberAfter(attachment.path, "/rank-");
    if (!rank || attachment.path != fmt::format("{}/rank-{}.log", folder, *rank)) continue;
    scanner.read("evidence/" + attachment.path, attachment.content, *rank);
    read.insert(*rank);
  }
  for (const RankLine& line : trial.warnings) {
    if (!read.contains(line.rank)) scanner.readExcerpt(fmt::format("rank {}", line.rank), line.text, line.rank);
  }
  return scanner.finish();
}

}  // namespace ncclprobe::evidence
