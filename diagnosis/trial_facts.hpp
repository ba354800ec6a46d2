#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/evidence.hpp"

// Questions about a run that several rules ask.
namespace ncclprobe::diagnosis {

/// The workaround, if it includes this switch of the search; otherwise null.
const Workaround* curedBy(const Evidence& evidence, std::string_view switchName);

/// Whether NCCL's collectives ran with the user's own set-up and never failed.
bool collectivesPassed(const Evidence& evidence);

/// Whether this warning of NCCL's says that /dev/shm has no room.
bool saysShmIsFull(const RankLine& warning);

/// Every incident of the user's own set-up, in the order of the stages.
std::vector<const Incident*> ownIncidents(const Evidence& evidence);

/// Lines of evidence: what failed, each rank's state, and NCCL's first warning.
std::vector<std::string> describeFailure(const Incident& incident, const Trial* trial);
/// The same for the first failed trial, and how the workaround was confirmed.
std::vector<std::string> describeFailureAndCure(const Evidence& evidence);

/// "3 elements wrong, the first at offset 64: expected 1, found 0"
std::string describe(const Mismatch& mismatch);

}  // namespace ncclprobe::diagnosis
