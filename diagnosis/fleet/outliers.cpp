#include "diagnosis/fleet/outliers.hpp"

#include <algorithm>
#include <cmath>

namespace ncclprobe::diagnosis {
namespace {

constexpr double kLeastShortfall = 0.13;
constexpr double kLeastDeviations = 3.5;  // This is Iglewicz and Hoaglin's limit for the modified z-score.
constexpr double kCertainShortfall = 0.5;
constexpr double kDeviationPerMad = 1.4826;

double nthSmallest(std::vector<double>& values, size_t n) {
  std::ranges::nth_element(values, values.begin() + static_cast<ptrdiff_t>(n));
  return values[n];
}

}  // namespace

// Faults only ever slow a host down. So of two middle rates the higher one counts, and of two middle deviations the
// lower. Even half of the hosts can then be slow and stand out.
UsualRate::UsualRate(std::vector<double> rates) : count_(rates.size()), median_(nthSmallest(rates, count_ / 2)) {
  for (double& rate : rates) rate = std::abs(rate / median_ - 1);
  scatter_ = kDeviationPerMad * nthSmallest(rates, (count_ - 1) / 2);
}

Standing UsualRate::judge(double rate) const {
  const double shortfall = 1 - rate / median_;
  if (shortfall < kLeastShortfall) return Standing::Usual;
  return shortfall >= std::min(kLeastDeviations * scatter_, kCertainShortfall) ? Standing::Slow : Standing::Unclear;
}

}  // namespace ncclprobe::diagnosis
