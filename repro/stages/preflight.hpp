#pragma once

#include <optional>

#include "repro/stages/workbench.hpp"

namespace ncclprobe::repro {

/// Reads every host and rank. If the tests may go on, returns a worker for each rank, with its GPU open.
std::optional<Crew> runPreflight(Workbench& bench);

/// Workers for these ranks, with their GPUs open. Ranks where that failed are left out, and their incidents recorded.
Crew openCrew(Workbench& bench, const std::vector<int>& ranks, Stage stage);

}  // namespace ncclprobe::repro
