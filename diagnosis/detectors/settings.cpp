// NCCL's settings: ranks that disagree, and values that do harm.
#include <fmt/core.h>

#include <set>

#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/host/tested_host.hpp"
#include "diagnosis/failure.hpp"
#include "diagnosis/setting_differences.hpp"
#include "knowledge/settings.hpp"
#include "knowledge/tuning_list.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace {

std::string describeDifference(const SettingDifference& difference) {
  std::vector<std::string> sides;
  for (const auto& [value, ranks] : difference.ranks_by_value) {
    sides.push_back(fmt::format("{} on {}", value ? shellQuote(*value) : "unset", describeRanks(ranks)));
  }
  return fmt::format("{} is {}", difference.key, describeList(sides));
}

Candidates settingsDiffer(const Evidence& evidence) {
  const auto differences = differingSettings(evidence.ranks);
  if (differences.empty()) return {};
  Candidate finding{.severity = Severity::Warning, .confidence = Confidence::Proven};
  std::set<int> odd;
  std::vector<std::string> keys;
  for (const SettingDifference& difference : differences) {
    odd.insert(difference.odd_ranks.begin(), difference.odd_ranks.end());
    keys.push_back(difference.key);
    finding.evidence.push_back(describeDifference(difference));
    const auto fromFile = std::ranges::find_if(evidence.ranks, [&](const RankFacts& rank) {
      return !rank.settings.contains(difference.key) && rank.setting(difference.key);
    });
    if (fromFile != evidence.ranks.end()) {
      finding.evidence.push_back(fmt::format("on {}, it comes from nccl.conf", fromFile->host));
    }
  }
  finding.ranks.assign(odd.begin(), odd.end());
  finding.title = fmt::format("{} {} between ranks", describeList(keys), keys.size() == 1 ? "differs" : "differ");

  const Trial* failure = evidence.firstFailure();
  const Workaround* cure = curedBy(evidence, knowledge::kEqualSettings);
  const bool untried = !evidence.search || (!evidence.search->finished && !evidence.search->workaround);
  if (failure != nullptr && (cure != nullptr || untried)) {
    finding.severity = Severity::Error;
    finding.confidence = cure != nullptr ? cure->confidence : Confidence::Suspect;
    if (cure != nullptr) finding.title += ", so " + describeSymptom(*failure->incident);
    for (std::string& line : describeFailureAndCure(evidence)) finding.evidence.push_back(std::move(line));
  }
  const auto narrowsMost = [&](const SettingDifference& difference) {
    const auto set = cure->change.settings.find(difference.key);
    return set != cure->change.settings.end() && set->second != difference.remedy;
  };
  if (cure != nullptr && std::ranges::any_of(differences, narrowsMost))
    finding.evidence.emplace_back(
        "only the most restrictive value was tried, so the feature that it turns off may be at fault too");
  return {finding};
}

/// Lists each distinct KEY=VALUE that NCCL sees, and the ranks that have it.
std::map<std::pair<std::string, std::string>, std::vector<int>> valuesInUse(const Evidence& evidence) {
  std::map<std::pair<std::string, std::string>, std::vector<int>> ranksByValue;
  for (const RankFacts& rank : evidence.ranks) {
    for (const auto& entry : rank.settings) {
      if (entry.first.starts_with("NCCL_")) ranksByValue[entry].push_back(rank.rank);
    }
    for (const auto& entry : rank.identity.process.file_settings) {
      if (!rank.settings.contains(entry.first)) ranksByValue[entry].push_back(rank.rank);
    }
  }
  return ranksByValue;
}

bool isOneOf(const std::string& word, std::string_view choices) { return std::ranges::count(words(choices), word) > 0; }

/// Says why NCCL cannot use the value. It is empty if NCCL can, or if we do not know the setting.
std::string objectionTo(const std::string& key, const std::string& value) {
  const knowledge::Form form = knowledge::formOf(key);
  if (form == knowledge::Form::List) {
    const std::string word = knowledge::TuningList(key, value).unknown_word;
    return word.empty() ? "" : fmt::format("NCCL does not know '{}'", word);
  }
  if (value.empty() || contains("0123456789-", value.substr(0, 1))) return {};
  if (form == knowledge::Form::Level) {
    return isOneOf(value, knowledge::kLevels) ? "" : "NCCL ignores it: use a level such as PIX, in upper case";
  }
  const bool isSwitch = form == knowledge::Form::Disables || form == knowledge::Form::Enables;
  return isSwitch && !isOneOf(lowerCase(value), "false no off") ? "NCCL reads that as 0: use 1 or 0" : "";
}

Candidates badSetting(const Evidence& evidence) {
  for (const auto& [setting, ranks] : valuesInUse(evidence)) {
    const auto& [key, value] = setting;
    const std::string objection = objectionTo(key, value);
    if (objection.empty()) continue;
    Candidate finding =
        warning(fmt::format("{}={}: {}", key, shellQuote(value), objection), {"set on " + describeRanks(ranks)});
    if (ranks.size() < evidence.ranks.size()) finding.ranks = ranks;
    const auto refusal = failureShows(evidence, {"bad-setting"});
    return {refusal ? blamed(finding, evidence, Confidence::Proven, refusal) : finding};
  }
  return {};
}

Candidates ll128Forced(const Evidence& evidence) {
  const auto& ranks = evidence.ranks;
  const auto rank = std::ranges::find_if(
      ranks, [](const RankFacts& one) { return knowledge::forcesLl128(one.setting("NCCL_PROTO").value_or("")); });
  if (rank == ranks.end()) return {};
  const Candidate finding = note(fmt::format("NCCL_PROTO={} forces LL128, which gives wrong data on some hardware",
                                             shellQuote(rank->setting("NCCL_PROTO").value_or(""))));
  const Trial* failure = recurringFailure(evidence);
  if (failure == nullptr || failure->incident->stage != Stage::Collective || failure->outcome == Outcome::Error)
    return {finding};
  return {blamedUnlessExplained(finding, evidence,
                                failure->outcome == Outcome::Corrupt ? Confidence::Likely : Confidence::Suspect)};
}

}  // namespace

Detectors settingDetectors() {
  return {{"settings-differ", settingsDiffer}, {"bad-setting", badSetting}, {"ll128", ll128Forced}};
}

}  // namespace ncclprobe::diagnosis
