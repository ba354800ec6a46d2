#pragma once

#include <vector>

#include "repro/search/subset_trials.hpp"

namespace ncclprobe::repro {

/// A claim about a culprit, with the small set of ranks that fails and the similar sets that pass.
struct Hypothesis {
  Culprit culprit;
  Ranks reproducer;
  std::vector<Ranks> controls;  ///< For each part of the culprit, the reproducer with another in that part's place.
};

enum class Proof {
  Stands,    ///< The culprit now has its confidence and its tallies.
  Refuted,   ///< A control failed after all.
  Replaced,  ///< The suspect passed with another partner, so the hypothesis is now about it and its partner together.
};

/// Tries a suspect with further partners from among `all`, and runs it beside its controls until luck is ruled out.
/// `attempt` counts the hypotheses about this failure, from 1.
Proof prove(const Evidence& known, const Ranks& all, SubsetTrials& subsets, Hypothesis& hypothesis, int attempt);

}  // namespace ncclprobe::repro
