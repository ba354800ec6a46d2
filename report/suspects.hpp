#pragma once

#include <set>
#include <string>
#include <vector>

#include "model/report.hpp"

namespace ncclprobe::report {

/// Whether the finding is of a fault, so that the parts that it names are suspects.
inline bool namesSuspects(const Finding& finding) { return finding.severity != Severity::Info && !finding.untested; }

/// The parts that a report's errors and warnings name. Drawings mark them, and keep them when not everything fits.
struct Suspects {
  explicit Suspects(const Report& report);

  /// Gives all hosts in rank order, but with the suspects first.
  [[nodiscard]] std::vector<std::string> hostsByInterest() const;
  /// Gives a host's ranks, in order. If there are too many, the suspects are among those kept.
  [[nodiscard]] std::vector<const RankFacts*> ranksToShow(const Evidence& evidence, const std::string& host,
                                                          size_t most) const;

  std::set<int> ranks;
  std::set<Link> links;  ///< A finding names these, or they did not pass.
  std::set<Nic> nics;
  std::set<std::string> hosts;
  std::vector<std::string> all_hosts;
};

}  // namespace ncclprobe::report
