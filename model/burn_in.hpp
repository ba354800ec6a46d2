#pragma once

#include <optional>

namespace ncclprobe {

/// How far a run with --duration came. The rest of the evidence holds the worst of each figure.
struct BurnIn {
  int cycles = 0;                    ///< How often all stages ran to their end.
  double seconds = 0;                ///< How long those cycles took.
  int runs_left_out = 0;             ///< The runs of NCCL that passed and are not among the trials.
  std::optional<double> best_busbw;  ///< In GB/s. It shows how far the worst cycle fell.
};

}  // namespace ncclprobe
