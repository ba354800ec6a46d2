#pragma once

#include <ctime>
#include <memory>
#include <string>
#include <vector>

#include "model/fleet.hpp"

namespace ncclprobe::diagnosis {

/// The slowest of the parts of one sort that a run timed on a host.
struct HostRate {
  RateKind kind = RateKind::PeerCopy;
  double gbps = 0;
  std::string part;
  size_t likeness = 0;  ///< It is equal for rates that can be compared, and 0 for one that never can.
  bool shared = false;  ///< It was measured with only one set of other hosts, any of which may have set the pace.
};

/// How much of a host a run tested, or must test to show that a fault is gone.
struct Coverage {
  size_t gpus = 0;
  bool network = false;
  unsigned stages = 0;  ///< One bit for each.

  [[nodiscard]] bool covers(const Coverage& other) const {
    return gpus >= other.gpus && (network || !other.network) && (stages & other.stages) == other.stages;
  }
};

/// What the hosts of one report have in common.
struct RunOrigin {
  std::string path;
  std::string created;
  std::time_t time = 0;    ///< 0 if `created` cannot be read.
  int64_t written = 0;     ///< The file's time, which orders the reports of one second.
  size_t fingerprint = 0;  ///< It is the same for all copies of a report, redacted or not.
  RunKind kind = RunKind::Probe;
  bool probed = false;  ///< It tested its hosts. The other reports only observe a job that ran on them.
  bool simulated = false;
  bool redacted = false;
  std::string setup;  ///< It is equal for runs that were started in the same way.

  /// Hosts are compared only if this is equal for them: real with real, and aliases only within their report.
  [[nodiscard]] std::pair<bool, size_t> realm() const { return {simulated, redacted ? fingerprint : 0}; }
};

/// All that one report says of one host.
struct HostRun {
  std::shared_ptr<const RunOrigin> origin;
  std::string host;
  std::string node;
  std::string hardware;  ///< Its GPU model and board.
  Status status = Status::Untested;
  std::string finding;
  std::string why;
  bool blamed = false;
  std::vector<std::string> nodes_at_fault;
  Coverage tested;
  Coverage to_clear;  ///< It is set if the host is blamed.
  std::vector<HostRate> rates;
  std::shared_ptr<const HostTraits> traits;  ///< Only a probe's run has them.
};
using HostRuns = std::vector<HostRun>;

/// Splits a report by host.
HostRuns hostRunsOf(const Report& report, std::map<std::string, HostTraits> traits, const std::string& path = "",
                    int64_t written = 0);

}  // namespace ncclprobe::diagnosis
