// The limits of the run itself.
#include <fmt/core.h>

#include "diagnosis/catalogue.hpp"
#include "model/text.hpp"

namespace ncclprobe::diagnosis {
namespace {

Findings endedBy(const Case& seen, std::initializer_list<Interruption> reasons, const std::string& title) {
  const auto& end = seen.evidence.early_end;
  if (!end || std::ranges::count(reasons, end->reason) == 0) return {};
  Finding finding{.severity = Severity::Warning,
                  .confidence = Confidence::Proven,
                  .title = title + ": " + end->detail,
                  .untested = true};
  for (const RankGroup& group : end->last_steps) finding.evidence.push_back(describe(group));
  return {finding};
}

Findings contactLost(const Case& seen) { return endedBy(seen, {Interruption::ContactLost}, "lost contact"); }
Findings mpiStalled(const Case& seen) { return endedBy(seen, {Interruption::MpiStalled}, "MPI hangs at its start"); }
Findings endedEarly(const Case& seen) {
  return endedBy(seen, {Interruption::Running, Interruption::Signal, Interruption::Budget, Interruption::InternalError},
                 "the run did not finish");
}

Findings unkillable(const Case& seen) {
  const std::vector<int>& ranks = seen.evidence.unkillable_ranks;
  if (ranks.empty()) return {};
  return {{.confidence = Confidence::Proven,
           .title = "SIGKILL did not end the worker of " + describeRanks(ranks),
           .ranks = ranks}};
}

Findings singleRank(const Case& seen) {
  if (seen.evidence.ranks.size() != 1 || seen.evidence.outcomeOf(Stage::Preflight) != Outcome::Pass) return {};
  return {{.severity = Severity::Info,
           .confidence = Confidence::Proven,
           .title = "with one rank, no communication was tested"}};
}

Findings workloadSkipped(const Case& seen) {
  const std::vector<Trial>& trials = seen.evidence.trials;
  if (trials.empty() || trials.front().note.empty()) return {};
  const bool nothingRan = trials.front().outcome == Outcome::NotApplicable;
  return {{.severity = nothingRan ? Severity::Warning : Severity::Info,
           .confidence = Confidence::Proven,
           .title = "not run: " + trials.front().note,
           .untested = nothingRan}};
}

}  // namespace

std::vector<Cause> runCauses() {
  return {
      {"worker-unkillable", Scope::Host, "A process outlives SIGKILL",
       "It is stuck inside the kernel, most often in the GPU driver.", "reboot the host", unkillable},
      {"contact-lost", Scope::Fabric, "The ranks lost contact with each other",
       "A supervisor died or froze, or MPI's network failed. Silence does not show which side is at fault, so nobody "
       "is blamed.",
       "run it again; if it recurs, look at the launcher's messages and at the network between the hosts", contactLost},
      {"mpi-stalled", Scope::Config, "MPI does not start",
       "MPI_Init never returned, so nothing was tested. NCCL has no part in this.",
       "check that every rank was started and that a plain MPI program runs; name the network with --mca "
       "btl_tcp_if_include",
       mpiStalled},
      {"ended-early", Scope::Config, "The run did not finish",
       "A signal, the time budget or an error of ncclprobe's own ended it.",
       "run it again, with a larger --budget if that ran out", endedEarly},
      {"single-rank", Scope::Config, "No communication was tested", "One rank has nobody to talk to.",
       "start one rank for each GPU, on two or more GPUs", singleRank},
      {"workload-skipped", Scope::Config, "A type or operator is not available",
       "This NCCL or GPU lacks something that was asked for.", "choose another -d or -o, or a newer NCCL",
       workloadSkipped},
  };
}

}  // namespace ncclprobe::diagnosis
