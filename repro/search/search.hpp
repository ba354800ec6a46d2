#pragma once

#include <functional>
#include <vector>

#include "model/evidence.hpp"

namespace ncclprobe::repro {

/// Runs trials on disjoint ranks at the same time, and gives their results in the same order. It may throw, to end the
/// search.
using RunTrials = std::function<std::vector<Trial>(const std::vector<TrialSpec>&)>;

/// Corners the evidence's first failure by experiment or, if all passed, looks for what is slow.
/// Pure: it acts only through `run`.
/// `onImproved` gets the best answer so far, each time that changes; the last call has the result.
void search(const Evidence& known, const RunTrials& run, const std::function<void(const SearchResult&)>& onImproved);

}  // namespace ncclprobe::repro
