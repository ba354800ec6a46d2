#include "evidence/log_scanner.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.hpp"
#include "evidence/fields.hpp"
#include "evidence/jobs/endings.hpp"
#include "evidence/line_splitter.hpp"
#include "evidence/phrase_finder.hpp"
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
    // No host's name starts with a minus, so that belongs to a number before it.
    if (prefix[start] == '-') start = prefix.find_first_not_of("0123456789", start + 1);
    if (start < pid) return prefix.substr(start, thread - start);
  }
  return {};
}

/// Most of a large log is one line for each call or channel, and those hold no signature.
bool isRoutine(std::string_view message) {
  return begins(message, "Channel ") || begins(message, "Ring ") || begins(message, "Tree");
}

/// Whether other output may run into the host's name. That includes a number in a table's right-aligned column.
bool mayBeGlued(std::string_view text, size_t start) {
  if (start == 0) return false;
  if (isDigit(text[start]) && text.substr(0, start).ends_with("  ")) return text.find_first_not_of(' ') < start;
  return !contains(" \t:])>\"|", text.substr(start - 1, 1));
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

void noteSign(Sign sign, const Line& line, size_t offset, FactCollector& collector) {
  using enum EventLog::Finish;
  if (sign == Sign("crash") || sign == Sign("exited") || sign == Sign("interrupted"))
    return noteEnding(sign, line, collector);
  if (sign.meaning() <= knowledge::Meaning::Event) {
    // nccl-tests puts the host first, and exits after any error.
    const size_t end = line.text.find(": Test ");
    const std::string_view before = line.text.substr(0, end == kNone ? 0 : end);
    const bool warning = line.process >= 0 || contains(line.text.substr(0, offset), "[W");
    return collector.note(sign, line,
                          {.name = warning ? "warning" : "",
                           .fatal = end != kNone,
                           .host = hostAt(before.substr(before.find_last_of(" \t]>") + 1))});
  }
  collector.note(sign, line);
  if (sign == Sign("test-header")) collector.marks().starts_test = true;
  if (sign == Sign("test-passed")) collector.marks().passed_test = true;
  if (sign == Sign("finished")) collector.events().addFinish(Finished, line);
  if (sign == Sign("finish-said")) collector.events().addFinish(FinishSaid, line);
  if (sign == Sign("part-done")) collector.events().addFinish(PartDone, line);
}

/// The last three ask whether a line has shown a sign already.
constexpr std::array kReaders{brokenExportReader, torchReader,     rasReader,           ncclTestsReader, peerTestReader,
                              systemReader,       gpuQueryReader,  fabricManagerReader, portReader,      stackReader,
                              torchrunReader,     tracebackReader, bareErrorReader,     stepReader};

/// It has one phrase for each row of kSignatures, and then the readers' phrases.
const PhraseFinder& finder() {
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

LogScanner::Job::Job() {
  size_t phrases = knowledge::kSignatures.size();
  for (auto make : kReaders) {
    Subscriber& subscriber = subscribers.emplace_back(Subscriber{make()});
    subscriber.end_phrase = phrases += subscriber.reader->phrases().size();
  }
}

LogScanner::LogScanner(size_t mostJobs) : mostJobs_(mostJobs) { enterJob(0, ""); }

void LogScanner::enterJob(size_t job, const std::string& name) {
  while (jobs_.size() <= job) jobs_.push_back(std::make_unique<Job>());
  job_ = jobs_[job].get();
  if (job_->name.empty()) job_->name = name;
}

void LogScanner::leaveJob(const std::string& name, uint64_t lastLine) {
  for (Subscriber& subscriber : job_->subscribers) {
    subscriber.reader->endText(job_->collector);
    subscriber.wants_next = false;
  }
  job_->restarted |= std::exchange(restarting_, false) || job_->collector.events().mayRestart();
  job_->collector.facts().lines += lastLine - std::exchange(linesBeforeJob_, lastLine);
  JobMarks marks = job_->collector.endText(name, lastLine);
  if (identity_.jobs++ == 0) identity_.marks = std::move(marks);
  afterLastError_ = false;
}

bool LogScanner::startsAnotherJob(std::string_view text) {
  if (restarting_) return true;
  const EventLog& events = job_->collector.events();
  const JobMarks& marks = job_->collector.marks();
  if (!events.hasEnded() && !events.hasRaised() && !(marks.starts_test && events.hasFailed())) return false;
  // A test that checks the hosts before training says nothing of the training.
  constexpr std::array kOfTraining{"[rank", "Traceback (most recent", "torch/distributed", ":::MLLOG", "- Init START"};
  if (marks.passed_test && holdsAny(text, kOfTraining)) return true;
  finder().find(text, found_);
  const std::span<const size_t> rows(found_.begin(), std::ranges::lower_bound(found_, knowledge::kSignatures.size()));
  return std::ranges::any_of(
      matchSignatures(text, knowledge::kOther | knowledge::kInfo, rows), [&](const Match& match) {
        // While some ranks are missing, the logs of one job's ranks or hosts may have been put one after the other.
        return match.sign == Sign("test-header") || (match.sign == Sign("job-start") && events.hasEnded() &&
                                                     !marks.lacksRanks() && !standsInCode(text, match.offset));
      });
}

void LogScanner::read(const std::string& name, const std::function<std::string_view()>& next, int rank) {
  size_t job = std::min(std::exchange(firstJob_, 0), mostJobs_ - 1);
  identity_ = {.name = name, .jobs = 0};
  linesBeforeJob_ = 0;
  enterJob(job, name);
  const Line blank{.file = name, .rank = rank};  // Copying it for each line is faster than clearing a new one.
  const LineSplitter::Sink sink = [&](std::string_view text, uint64_t number) {
    if (job + 1 < mostJobs_ && startsAnotherJob(text)) {
      leaveJob(name, number - 1);
      enterJob(++job, name + ":" + std::to_string(number));
    }
    Line line = blank;
    line.number = number;
    line.text = text;
    readLine(line);
  };
  LineSplitter splitter;
  for (std::string_view bytes = next(); !bytes.empty(); bytes = next()) splitter.append(bytes, sink);
  leaveJob(name, splitter.finish(sink));
}

void LogScanner::read(const std::string& name, std::string_view text, int rank) {
  read(
      name, [&] { return std::exchange(text, {}); }, rank);
}

std::string LogScanner::readAndKeep(const std::string& name, const std::function<std::string_view()>& next) {
  RecognisedLines& kept = kept_.emplace();
  read(name, next);
  std::string text = kept.text(linesBeforeJob_);
  kept_.reset();
  return text;
}

void LogScanner::readExcerpt(const std::string& name, std::string_view text, int rank) {
  Line line{.file = name, .text = text, .rank = rank};
  readLine(line);
}

LogFacts LogScanner::finish() { return std::move(finishJobs().front().logs); }

std::vector<JobEvidence> LogScanner::finishJobs() {
  std::vector<JobEvidence> finished;
  for (const std::unique_ptr<Job>& job : jobs_) {
    for (Subscriber& subscriber : job->subscribers) subscriber.reader->finish(job->collector);
    job->rdma.addTo(job->collector.facts());
    finished.push_back({.name = job->name, .logs = job->collector.finish(), .restarted = job->restarted});
    JobCalls calls;
    std::move(job->calls).addTo(calls);
    if (!calls.processes.empty() || !calls.unseen.empty()) finished.back().calls = std::move(calls);
  }
  return finished;
}

/// A secret that was printed without a line end runs into the name of the host that prints next.
bool LogScanner::hostMaySecret(std::string_view text, size_t start, std::string_view process) const {
  constexpr size_t kShortProcess = 24;
  if (process.empty() || (process.size() < kShortProcess && isLauncherPrefix(text.substr(0, start)))) return false;
  if (job_->collector.knownEnd(process) == process.size()) return false;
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
      const size_t known = job_->collector.knownEnd(process);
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
      const size_t known = job_->collector.knownEnd(next);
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
  const bool matters = !info || !found_.empty() || job_->chains.waiting() || tellsOfProcess(line.message);
  if (!process.empty() && (matters || job_->collector.processCount() < kFewProcesses))
    line.process = job_->collector.processOf(process);
  job_->collector.note("nccl-line", line);
  if (matters) job_->rdma.read(line, upTo(process, ":"));
  if (call) {
    job_->calls.readCall(line, process);
  } else if (info) {
    job_->calls.readInfo(line, process);
    readNcclInfo(line, job_->collector);
    noteSigns(line, knowledge::kInfo);
    if (job_->chains.waiting()) job_->chains.readInfo(line, job_->collector);
  } else {
    noteSigns(line, knowledge::kOwnWarning, level == LogLevel::Warn);
    job_->chains.readWarning(line, job_->collector);
  }
}

void LogScanner::readOther(Line& line) {
  line.order = ++order_;
  finder().find(line.text, found_);
  // PyTorch and nccl-tests repeat NCCL's last warning.
  const bool repeatsWarning = afterLastError_ || (!found_.empty() && contains(line.text, "NCCL failure"));
  if (repeatsWarning) job_->rdma.read(line, {});
  const uint64_t recognised = job_->collector.recognised();
  const std::string_view end = trim(line.text);
  afterLastError_ = end.ends_with("Last error:");
  if (end.starts_with("^C") || end.ends_with("^C")) noteEnding("interrupted", line, job_->collector);
  if (end == "Killed") noteEnding("crash", line, job_->collector);
  noteSigns(line, knowledge::kOther | (repeatsWarning ? knowledge::kRepeatedWarning : 0));
  bool heading = begins(line.text, "[ncclprobe left out ");
  auto phrase = std::ranges::lower_bound(found_, knowledge::kSignatures.size());
  for (Subscriber& subscriber : job_->subscribers) {
    const bool hasPhrase = phrase != found_.end() && *phrase < subscriber.end_phrase;
    if (!hasPhrase && !subscriber.wants_next) continue;
    phrase = std::lower_bound(phrase, found_.end(), subscriber.end_phrase);
    subscriber.wants_next = subscriber.reader->read(line, job_->collector);
    heading |= hasPhrase && subscriber.wants_next;
  }
  if (kept_ && (heading || afterLastError_ || job_->collector.recognised() != recognised))
    kept_->add(line.text, line.focus, line.number);
}

void LogScanner::noteSigns(Line& line, unsigned kinds, bool noteUnknown) {
  if ((found_.empty() || found_.front() >= knowledge::kSignatures.size()) && kinds != knowledge::kOwnWarning) return;
  const std::span<const size_t> rows(found_.begin(), std::ranges::lower_bound(found_, knowledge::kSignatures.size()));
  for (const auto& [row, sign, offset] : matchSignatures(line.text, kinds, rows)) {
    if (sign == Sign("harmless") || (sign == Sign("unknown-warning") && !noteUnknown)) continue;
    constexpr size_t kLeadBytes = 100;
    if (line.process < 0 && offset > 2 * kLeadBytes) line.focus = offset - kLeadBytes;
    const bool inCode = (kinds & knowledge::kOther) != 0 && standsInCode(line.text, offset);
    if (!inCode) noteSign(sign, line, offset, job_->collector);
    restarting_ |= !inCode && sign == Sign("restart");
  }
}

}  // namespace ncclprobe::evidence
