#pragma once

#include "model/report.hpp"

namespace ncclprobe::repro {

/// Gives the ways round the report's fault, the best first, spelled for the launcher that started the run.
std::vector<Action> makeActions(const Report& report);

}  // namespace ncclprobe::repro
