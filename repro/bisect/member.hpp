#pragma once

#include "repro/bisect/bisect.hpp"
#include "repro/bisect/messages.hpp"
#include "repro/workers/stopping.hpp"

namespace ncclprobe::repro {

struct Dismissal {
  int exit_code = 0;
  std::string verdict;
  bool heard = false;  ///< If false, the coordinator was lost, and the code is the last that it had sent.
};

/// Runs the command on this host whenever the coordinator says so. When it returns, nothing of the job is left.
Dismissal serveOrders(const BisectSetup& setup, MemberRouter& router, StopSignals& signals, ExitTimer& exitTimer);

}  // namespace ncclprobe::repro
