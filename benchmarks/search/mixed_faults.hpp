#pragma once

#include <string>

#include "benchmarks/search/model_cluster.hpp"

namespace ncclprobe::benchmark {

/// A random cluster with up to three faults of any kind, size and rate, which may overlap or lie where no ring goes.
struct MixedScenario {
  uint64_t seed = 0;
  int hosts = 1;
  int ranks_per_host = 2;
  std::vector<ModelFault> faults;
  double kill_chance = 0;
  bool rated = false;
  int hosts_per_rack = 1;
  int most_rounds = INT32_MAX;

  [[nodiscard]] ModelCluster cluster() const;
};

MixedScenario mixedScenario(uint64_t seed, int mostRanks);
std::string describe(const MixedScenario& scenario);

}  // namespace ncclprobe::benchmark
