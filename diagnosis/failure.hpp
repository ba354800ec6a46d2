#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "knowledge/causes.hpp"
#include "knowledge/sign.hpp"
#include "model/evidence.hpp"

// Questions about a run of the probe that several detectors, and the search, ask.
namespace ncclprobe::diagnosis {

/// Returns the workaround for the run's failure, or null.
const Workaround* workaroundOf(const Evidence& evidence);
/// These two return it only if it includes this switch, or one whose passing means this cause.
const Workaround* curedBy(const Evidence& evidence, std::string_view switchName);
const Workaround* curedAs(const Evidence& evidence, knowledge::CauseId cause);

/// Whether NCCL's collectives ran with the user's own set-up and never failed.
bool collectivesPassed(const Evidence& evidence);
bool anyCopyFailed(const Evidence& evidence);
/// Whether the user's set-up failed once, the search ran it again and again, and no other trial ever failed.
bool neverCameBack(const Evidence& evidence);
/// Returns the first failed trial, or null if the search could not make the same set-up fail again.
const Trial* recurringFailure(const Evidence& evidence);
/// Whether the stage is one of those whose failures the detectors about GPUs and NCCL judge.
inline bool testsGpus(Stage stage) { return stage == Stage::Preflight || stage == Stage::P2p || usesNccl(stage); }
/// Whether a worker that froze or crashed is behind the incident.
bool workerStopped(const Incident& incident);

/// Names the finding that says no more than that a trial ended so.
knowledge::CauseId symptomOf(Outcome outcome);

/// Returns the trial's first warning that shows one of the signs, or null.
const RankLine* warningWith(const Trial& trial, const std::vector<knowledge::Sign>& signs);
/// Quotes the first warning or error of the user's own set-up that shows one of the signs.
std::optional<std::string> failureShows(const Evidence& evidence, const std::vector<knowledge::Sign>& signs);

/// Lists every incident of the user's own set-up, in the order of the stages.
std::vector<const Incident*> ownIncidents(const Evidence& evidence);

/// Gives lines of evidence: what failed, each rank's state, and NCCL's first warning.
std::vector<std::string> describeFailure(const Incident& incident, const Trial* trial);
/// Gives the same for the first failed trial, and how the workaround was confirmed.
std::vector<std::string> describeFailureAndCure(const Evidence& evidence);

/// Gives "3 wrong elements".
std::string describe(const Mismatch& mismatch);
/// Gives its place and its values.
std::string describeFirstWrong(const Mismatch& mismatch);

/// Gives the run that passed without the parts at fault, or null.
const Trial* passWithoutCulprits(const Evidence& evidence);
/// Gives " at 11.4 GB/s", or nothing if the trial's rate says nothing about links.
std::string atItsRate(const Evidence& evidence, const Trial& trial);
/// Whether the run without those parts used all the transports that the workaround avoids. Those are then not broken as
/// such.
bool transportWorksWithoutCulprits(const Evidence& evidence);

/// Counts the chosen trials that passed or ended in `failure`.
Tally countRuns(const Evidence& evidence, Outcome failure, const std::function<bool(const Trial&)>& counts);
/// Counts the runs of the first failure's own set-up that passed or failed alike.
Tally unchangedRuns(const Evidence& evidence);
/// "all 4 runs failed", "2 of 9 runs failed", "both runs passed"
std::string describeFailures(Tally tally);
/// "with your own settings, all 3 runs failed; with NCCL_P2P_DISABLE=1, all 12 runs passed"
std::string describeRuns(const Evidence& evidence);

}  // namespace ncclprobe::diagnosis
