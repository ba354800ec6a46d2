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
  double rated_gbps = 0;      ///< What the hardware says of this path, or 0.
  int failures = 0;           ///< How many tests of it failed.
  bool intermittent = false;  ///< It failed, and passed when it was tested again.

  /// The rate of the fastest copy method.
  [[nodiscard]] double bestGbps() const;
  /// Whether it may have peer access, but has no result. A worker's death is no result.
  [[nodiscard]] bool untested() const {
    return (outcome == Outcome::NotApplicable && access != PeerAccess::Unsupported) || outcome == Outcome::Crash;
  }
};

/// So many partners that fail with one GPU are no chance meeting of bad links, so its other links need no test.
inline constexpr size_t kPartnersToBlameGpu = 4;

/// One GPU's copies to and from pinned host memory.
struct HostCopy {
  int rank = 0;
  double to_host_gbps = 0;
  double from_host_gbps = 0;
  double rated_gbps = 0;  ///< What the hardware says of its PCIe path, or 0.
  bool slow = false;
  std::string note;  ///< What it is slow beside.
};

/// The p2p stage's own result. Its links stand in the evidence itself.
struct HostCopies {
  static constexpr Stage kStage = Stage::P2p;
  std::vector<HostCopy> gpus;
};

}  // namespace ncclprobe
