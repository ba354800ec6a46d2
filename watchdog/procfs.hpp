#pragma once

#include <set>
#include <string>
#include <vector>

#include "model/clock.hpp"
#include "model/process.hpp"

// What /proc says about any process. One that is gone, or not ours to read, gives empty results.
namespace ncclprobe::watchdog {

/// The main thread first.
std::vector<int> threadIds(int pid);
/// Name, state and wchan, without frames.
ThreadDump readThread(int pid, int tid);
std::vector<ThreadDump> readThreads(int pid);

/// The paths that it has open or mapped. Reading the mappings waits for a lock that a thread stuck in a driver can
/// hold, hence the cap.
std::set<std::string> filesInUse(int pid, Seconds cap);

}  // namespace ncclprobe::watchdog
