#pragma once

#include "repro/bisect/bisect.hpp"
#include "repro/bisect/members.hpp"
#include "repro/bisect/run_reading.hpp"

namespace ncclprobe::repro {

struct FinishedRun {
  RunReading reading;
  RunLength length;
  double start_seconds = 0;  ///< How long it took to make its first NCCL call.
  bool cut_short = false;    ///< It counts as a pass although it has not ended.
};

/// Runs the command once on all members, with this change, until it fails, ends or has come far enough. The job is left
/// for the caller to stop. `onWait` is told now and then how a long run is doing.
FinishedRun runCommandOnce(Members& members, const BisectOptions& options, const CommandFacts& known,
                           const Change& change, const std::function<void(const std::string&)>& onWait);

/// How far a run must come to count as a pass, if the user has not said so.
RunLength lengthOfPass(RunLength failedAt);

}  // namespace ncclprobe::repro
