#include "evidence/trial_logs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "evidence/fields.hpp"
#include "evidence/log_scanner.hpp"

namespace ncclprobe::evidence {
namespace {

/// Such a trial can have other settings, and another NCCL.
bool isOfSearch(const Evidence& evidence, const Attachment& log) {
  const size_t number = log.path.starts_with("trial-") ? numberAfter(log.path, "trial-").value_or(0) : 0;
  return number > 0 && number <= evidence.trials.size() &&
         evidence.trials[number - 1].spec.purpose != Purpose::Baseline;
}

std::string firstLineWith(const Evidence& evidence, std::string_view mark) {
  for (const Attachment& log : evidence.attachments) {
    if (isOfSearch(evidence, log)) continue;
    const size_t at = log.content.find(mark);
    if (at == std::string::npos) continue;
    const size_t start = log.content.rfind('\n', at) + 1;
    return log.content.substr(start, log.content.find('\n', at) - start);
  }
  return "";
}

std::string firstWarning(const Evidence& evidence) {
  const Trial* failure = evidence.firstFailure();
  if (failure != nullptr && !failure->warnings.empty()) return failure->warnings.front().text;
  if (!evidence.plan && evidence.logs) {
    const Quote* first = nullptr;
    for (const auto& [sign, seen] : evidence.logs->signs) {
      if (contains(seen.first.text, "NCCL WARN") && (!first || seen.first.order < first->order)) first = &seen.first;
    }
    if (first != nullptr) return describe(*first);
  }
  return firstLineWith(evidence, "NCCL WARN");
}

}  // namespace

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

void quoteLogs(Evidence& evidence) {
  if (evidence.first_warning.empty()) evidence.first_warning = firstWarning(evidence);
  const std::vector<std::string> banner = words(firstLineWith(evidence, "NCCL version "));
  const auto build = std::ranges::find_if(banner, [](const std::string& word) { return contains(word, "+cuda"); });
  if (evidence.nccl_build.empty() && build != banner.end()) evidence.nccl_build = *build;
}

}  // namespace ncclprobe::evidence
