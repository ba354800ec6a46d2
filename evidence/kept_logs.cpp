#include "evidence/kept_logs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <utility>

#include "base/text.hpp"
#include "evidence/fields.hpp"
#include "evidence/log_scanner.hpp"
#include "evidence/secrets.hpp"

namespace ncclprobe::evidence {
namespace {

constexpr size_t kMostAttachedBytes = 256 << 20;
constexpr std::string_view kSourceMark = "[ncclprobe: read from ";

/// Accepts only "evidence/FOLDER/FILE" in plain letters. The files directly in evidence/ are rebuilt from the report.
bool isLogPath(const std::string& path) {
  const auto plain = [](char letter) { return isAlphanumeric(letter) || contains("._-", {&letter, 1}); };
  const auto isName = [&](const std::string& part) {
    return !part.empty() && part.size() < 100 && part[0] != '.' && std::ranges::all_of(part, plain);
  };
  const std::vector<std::string> parts = split(path, '/');
  return parts.size() == 3 && parts[0] == "evidence" && std::ranges::all_of(parts, isName);
}

/// The text of a user, as another report kept it. That may have been with all its lines.
std::string withRecognisedLinesOnly(std::string_view text) {
  const size_t source = std::min(text.rfind(kSourceMark), text.size());
  std::string_view body = text.substr(0, source);
  const std::string kept = LogScanner().readAndKeep("", [&] { return std::exchange(body, {}); });
  return kept + maskSecrets(text.substr(source, text.find('\n', source) - source)) + "\n";
}

}  // namespace

std::string sourceLine(const std::string& source) {
  return fmt::format("{}{}]\n", kSourceMark, maskSecrets(printable(source)));
}

void Excerpt::append(std::string_view bytes) {
  // Without its NUL bytes, UTF-16 is text in which secrets and names can be found.
  std::string text(bytes);
  std::erase(text, '\0');
  ends_.append(text, 1);
}

std::string Excerpt::text(const std::string& source) const {
  std::string kept = ends_.head + ends_.tail;
  if (ends_.dropped > 0) {  // Only whole lines are kept, because half a secret or name would not be recognized.
    const size_t resume = std::min(ends_.tail.find('\n'), ends_.tail.size());
    kept = fmt::format("{}[ncclprobe: about {} left out here]{}", ends_.head.substr(0, ends_.head.rfind('\n') + 1),
                       formatSize(ends_.dropped), ends_.tail.substr(resume));
  }
  if (kept.starts_with("\xff\xfe") || kept.starts_with("\xfe\xff")) kept.erase(0, 2);
  return maskSecretLines(kept) + (kept.ends_with('\n') ? "" : "\n") + sourceLine(source);
}

void attachListedLogs(Report& report, KeptLines lines,
                      const std::function<std::optional<std::string>(const std::string&)>& read) {
  size_t bytes = 0;
  for (const std::string& path : std::set(report.files.begin(), report.files.end())) {
    const auto content = isLogPath(path) ? read(path) : std::nullopt;
    if (!content || (bytes += content->size()) > kMostAttachedBytes) continue;
    const bool sift = lines == KeptLines::Recognised && path.starts_with("evidence/inputs/");
    report.evidence.attachments.push_back(
        {path.substr(path.find('/') + 1), sift ? withRecognisedLinesOnly(*content) : maskSecretLines(*content)});
  }
}

std::optional<std::string> savedLog(const std::filesystem::path& folder, const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path file = fs::canonical(folder.empty() ? "." : folder, error) / path;
  if (fs::canonical(file, error) != file || !fs::is_regular_file(file, error)) return std::nullopt;
  if (fs::file_size(file, error) > kMostAttachedBytes) return std::nullopt;
  std::ifstream stream(file, std::ios::binary);
  return std::string(std::istreambuf_iterator<char>(stream), {});
}

}  // namespace ncclprobe::evidence
