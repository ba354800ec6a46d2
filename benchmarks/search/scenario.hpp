#pragma once

#include <set>
#include <string>

#include "benchmarks/search/model_cluster.hpp"

namespace ncclprobe::benchmark {

/// A random cluster with one or two faults, and the right answer.
struct Scenario {
  int hosts = 1;
  int ranks_per_host = 2;
  std::vector<ModelFault> faults;
  std::set<std::string> culprits;  ///< As `nameOf` spells them.
};

/// `chance` is that of every fault.
Scenario randomScenario(uint64_t seed, double chance, int mostRanks);

/// "gpu 5", "host host3", "link 2->3", "hosts host0 host7", "either host0 host1"; empty for nobody.
std::string nameOf(const Culprit& culprit);

}  // namespace ncclprobe::benchmark
