#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/attachment.hpp"
#include "model/burn_in.hpp"
#include "model/calls.hpp"
#include "model/command.hpp"
#include "model/host.hpp"
#include "model/job_activity.hpp"
#include "model/link.hpp"
#include "model/logs.hpp"
#include "model/plan.hpp"
#include "model/process.hpp"
#include "model/rank.hpp"
#include "model/search.hpp"

namespace ncclprobe {

/// Ranks whose threads stood at the same places.
struct StackGroup {
  Stage stage = Stage::Collective;
  std::vector<int> ranks;
  ProcessDump process;  ///< The dump of the first of these ranks.
};

enum class Interruption { Running, Signal, Budget, ContactLost, MpiStalled, InternalError, MemberAbsent };
NCCLPROBE_NAMES(Interruption, "running", "signal", "budget", "contact-lost", "mpi-stalled", "internal-error",
                "member-absent");

struct EarlyEnd {
  Interruption reason = Interruption::Running;
  std::string detail;
  std::vector<RankGroup> last_steps;
};

/// All that a run saw or a reader found. Diagnosis needs nothing else.
struct Evidence {
  std::optional<Plan> plan;      ///< Empty when nothing was run.
  std::vector<RankFacts> ranks;  ///< The ranks under test, in order.
  std::vector<HostFacts> hosts;
  NetworkFacts network;
  std::map<std::string, Outcome> stages;  ///< The outcome of each stage that ran, by its key.
  /// Each stage's own result, encoded, by its key. stageResult() in schema/fields.hpp gives it back with its type.
  std::map<std::string, std::string> stage_results;
  std::vector<Incident> incidents;  ///< Failures outside NCCL. A trial holds its own incident.
  std::vector<LinkResult> links;
  std::vector<Measurement> measurements;  ///< Measured with the user's own set-up.
  std::vector<Trial> trials;
  std::optional<SearchResult> search;
  std::vector<StackGroup> stacks;  ///< Taken at the first failure of each stage.
  std::vector<int> unkillable_ranks;
  std::optional<EarlyEnd> early_end;
  std::optional<LogFacts> logs;    ///< Read from the analyzed text, or from the first trial that failed.
  std::optional<JobCalls> calls;   ///< The calls of a job that was watched or left dumps. They are not saved.
  std::optional<JobActivity> job;  ///< What a report shows of that job, if it was watched or attached to.
  std::optional<ReplayFacts> replay;
  std::optional<BurnIn> burn_in;
  std::optional<CommandFacts> command;  ///< It is set if the trials are runs of the user's own command.
  std::string first_warning;            ///< NCCL's first warning, as a whole line.
  std::string nccl_build;               ///< NCCL's own name for its build, such as "2.27.7+cuda12.9".
  std::vector<Attachment> attachments;  ///< Not in the JSON form.

  /// The stages to list in a report, in order, whether or not they ran.
  [[nodiscard]] std::vector<Stage> allStages() const { return plan ? plan->all_stages : Plan{}.all_stages; }
  [[nodiscard]] std::optional<Outcome> outcomeOf(Stage stage) const;
  /// The first trial of the user's own set-up that failed, or null.
  [[nodiscard]] const Trial* firstFailure() const;
  /// The lowest bus bandwidth, in GB/s, of the runs of the user's own set-up. It is empty if one of them failed.
  [[nodiscard]] std::optional<double> ownBusbw() const;
  /// Null for a host that preflight did not read.
  [[nodiscard]] const HostFacts* findHost(std::string_view name) const;
  /// The distinct hosts of these ranks, in order.
  [[nodiscard]] std::vector<std::string> hostsOf(const std::vector<int>& launchRanks) const;
};

}  // namespace ncclprobe
