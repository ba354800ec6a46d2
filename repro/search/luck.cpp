#include "repro/search/luck.hpp"

#include <algorithm>
#include <cmath>

namespace ncclprobe::repro {

// It is the inverse of a likelihood ratio, which Ville's inequality bounds. The numerator is that of the one failure
// rate which fits all runs best.
double luckOfCure(int passes, Tally without, Prior prior) {
  const double failures = without.failures;
  const double spared = without.runs - without.failures;
  const double runs = without.runs + passes;
  if (failures == 0 || passes == 0) return 1;
  const double byChance = failures * std::log(failures / runs) + (runs - failures) * std::log(1 - failures / runs);
  double atSomeRate = -std::log(without.runs + 1.0);  // This becomes the logarithm of a beta function.
  for (int failure = 1; failure <= without.failures; ++failure) atSomeRate -= std::log((spared + failure) / failure);
  const double ratio = (spared == 0 ? prior.steady * std::exp(std::min(-byChance, 700.0)) : 0) +
                       prior.rare * std::exp(std::min(atSomeRate - byChance, 700.0));
  return std::min(1.0, 1 / ratio);
}

int runsToSee(Tally seen, double odds) {
  if (seen.failures == seen.runs) return 1;
  // The true rate may be lower than the measured one, so the chance of a miss is averaged over all rates.
  constexpr int kMost = 1000;
  const double spared = seen.runs - seen.failures + 1;
  int runs = 0;
  for (double missed = 1; missed > 1 - odds && runs < kMost; ++runs) missed *= (spared + runs) / (seen.runs + 2 + runs);
  return runs;
}

}  // namespace ncclprobe::repro
