#include "evidence/log_scanner.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.hpp"
#include "evidence/fields.hpp"
#include "evidence/line_splitter.hpp"
#include "evidence/secrets.hpp"
#include "evidence/signatures.hpp"

namespace ncclprobe::evidence {
namespace {

constexpr auto kNone = std::string_view::npos;
constexpr size_t kHostBytes = 64;
constexpr size_t kMostPrefixBytes = 200;
constexpr auto kInHost = [] {
  std::array<bool, 256> table{};
  for (char letter = 0; letter < 127; ++letter)
    table[letter] = isAlphanumeric(letter) || letter == '-' || letter == '_';
  return table;
}();

/// The "host:pid" of the last "host:pid:tid [dev]" in a line's prefix; empty if there is none.
std::string_view processIn(std::string_view prefix) {
  const size_t least = prefix.size() - std::min(prefix.size(), kMostPrefixBytes);
  const auto numberBefore = [&](size_t end) {
    size_t start = end;
    while (start > 0 && isDigit(prefix[start - 1])) --start;
    return start > 0 && start < end && end - start < 10 && prefix[start - 1] == ':' ? start - 1 : kNone;
  };
  for (size_t device = prefix.size(); device > least + 1; --device) {
    if (prefix[device - 1] != '[' || prefix[device - 2] != ' ') continue;
    const size_t thread = numberBefore(device - 2);
    const size_t pid = thread == kNone ? kNone : numberBefore(thread);
    if (pid == kNone) continue;
    size_t start = pid;
    const size_t earliest = pid - std::min(pid, kHostBytes);
    while (start > earliest && kInHost[static_cast<uint8_t>(prefix[start - 1])]) --start;
    if (start < pid) return prefix.substr(start, thread - start);
  }
  return {};
}

/// Most of a large log is one line for each call or channel, and those hold no signature.
bool isRoutine(std::string_view message) {
  return begins(message, "Channel ") || begins(message, "Ring ") || begins(message, "Tree");
}

/// Whether other output may run into the host's name.
bool mayBeGlued(std::string_view text, size_t start) {
  return start > 0 && !contains(" \t:])>\"|", text.substr(start - 1, 1));
}

/// Whether the text before a message holds only what launchers put there: numbers, times and "[rank3]:".
bool isLauncherPrefix(std::string_view text) {
  const auto isLetter = [](char letter) { return isAlphanumeric(letter) && !isDigit(letter); };
  while (!text.empty()) {
    const std::string_view word = text.substr(0, std::ranges::find_if_not(text, isLetter) - text.begin());
    if (!word.empty() && word != "rank" && word != "T" && word != "Z" && word != "default" && word != "stdout" &&
        word != "stderr") {
      return false;
    }
    text.remove_prefix(std::max<size_t>(word.size(), 1));
  }
  return true;
}

constexpr std::array kReaders{torchReader, rasReader, ncclTestsReader, peerTestReader, systemReader};

/// It has one phrase for each row of kSignatures, and then the readers' phrases. They are compiled on first use.
const PhraseFinder& compiledFinder() {
  static const PhraseFinder kFinder([] {
    std::vector<std::string> phrases = keyPhrases();
    for (auto make : kReaders) {
      for (std::string_view phrase : make()->phrases()) phrases.emplace_back(phrase);
    }
    return phrases;
  }());
  return kFinder;
}

}  // namespace

LogScanner::LogScanner() {
  for (auto make : kReaders) {
    const size_t first = subscribers_.empty() ? knowledge::kSignatures.size() : subscribers_.back().end_phrase;
    Subscriber& subscriber = subscribers_.emplace_back(Subscriber{make(), first});
    subscriber.end_phrase = first + subscriber.reader->phrases().size();
  }
}

PhraseFinder& LogScanner::finder() { return finder_ ? *finder_ : finder_.emplace(compiledFinder()); }

void LogScanner::read(const std::string& name, const std::function<std::string_view()>& next, int rank) {
  const Line blank{.file = name, .rank = rank};  // Copying it for each line is faster than clearing a new one.
  const LineSplitter::Sink sink = [&](std::string_view text, uint64_t number) {
    Line line = blank;
    line.number = number;
    line.text = text;
    readLine(line);
  };
  LineSplitter splitter;
  for (std::string_view bytes = next(); !bytes.empty(); bytes = next()) {
    finder().setBlock(bytes);
    splitter.append(bytes, sink);
    finder().setBlock({});
  }
  collector_.facts().lines += splitter.finish(sink);
  collector_.endText(name);
  afterLastError_ = false;
  for (Subscriber& subscriber : subscribers_) {
    subscriber.reader->endText(collector_);
    subscriber.wants_next = false;
  }
}

void LogScanner::read(const std::string& name, std::string_view text, int rank) {
  read(
      name, [&] { return std::exchange(text, {}); }, rank);
}

std::string LogScanner::readAndKeep(const std::string& name, const std::function<std::string_view()>& next) {
  const uint64_t before = collector_.facts().lines;
  RecognisedLines& kept = kept_.emplace();
  read(name, next);
  std::string text = kept.text(collector_.facts().lines - before);
  kept_.reset();
  return text;
}

void LogScanner::readExcerpt(const std::string& name, std::string_view text, int rank) {
  Line line{.file = name, .text = text, .rank = rank};
  readLine(line);
}

LogFacts LogScanner::finish() {
  for (Subscriber& subscriber : subscribers_) subscriber.reader->finish(collector_);
  return collector_.finish();
}

/// A secret that was printed without a line end runs into the name of the host that prints next.
bool LogScanner::hostMaySecret(std::string_view text, size_t start, std::string_view process) const {
  constexpr size_t kShortProcess = 24;
  if (process.empty() || (process.size() < kShortProcess && isLauncherPrefix(text.substr(0, start)))) return false;
  if (collector_.knownEnd(process) == process.size()) return false;
  const size_t from = start - std::min(start, kMostPrefixBytes);
  const size_t end = text.find('[', start) + 1;
  return !maskSecrets(text.substr(from, end - from), start - from).starts_with(process);
}

/// Processes that share a stream write into each other's lines, so a line can hold several messages.
void LogScanner::readLine(Line& line) {
  std::string_view rest = line.text;
  std::optional<NcclLine> parsed = parseNcclLine(rest);
  if (!parsed) return readOther(line);
  bool hostIsSound = true;
  while (parsed) {
    std::string_view process = processIn(parsed->prefix);
    size_t start = process.empty() ? 0 : process.data() - rest.data();
    if (mayBeGlued(rest, start)) {
      const size_t known = collector_.knownEnd(process);
      const size_t glued = known > 0 ? process.size() - known : gluedBytes(rest.substr(0, start), process);
      start += glued;
      process.remove_prefix(glued);
    }
    constexpr size_t kLongestLauncherPrefix = 24;
    if (start > kLongestLauncherPrefix) {
      line.text = rest.substr(0, start);
      line.process = -1;
      line.focus = 0;
      readOther(line);
    }
    const std::string_view printer = hostIsSound && !hostMaySecret(rest, start, process) ? process : "";
    const size_t own = process.empty() ? parsed->prefix.size() : start;
    line.process = -1;
    line.focus = start;
    line.message = parsed->message;
    line.text = rest;
    const LogLevel level = parsed->level;
    parsed = parseNcclLine(line.message);
    if (parsed) {
      const std::string_view next = processIn(parsed->prefix);
      const size_t known = collector_.knownEnd(next);
      const size_t nextStart = next.empty() ? parsed->prefix.size() : next.data() - line.message.data();
      const size_t end = known > 0 ? nextStart + next.size() - known : nextStart;
      hostIsSound = known > 0;
      rest.remove_prefix(line.message.data() + end - rest.data());
      line.text.remove_suffix(rest.size());
      // Without a known host, the end of the message cannot be told from the start of the next.
      line.message = hostIsSound ? line.message.substr(0, end) : std::string_view();
      if (!hostIsSound) line.text = {line.text.data(), line.text.size() + upTo(next, ":").size()};
      parsed = parseNcclLine(rest);
    }
    readNccl(line, level, printer);
    if (kept_) kept_->add(line.text, isLauncherPrefix(line.text.substr(0, own)) ? 0 : own, line.number);
  }
}

void LogScanner::readNccl(Line& line, LogLevel level, std::string_view process) {
  line.order = ++order_;
  const bool info = level == LogLevel::Info;
  const bool call = info && isCollLine(line.message);
  if (call || (info && isRoutine(line.message))) {
    found_.clear();
  } else {
    finder().find(info && !line.message.empty() ? line.message : line.text, found_);
  }
  // In a huge job, looking up the process is the slowest step, so it is done only for lines that matter.
  constexpr size_t kFewProcesses = 1024;
  const bool matters = !info || !found_.empty() || tellsOfProcess(line.message);
  if (!process.empty() && (matters || collector_.processCount() < kFewProcesses))
    line.process = collector_.processOf(process);
  collector_.note("nccl-line", line);
  if (call) {
    calls_.readCall(line, process);
  } else if (info) {
    calls_.readInfo(line, process);
    readNcclInfo(line, collector_);
    noteSigns(line, knowledge::kInfo);
  } else {
    noteSigns(line, knowledge::kOwnWarning, level == LogLevel::Warn);
  }
}

void LogScanner::readOther(Line& line) {
  line.order = ++order_;
  finder().find(line.text, found_);
  // PyTorch and nccl-tests repeat NCCL's last warning.
  const bool repeatsWarning = afterLastError_ || (!found_.empty() && contains(line.text, "NCCL failure"));
  const uint64_t recognised = collector_.recognised();
  const std::string_view end = trim(line.text);
  afterLastError_ = end.ends_with("Last error:");
  if (end.starts_with("^C") || end.ends_with("^C")) collector_.note("interrupted", line);
  noteSigns(line, knowledge::kOther | (repeatsWarning ? knowledge::kRepeatedWarning : 0));
  bool heading = begins(line.text, "[ncclprobe left out ");
  for (Subscriber& subscriber : subscribers_) {
    const auto phrase = std::ranges::lower_bound(found_, subscriber.first_phrase);
    const bool hasPhrase = phrase != found_.end() && *phrase < subscriber.end_phrase;
    if (subscriber.wants_next || hasPhrase) subscriber.wants_next = subscriber.reader->read(line, collector_);
    heading |= hasPhrase && subscriber.wants_next;
  }
  if (kept_ && (heading || afterLastError_ || collector_.recognised() != recognised))
    kept_->add(line.text, line.focus, line.number);
}

void LogScanner::noteSigns(Line& line, unsigned kinds, bool noteUnknown) {
  if (found_.empty() && kinds != knowledge::kOwnWarning) return;
  const std::span<const size_t> rows(found_.begin(), std::ranges::lower_bound(found_, knowledge::kSignatures.size()));
  for (const auto& [row, sign, offset] : matchSignatures(line.text, kinds, rows)) {
    if (sign == Sign("harmless") || (sign == Sign("unknown-warning") && !noteUnknown)) continue;
    constexpr size_t kLeadBytes = 100;
    if (line.process < 0 && offset > 2 * kLeadBytes) line.focus = offset - kLeadBytes;
    collector_.note(sign, line);
  }
}

}  // namespace ncclprobe::evidence
