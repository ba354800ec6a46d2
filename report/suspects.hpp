#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "model/report.hpp"

namespace ncclprobe::report {

/// What a report's errors and warnings point at: what to mark, and what to keep when not all fits.
struct Suspects {
  explicit Suspects(const Report& report);

  /// Every host: the suspects first, and otherwise in rank order.
  [[nodiscard]] std::vector<std::string> hostsByInterest() const;
  /// A host's ranks, in order. If there are too many, the suspects are among those kept.
  [[nodiscard]] std::vector<const RankFacts*> ranksToShow(const Evidence& evidence, const std::string& host,
                                                          size_t most) const;

  std::set<int> ranks;
  std::set<Link> links;  ///< Those that a finding names, or that did not pass.
  std::set<std::string> hosts;
  std::vector<std::string> all_hosts;
};

}  // namespace ncclprobe::report
