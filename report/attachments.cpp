#include "report/attachments.hpp"

#include <fmt/core.h>

#include "model/wording.hpp"
#include "report/layout.hpp"
#include "report/progress.hpp"

namespace ncclprobe::report {

std::string describeOrigin(const Report& report, const Attachment& file) {
  const Evidence& evidence = report.evidence;
  const std::string folder = file.path.substr(0, file.path.find('/'));
  const int number = parseNumber<int>(folder.substr(folder.rfind('-') + 1)).value_or(-1);
  if (const RankFacts* rank = findRank(evidence.ranks, number); rank != nullptr && folder == hostFolder(number))
    return "Host " + rank->host;
  const bool ofTrial = folder == trialFolder(number - 1) || folder == fmt::format("run-{}", number);
  if (number < 1 || number > std::ssize(evidence.trials) || !ofTrial) return "";
  const Trial& trial = evidence.trials[number - 1];
  const bool all = evidence.command || trial.spec.ranks.size() == evidence.ranks.size();
  return fmt::format("Trial {} ({}, {}): {}", number, all ? "all ranks" : describeRanks(trial.spec.ranks),
                     trial.spec.change.empty() ? "as set up" : shortened(describe(trial.spec.change), 200),
                     shortened(describeOutcome(trial), 200));
}

}  // namespace ncclprobe::report
