#pragma once

#include "model/search.hpp"

// How likely it is that a change without any effect looks like a cure.
namespace ncclprobe::repro {

/// The share of the belief that goes, before any run, to each explanation of why a change always passes.
struct Prior {
  double steady = 0;  ///< Without the change, every run fails.
  double rare = 0;    ///< Without it, runs fail at some unknown rate.
};

/// An upper bound on the odds that changes without effect give one of them `passes` passes and no failure, beside these
/// runs `without` it. If the priors of all changes add up to 1 at most, it holds for the whole search, however the runs
/// were chosen and whenever they stop.
double luckOfCure(int passes, Tally without, Prior prior);

/// How many runs it takes to see, with these odds, a fault that has failed so many of these runs.
int runsToSee(Tally seen, double odds);

}  // namespace ncclprobe::repro
