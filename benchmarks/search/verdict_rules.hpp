#pragma once

#include <string>
#include <vector>

#include "benchmarks/search/mixed_faults.hpp"

// The rules for a verdict, as properties that a scenario's true faults can check.
namespace ncclprobe::benchmark {

/// Why a faulty system was HEALTHY.
enum class Pass {
  NotHealthy,   ///< It was not, or it had no fault.
  Disclosed,    ///< The verdict says that the faulty part was not tested, or its speed not judged.
  NeverStruck,  ///< The faulty part was tested, and its intermittent fault happened in no run.
  Silent,
};

struct Audit {
  int proven_claims = 0;
  std::vector<std::string> wrong_claims;  ///< Proven, and not true.
  Pass pass = Pass::NotHealthy;
  bool false_alarm = false;  ///< Nothing was wrong and no worker was killed, yet it was not HEALTHY.
  bool fault_lost = false;   ///< A steady fault is left without the culprits, and the verdict does not say so.
  int rounds = 0;
};

/// Probes the scenario's cluster, and holds the verdict against its faults.
Audit audit(const MixedScenario& scenario);

}  // namespace ncclprobe::benchmark
