#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/finding.hpp"
#include "model/trial.hpp"

namespace ncclprobe {

/// One directed pair of the p2p stage.
struct LinkResult {
  Link link{};
  Outcome outcome = Outcome::NotApplicable;  ///< Not applicable without peer access, or if untested.
  PeerAccess access = PeerAccess::Unknown;
  std::map<std::string, double> gbps;  ///< By copy method, for the large size.
  double staged_gbps = 0;              ///< The same copy through host memory.
  std::vector<CopyResult> wrong;       ///< The copies that delivered wrong data.
  std::string note;

  /// The rate of the fastest copy method.
  [[nodiscard]] double bestGbps() const;
};

}  // namespace ncclprobe
