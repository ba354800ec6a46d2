#pragma once

#include <vector>

#include "model/fleet.hpp"

namespace ncclprobe::diagnosis {

/// With fewer hosts, one cannot tell which of them is the odd one.
inline constexpr size_t kFewestLikeHosts = 4;

/// The middle and the scatter of some rates. Neither is moved by a few that are far off.
class UsualRate {
 public:
  /// There must be a rate, and all must be above 0.
  explicit UsualRate(std::vector<double> rates);

  [[nodiscard]] size_t count() const { return count_; }
  [[nodiscard]] double median() const { return median_; }
  /// A rate is slow if it is far below the median, both as a share and beside the scatter. If only the first holds, it
  /// is unclear.
  [[nodiscard]] Standing judge(double rate) const;

 private:
  size_t count_;
  double median_;
  double scatter_ = 0;  ///< It estimates the standard deviation, as a share of the median.
};

}  // namespace ncclprobe::diagnosis
