#pragma once

#include <string>

#include "model/report.hpp"

namespace ncclprobe::report {

/// The verdict, within one screen at any rank count. `location` is where the report was saved, or empty.
std::string verdictText(const Report& report, const std::string& location = "");
/// That last row, for a location that is known only later.
std::string locationLine(const std::string& location);

/// Its first line: "FAILED (proven): ..."
std::string headline(const Report& report);

/// The shell command that applies a change's common settings: "export A=1; unset B".
std::string exportCommand(const Settings& settings);

/// The finding that the headline tells of; null if there is none.
const Finding* leadingFinding(const Verdict& verdict);
/// "proven; runs via SHM/direct, at 9.8 GB/s bus bandwidth"
std::string describeProof(const Workaround& workaround);
/// A line for each part of the change.
std::string workaroundText(const Change& change);

}  // namespace ncclprobe::report
