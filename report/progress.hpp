#pragma once

#include <span>
#include <string>

#include "model/report.hpp"

// The words for a run in progress.
namespace ncclprobe::report {

struct ProgressLine {
  std::string label;
  std::string mark;  ///< "ok", "HANG"
  std::string text;
  std::string table;  ///< Whole lines that follow it.
};

/// "8 ranks, 1 host, 8 x A100, driver 550.90, NCCL 2.27.7 (/usr/lib/libnccl.so.2)"
std::string describeSystem(const Evidence& evidence, bool withPaths = true);

/// `summary` is the stage's own text. The first four stages have none, because their lines are drawn from the evidence.
ProgressLine stageLine(Stage stage, const std::string& summary, const Report& soFar, bool verbose);
/// Gives a line for each trial. Of a large round, it lists only some that did not pass, and counts the rest.
std::vector<std::string> describeRound(std::span<const Trial> trials, const Evidence& evidence);
/// "suspect gpu07; run with NCCL_IB_DISABLE=1". It is empty while the search has nothing to show.
std::string describeBestSoFar(const SearchResult& search);
/// "passes via SHM/direct", "allreduce hangs at 8 bytes"
std::string describeOutcome(const Trial& trial);

}  // namespace ncclprobe::report
