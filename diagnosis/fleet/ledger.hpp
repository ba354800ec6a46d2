#pragma once

#include <set>

#include "base/clock.hpp"
#include "diagnosis/fleet/host_run.hpp"

namespace ncclprobe::diagnosis {

/// Collects the runs of any number of reports, in any order.
class FleetLedger {
 public:
  /// Takes the runs of one report.
  void add(HostRuns runs);

  struct Histories {
    std::vector<HostRuns> by_host;  ///< Each has the oldest run first, and each run once.
    int reports = 0;
  };
  Histories finish() &&;

 private:
  struct ByContent {
    bool operator()(const std::shared_ptr<const HostTraits>& one,
                    const std::shared_ptr<const HostTraits>& other) const {
      return *one < *other;
    }
  };
  using HostKey = std::pair<std::pair<bool, size_t>, std::string>;

  void joinShortNames();

  std::map<HostKey, HostRuns> runs_;
  std::set<std::shared_ptr<const HostTraits>, ByContent> traits_;  ///< Most runs have the same, so they share them.
  std::set<std::pair<size_t, std::string>> plainReports_;          ///< Each has its fingerprint and its first host.
  std::set<size_t> redactedReports_;
};

}  // namespace ncclprobe::diagnosis
