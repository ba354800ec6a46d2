#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "base/descriptor.hpp"
#include "base/environment.hpp"
#include "model/process.hpp"

// Reads /proc. A process that is gone, or that we may not read, gives empty results.
namespace ncclprobe::watchdog {

std::string readProcFile(const std::string& path);
/// Gives the words after "LABEL:" in a file such as status or io.
std::vector<std::string> procValues(const std::string& path, std::string_view label);
/// Gives the first of those as a number, or 0.
uint64_t procCounter(const std::string& path, std::string_view label);

struct Stat {
  std::string name;
  std::string state;
  int parent = 0;
  std::string start;
  double cpu_seconds = 0;
  double user_seconds = 0;         ///< The part of that outside the kernel.
  std::optional<ExitStatus> exit;  ///< It is known from when the process begins to end until its parent has reaped it.
};
/// Reads the file stat in the folder of a process or thread.
Stat readStat(const std::string& folder);

std::vector<int> processIds();
/// Tells whether a signal, a debugger or a frozen cgroup keeps the process from running.
bool isStopped(int pid);
/// Gives for how long its main thread has not run, or 0 if the kernel does not tell.
double secondsAsleep(int pid);
/// Tells whether it shares a namespace with us, such as "net".
bool sharesNamespace(int pid, std::string_view kind);

struct Mapping {
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t offset = 0;
  std::string path;  ///< It is empty if no file is mapped.
};
/// This and `environmentOf` block for as long as a thread that is stuck in a driver holds the process's memory lock.
std::vector<Mapping> mappingsOf(int pid);
/// Opens a regular file as the process sees it, also in a container.
Descriptor openMappedFile(int pid, const std::string& path);

/// The main thread comes first.
std::vector<int> threadIds(int pid);
/// Reads the name, state and wchan, but no frames.
ThreadDump readThread(int pid, int tid);
std::vector<ThreadDump> readThreads(int pid);

/// Identifies a process even after its pid has been reused.
struct ProcessId {
  int pid = 0;
  std::string start;
};
/// Gives the process, followed by all its descendants.
std::vector<ProcessId> processTree(int pid);
/// A zombie does not count as running.
bool isRunning(const ProcessId& process);
/// Gives the environment that the process had at exec.
Environment environmentOf(int pid);

/// Gives the paths that it has open or mapped. The cap is there because reading the mappings needs a lock that a thread
/// stuck in a driver can hold.
std::set<std::string> filesInUse(int pid, Seconds cap);

}  // namespace ncclprobe::watchdog
