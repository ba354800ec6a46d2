#pragma once

#include <cstdint>

#include "model/data_type.hpp"

namespace ncclprobe::collectives {

/// Names a run of elements that any rank can compute: one rank's input, or the reduction of all ranks' inputs.
struct PatternSpec {
  static constexpr int kReduced = -1;

  DataType type = DataType::Float;
  ReduceOp op = ReduceOp::Sum;
  bool for_reduction = false;  ///< Otherwise the data is only moved, and uses every bit.
  int rank = 0;                ///< Whose input, or kReduced.
  int ranks = 1;
  uint64_t seed = 0;
  uint64_t first = 0;  ///< The index of the first element.
  uint64_t count = 0;
};

}  // namespace ncclprobe::collectives
