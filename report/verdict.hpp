#pragma once

#include <string>

#include "model/report.hpp"

namespace ncclprobe::report {

/// The verdict, within one screen at any rank count. `location` is where the report was saved, or empty.
std::string verdictText(const Report& report, const std::string& location);

/// Its first line: "FAILED (proven): ..."
std::string headline(const Report& report);

/// The shell command that applies a change's common settings: "export A=1; unset B".
std::string exportCommand(const Settings& settings);

}  // namespace ncclprobe::report
