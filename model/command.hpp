#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/environment.hpp"
#include "model/finding.hpp"

namespace ncclprobe {

/// How far a run of the user's command came.
struct RunLength {
  uint64_t calls = 0;  ///< The NCCL calls of all its ranks together.
  double seconds = 0;  ///< From its first NCCL call to its last progress.
};

/// One process of `bisect`, which runs the command on its host.
struct MemberFacts {
  std::string host;
  Environment settings;                ///< The NCCL variables that it passes on to the command.
  std::vector<std::string> job_hosts;  ///< What the command's ranks call their host, which a container can change.
};

/// What `bisect` knows of the user's command. With the trials, it is enough to resume a search.
struct CommandFacts {
  std::string line;  ///< Secrets are masked.
  std::vector<MemberFacts> members;
  std::optional<double> pass_after;
  std::vector<Finding> faults;      ///< The diagnosis of the first run that failed.
  std::string unseen;               ///< What the recorder could not see of the runs that passed.
  bool own_fault = false;           ///< The fault was the job's own doing, so no setting was tried.
  std::string stalled_in;           ///< The sign of the transport in which that run stood still, if that is known.
  RunLength failed_at;              ///< The furthest that a run came before it failed in that way.
  double start_seconds = 0;         ///< How long that run took to make its first NCCL call.
  bool cut_short = false;           ///< Some run counted as a pass before it had ended by itself.
  std::string folder;               ///< The report's folder, from which the search can be resumed. It is not saved.
  std::optional<Finding> obstacle;  ///< What made the runs useless for a search.
};

}  // namespace ncclprobe
