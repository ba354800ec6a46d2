// What a run or a replay does and does not show.
#include <fmt/core.h>

#include <cmath>
#include <set>

#include "base/text.hpp"
#include "diagnosis/detector.hpp"
#include "diagnosis/failure.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace {

Candidates endedEarly(const Evidence& evidence) {
  const auto& end = evidence.early_end;
  if (!end) return {};
  const auto [cause, what] =
      end->reason == Interruption::ContactLost    ? std::pair("contact-lost"_cause, "lost contact: ")
      : end->reason == Interruption::MemberAbsent ? std::pair("member-absent"_cause, "nothing was tested: ")
      : end->reason == Interruption::MpiStalled   ? std::pair("mpi-stalled"_cause, "MPI hangs at its start: ")
                                                  : std::pair("ended-early"_cause, "the run did not finish: ");
  Candidate finding = warning(what + end->detail);
  finding.id = cause;
  finding.untested = true;
  if (end->reason == Interruption::Signal) finding.fix = "run it again, and let it finish";
  if (end->reason == Interruption::MemberAbsent && evidence.plan && !evidence.plan->launcher.lists_members.empty()) {
    finding.fix = "see whether it started (" + evidence.plan->launcher.lists_members +
                  "), and read its output; if it is only slow, raise --join-timeout";
  }
  if (evidence.burn_in && evidence.burn_in->cycles > 0)
    finding.evidence.push_back(fmt::format("the burn-in had finished {}", counted(evidence.burn_in->cycles, "cycle")));
  for (const RankGroup& group : end->last_steps) finding.evidence.push_back(describe(group));
  return {finding};
}

Candidates hangUnconfirmed(const Evidence& evidence) {
  const Trial* failure = evidence.firstFailure();
  if (failure == nullptr || failure->incident->wanted_seconds == 0 || !evidence.network.blocked.empty()) return {};
  const Incident& incident = *failure->incident;
  // The first init gets half of the budget, and an enqueued operation a quarter.
  const double budget = incident.wanted_seconds * (incident.at.phase == Phase::Enqueued ? 4 : 2);
  return {{.confidence = Confidence::Suspect,
           .title = fmt::format("{}, or needs more than the {:.0f} s that the budget allowed",
                                describeSymptom(incident), incident.waited_seconds),
           .fix = fmt::format("run it again with --budget {:.0f} or more", std::ceil(budget)),
           .evidence = describeFailure(incident, failure),
           .basis = Basis::Outcome}};
}

Candidates comparisonUnfinished(const Evidence& evidence) {
  if (!evidence.search || evidence.search->finished || evidence.early_end || !collectivesPassed(evidence)) return {};
  return {note("the budget ended before the speeds of all GPUs and hosts were compared")};
}

Candidates gpusUncounted(const Evidence& evidence) {
  if (!evidence.plan || !evidence.plan->gpus_uncounted || evidence.ranks.empty()) return {};
  const int gpus = evidence.ranks.front().identity.visible_gpus;
  if (gpus <= 1) return {};
  Candidate finding = warning(fmt::format("CUDA was too slow to count the GPUs, so only 1 of {} was tested", gpus));
  finding.fix = fmt::format("run it again with -g {}", gpus);
  finding.untested = true;
  return {finding};
}

Candidates hostNameShared(const Evidence& evidence) {
  std::set<std::string> names;
  for (const RankFacts& rank : evidence.ranks) {
    if (const size_t mark = rank.host.rfind('#'); mark != std::string::npos) names.insert(rank.host.substr(0, mark));
  }
  if (names.empty()) return {};
  return {note("several machines have the host name " + describeList({names.begin(), names.end()}))};
}

Candidates unkillable(const Evidence& evidence) {
  const std::vector<int>& ranks = evidence.unkillable_ranks;
  if (ranks.empty()) return {};
  return {{.confidence = Confidence::Proven,
           .title = "SIGKILL did not end the worker of " + describeRanks(ranks),
           .ranks = ranks,
           .basis = Basis::Circumstance}};
}

Candidates singleRank(const Evidence& evidence) {
  if (evidence.ranks.size() != 1 || evidence.outcomeOf(Stage::Preflight) != Outcome::Pass) return {};
  return {note("with one rank, no communication was tested")};
}

Candidates workloadSkipped(const Evidence& evidence) {
  const std::vector<Trial>& trials = evidence.trials;
  if (trials.empty() || trials.front().note.empty()) return {};
  const bool nothingRan = trials.front().outcome == Outcome::NotApplicable;
  return {{.severity = nothingRan ? Severity::Warning : Severity::Info,
           .confidence = Confidence::Proven,
           .title = "not run: " + trials.front().note,
           .fix = evidence.replay ? "replay on idle GPUs like the job's, with the job's NCCL" : "",
           .untested = nothingRan}};
}

/// The recording shows these, and no replay can clear them.
Candidates recordedFaults(const Evidence& evidence) {
  Candidates found;
  for (const Finding& fault : evidence.replay ? evidence.replay->faults : std::vector<Finding>{}) {
    found.push_back(candidateOf(fault));
  }
  return found;
}

Candidates replayPassed(const Evidence& evidence) {
  const auto& replay = evidence.replay;
  if (!replay || !collectivesPassed(evidence)) return {};
  const std::string passed = counted(replay->calls, "recorded call") + " replayed without a fault";
  return {note(passed + (replay->faults.empty() ? ", which does not show that the job is healthy"
                                                : "; the fault in the recording is the application's"))};
}

Candidates replayPartial(const Evidence& evidence) {
  const auto& replay = evidence.replay;
  if (!replay || replay->left_out.empty()) return {};
  return {note("not replayed: " + join(replay->left_out, "; "))};
}

Candidates culpritsNotSought(const Evidence& evidence) {
  if (!evidence.search || !evidence.search->subsets_skipped) return {};
  return {note("no GPU or host was singled out: other ranks do not make the calls that fail")};
}

}  // namespace

Detectors runDetectors() {
  return {{"worker-unkillable", unkillable},
          {"ended-early", endedEarly},
          {"hang-unconfirmed", hangUnconfirmed},
          {"comparison-unfinished", comparisonUnfinished},
          {"gpus-uncounted", gpusUncounted},
          {"host-name-shared", hostNameShared},
          {"single-rank", singleRank},
          {"workload-skipped", workloadSkipped},
          {"collective-mismatch", recordedFaults},
          {"replay-passed", replayPassed},
          {"replay-partial", replayPartial},
          {"replay-no-subsets", culpritsNotSought}};
}

}  // namespace ncclprobe::diagnosis
