#pragma once

#include "diagnosis/rules/host/site.hpp"

// Why CUDA does not start for a rank. Each rank has one answer, so that no generic finding stands beside a specific
// one.
namespace ncclprobe::diagnosis {

enum class Lack {
  Nothing,
  Hardware,
  VisibleGpu,
  MigDevice,
  LostGpu,
  DriverLibrary,
  MatchingDriver,
  FabricManager,
  DriverForUser,   ///< It is too old for the user's CUDA.
  DriverForProbe,  ///< It is too old for ours only.
  WorkingDriver,
};

Lack lackOf(const HostFacts& host, const RankFacts& rank);

/// The CUDA runtime that the user's job would load; where that is open, the oldest. Null if there is none.
const Library* usersRuntime(const HostFacts& host);

/// CUDA's error, and the CUDA_VISIBLE_DEVICES that the rank had.
std::vector<std::string> describeCudaError(const RankFacts& rank);

/// A proven error for the site's ranks that lack this, if there are any. It has no title yet.
Observation ranksThatLack(const Site& site, Lack lack);

}  // namespace ncclprobe::diagnosis
