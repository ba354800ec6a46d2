#pragma once

#include <filesystem>
#include <functional>

#include "launch/launcher.hpp"
#include "model/observer.hpp"

namespace ncclprobe::repro {

struct BisectOptions {
  std::vector<std::string> command;
  std::optional<double> pass_after;
  std::optional<double> stall_timeout;
  std::optional<double> init_timeout;
  double budget = 3600;
  double join_timeout = 600;
  int tries = 3;                       ///< How often a command that does not fail is run.
  std::vector<std::string> nccl_libs;  ///< The builds of NCCL that the user wants tried.
};

/// All that a member needs to take part in a search.
struct BisectSetup {
  BisectOptions options;
  launch::Launch launch;
  Environment environment;
  std::filesystem::path recorder_library;
  bool has_own_profiler = false;
  std::vector<std::string> sampler;  ///< As in SampleRequest.
  std::vector<std::string>
      keeper;                      ///< It runs watchdog::keepJob on what follows: a value of LD_PRELOAD, and a command.
  ProcessFacts process;            ///< What this host's files tell NCCL.
  std::vector<Library> libraries;  ///< This host's copies of NCCL.
  std::optional<Evidence> earlier;  ///< On the first member, the search that is to be resumed.
};

/// Runs this member's part of the search and ends the process, with the same code on all members that are in touch.
[[noreturn]] void bisect(const BisectSetup& setup, Observer& observer);

/// Gives the unfinished search that a folder holds, if any.
std::optional<Evidence> unfinishedSearchIn(const std::filesystem::path& folder);

}  // namespace ncclprobe::repro
