// Ranks that disagree about NCCL's settings.
#include <fmt/core.h>

#include <set>

#include "diagnosis/rule.hpp"
#include "diagnosis/trial_facts.hpp"
#include "model/text.hpp"

namespace ncclprobe::diagnosis {
namespace {

std::string describeDifference(const SettingDifference& difference) {
  std::vector<std::string> sides;
  for (const auto& [value, ranks] : difference.ranks_by_value) {
    sides.push_back(fmt::format("{} on {}", value ? shellQuote(*value) : "unset", describeRanks(ranks)));
  }
  return fmt::format("{} is {}", difference.key, describeList(sides));
}

Findings settingsDiffer(const Case& seen) {
  const Evidence& evidence = seen.evidence;
  const auto differences = differingSettings(evidence.ranks);
  if (differences.empty()) return {};
  Finding finding{.severity = Severity::Warning, .confidence = Confidence::Proven};
  std::set<int> odd;
  std::vector<std::string> keys;
  for (const SettingDifference& difference : differences) {
    odd.insert(difference.odd_ranks.begin(), difference.odd_ranks.end());
    keys.push_back(difference.key);
    finding.evidence.push_back(describeDifference(difference));
  }
  finding.ranks.assign(odd.begin(), odd.end());
  finding.title = fmt::format("{} {} between ranks", describeList(keys), keys.size() == 1 ? "differs" : "differ");

  const Trial* failure = evidence.firstFailure();
  const Workaround* cure = curedBy(evidence, "equal-settings");
  const bool untried = !evidence.search || (!evidence.search->finished && !evidence.search->workaround);
  if (failure != nullptr && (cure != nullptr || untried)) {
    finding.severity = Severity::Error;
    finding.confidence = cure != nullptr ? cure->confidence : Confidence::Suspect;
    if (cure != nullptr) finding.title += ", so " + describeSymptom(*failure->incident);
    for (std::string& line : describeFailureAndCure(evidence)) finding.evidence.push_back(std::move(line));
  }
  return {finding};
}

}  // namespace

std::vector<Rule> settingRules() {
  return {
      {"settings-differ", settingsDiffer},
  };
}

}  // namespace ncclprobe::diagnosis
