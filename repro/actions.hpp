#pragma once

#include "model/report.hpp"

namespace ncclprobe::repro {

/// Gives the workarounds for the report's fault, the best first, spelled for the launcher that started the run.
std::vector<Action> makeActions(const Report& report);
/// Gives only the workaround by a setting, if there is one.
std::vector<Action> settingActions(const Report& report);

}  // namespace ncclprobe::repro
