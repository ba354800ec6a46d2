#pragma once

#include <functional>

#include "repro/search/subset_trials.hpp"

namespace ncclprobe::repro {

/// Finds the GPUs, links and hosts without which `failure` does not happen, one after the other, and runs what is left.
/// It keeps `result`'s culprits, remainders and tally up to date. Returns the failed trial with the fewest ranks.
Trial findCulprits(const Evidence& known, const RunTrials& run, const Trial& failure, SearchResult& result,
                   const std::function<void()>& onImproved);

/// Adds to `result` those of a passed trial's GPUs, links and hosts that are slow beside their peers.
void findSlowParts(const Evidence& known, const RunTrials& run, const Trial& passed, SearchResult& result,
                   const std::function<void()>& onImproved);

/// The first remainder that `findCulprits` runs without these culprits.
Ranks ranksLeft(const Evidence& known, const Ranks& ranks, const std::vector<Culprit>& culprits);

/// What `findSlowParts` runs if nothing is slow.
std::vector<TrialSpec> groupsToTime(const Evidence& known, const TrialSpec& whole);

}  // namespace ncclprobe::repro
