#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/evidence.hpp"
#include "model/finding.hpp"

namespace ncclprobe {

/// Numbered as the exit codes.
enum class Status { Healthy, Degraded, Failed, Untested };
NCCLPROBE_NAMES(Status, "healthy", "degraded", "failed", "untested");

inline int exitCode(Status status) { return static_cast<int>(status); }
/// A failure is worse than no result, which is worse than a slow part.
inline int gravityOf(Status status) { return status == Status::Failed ? 4 : static_cast<int>(status); }

struct Reproducer {
  std::vector<int> ranks;
  uint64_t bytes = 0;
  std::string command;
  std::string nccl_tests;          ///< Its equivalent, for a vendor. That one was not run.
  std::vector<std::string> calls;  ///< Of a replay: the few that still fail, in words.
  std::string where;               ///< On which hosts to run the command, if it cannot say so itself.
};

/// Something that the user can do right now to get the job running.
struct Action {
  std::string what;                   ///< "leave gpu07 out", or empty if the commands say it all.
  std::vector<std::string> commands;  ///< Each is a line that can be pasted.
  std::string result;                 ///< What was seen when this was tried, and what it costs in speed.
  std::vector<std::string> caveats;   ///< What it leaves broken or untested.
};

struct Verdict {
  Status status = Status::Untested;
  std::vector<Finding> findings;  ///< The most important first.
  std::optional<Workaround> workaround;
  std::optional<Reproducer> reproducer;
  std::vector<Action> actions;  ///< The best first. They follow from the rest of the report, and are not saved.
};

/// One of several jobs in the input of `analyze`.
struct JobSummary {
  std::string name;  ///< Its first text, with the line if it starts further down.
  Status status = Status::Untested;
  bool restarted = false;  ///< Another attempt followed, so its status does not count.
  std::vector<std::string> hosts;
};

struct Fleet;

/// report.json: one flat object of these fields, the verdict's and the evidence's.
struct Report {
  static constexpr int kSchema = 1;

  int schema = kSchema;
  std::string version;
  std::string created;  ///< UTC, as in ISO 8601.
  bool simulated = false;
  bool complete = false;
  bool redacted = false;
  std::vector<std::string> omitted;  ///< What was left out to fit a bundle.
  std::vector<std::string> files;    ///< What we wrote beside report.json.
  std::vector<JobSummary> jobs;      ///< If there were several. The evidence is then that of the worst.
  Verdict verdict;
  Evidence evidence;
  std::shared_ptr<const Fleet> host_table;  ///< It is set for a run over several hosts, and for a burn-in.
};

/// One thing that is not the same in two reports, on all the hosts or ranks where it changed alike.
struct Difference {
  std::string topic;
  std::string what;
  std::string good;
  std::string bad;
  std::string where;  ///< It is empty if the change is everywhere.
};

}  // namespace ncclprobe
