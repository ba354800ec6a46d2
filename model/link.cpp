#include "model/link.hpp"

#include <algorithm>

namespace ncclprobe {

double LinkResult::bestGbps() const {
  double best = 0;
  for (const auto& [method, rate] : gbps) best = std::max(best, rate);
  return best;
}

}  // namespace ncclprobe
