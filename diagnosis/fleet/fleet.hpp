#pragma once

#include "diagnosis/fleet/ledger.hpp"

namespace ncclprobe::diagnosis {

inline constexpr Seconds kStaleAfter = std::chrono::days(7);
/// A host that is slower than its peers in so many runs in a row is proven slow, and is excluded.
inline constexpr int kRunsToProveSlow = 3;

/// Gives one row for each host. A host that is slower than its peers is degraded.
Fleet judgeFleet(FleetLedger ledger, std::time_t now, Seconds staleAfter = kStaleAfter);

/// Gives the table for a run's own report, or null for a run on one host that is no burn-in. It has the worst hosts
/// first and a bounded length, and its statuses follow from the run's verdict alone.
std::shared_ptr<const Fleet> hostTableOf(const Report& report, std::map<std::string, HostTraits> traits);

}  // namespace ncclprobe::diagnosis
