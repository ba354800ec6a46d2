#pragma once

#include <string>
#include <vector>

#include "model/evidence.hpp"

// Plain-text views of the evidence, for the terminal and the evidence folder.
namespace ncclprobe::report {

/// "24.0", "1.2!" (slow), "WRONG"
std::string linkCell(const LinkResult& link);
/// The p2p matrix of each host, those with a bad link first, and the first wrong offset of a few links.
std::string linkMatrices(const Evidence& evidence, size_t mostHosts, size_t mostRanks);
/// In nccl-tests' columns.
std::string sweepTable(const std::vector<Measurement>& rows);
/// Where every rank stood, for each incident and trial.
std::string stepsText(const Evidence& evidence);
std::string stacksText(const std::vector<StackGroup>& groups);

/// Moves each line under the text column of the progress lines.
std::string indented(const std::string& lines);

}  // namespace ncclprobe::report
