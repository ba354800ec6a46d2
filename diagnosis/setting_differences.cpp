#include "diagnosis/setting_differences.hpp"

#include <algorithm>
#include <set>

#include "knowledge/settings.hpp"

namespace ncclprobe::diagnosis {
namespace {

SettingDifference compareSetting(const std::string& key, const std::vector<RankFacts>& ranks) {
  SettingDifference difference{.key = key};
  for (const RankFacts& rank : ranks) difference.ranks_by_value[rank.setting(key)].push_back(rank.rank);
  const auto count = [](const auto& entry) { return entry.second.size(); };
  const auto usual = std::ranges::max_element(difference.ranks_by_value, {}, count);
  const bool tie = std::ranges::count(difference.ranks_by_value, usual->second.size(), count) > 1;
  difference.usual = usual->first;
  difference.remedy = usual->first;
  for (const RankFacts& rank : ranks) {
    if (tie || rank.setting(key) != difference.usual) difference.odd_ranks.push_back(rank.rank);
    if (!difference.remedy) difference.remedy = lookup(rank.identity.process.file_settings, key);
  }
  return difference;
}

}  // namespace

std::vector<SettingDifference> differingSettings(const std::vector<RankFacts>& ranks) {
  std::set<std::string> keys;
  for (const RankFacts& rank : ranks) {
    for (const Environment* source : {&rank.settings, &rank.identity.process.file_settings}) {
      for (const auto& [key, value] : *source) {
        if (key.starts_with("NCCL_")) keys.insert(key);
      }
    }
  }
  std::vector<SettingDifference> differences;
  for (const std::string& key : keys) {
    const knowledge::Setting* row = knowledge::findSetting(key);
    if (row != nullptr && row->agreement == knowledge::Agreement::MayDiffer) continue;
    SettingDifference difference = compareSetting(key, ranks);
    // A value that was masked as a secret can be neither compared nor set.
    if (difference.ranks_by_value.contains("(removed)")) continue;
    if (difference.ranks_by_value.size() > 1) differences.push_back(std::move(difference));
  }
  return differences;
}

}  // namespace ncclprobe::diagnosis
