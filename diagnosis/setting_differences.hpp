#pragma once

#include "model/rank.hpp"

namespace ncclprobe::diagnosis {

/// A setting that must be the same on all ranks, and is not.
struct SettingDifference {
  std::string key;
  std::map<std::optional<std::string>, std::vector<int>> ranks_by_value;
  std::optional<std::string> usual;  ///< The value of most ranks; in a tie, unset if that is one of them.
  std::vector<int> odd_ranks;        ///< Those with another value; all of them in a tie.
  /// `usual`, unless that is to unset and would expose a configuration file's value. The search makes the ranks equal
  /// with this, unless another rank's value allows less.
  std::optional<std::string> remedy;
};
std::vector<SettingDifference> differingSettings(const std::vector<RankFacts>& ranks);

}  // namespace ncclprobe::diagnosis
