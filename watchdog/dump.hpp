#pragma once

#include <string>
#include <vector>

#include "base/clock.hpp"
#include "model/process.hpp"

// Asks a stalled process where it is: through its stacks, and through the RAS server of its NCCL.
namespace ncclprobe::watchdog {

/// Reads thread states and native stacks, and never throws. Unwinding blocks on a thread in state D, so a child does
/// it. It stops each thread for a moment, so it is only for our own workers.
/// That child is `unwinder` with the pid appended. It must call `printStacks`, and is killed at the cap.
ProcessDump dumpProcess(int pid, const std::vector<std::string>& unwinder, Seconds cap);

/// The unwinder's main function. Returns its exit code.
int printStacks(int pid);

/// Gives a loopback port that is free now, for one worker's NCCL_RAS_ADDR, or 0 if there is none.
int freeLoopbackPort();

struct RasQuery {
  int port = 0;
  std::string address = "127.0.0.1";
  bool json = false;  ///< NCCL before 2.28.7 answers in text all the same.
};

/// Gives as much of NCCL's RAS status as came within the cap. It is empty if nothing answers.
std::string queryRas(const RasQuery& query, Seconds cap);

}  // namespace ncclprobe::watchdog
