#pragma once

#include <span>
#include <string>

#include "base/clock.hpp"
#include "model/report.hpp"

// Lines for a run in progress. They are only ever appended, so a batch log reads like the terminal.
namespace ncclprobe::report {

/// "8 ranks, 1 host, 8 x A100, driver 550.90, NCCL 2.27.7 (/usr/lib/libnccl.so.2)"
std::string describeSystem(const Evidence& evidence);

/// `summary` is the stage's own text. The first four stages have none, because their lines are drawn from the evidence.
std::string stageLines(Stage stage, const std::string& summary, Seconds took, const Report& soFar);
std::string roundLines(std::span<const Trial> trials, const Evidence& evidence, bool first);
/// It is empty while the search has nothing to show.
std::string bestSoFarLine(const SearchResult& search);
std::string withdrawalLine(const Change& change);
/// It is about the latest run of the user's own command.
std::string commandRunLine(const Evidence& evidence, Seconds budgetLeft);
std::string waitingLine(const std::string& what, Seconds waited, Seconds limit);

/// "passes via SHM/direct", "allreduce hangs at 8 B"
std::string describeOutcome(const Trial& trial);

}  // namespace ncclprobe::report
