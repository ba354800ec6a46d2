#pragma once

#include <string>

#include "model/report.hpp"
#include "report/screen.hpp"

namespace ncclprobe::report {

/// Gives the verdict, which fits one screen at any rank count unless it is verbose. `location` is where the report was
/// saved, or empty.
std::string verdictText(const Report& report, const std::string& location = "", const Screen& screen = {});
/// Gives the verdict's last row alone, for a location that is known only later.
std::string locationRow(const std::string& location, const Screen& screen);

/// Gives the verdict's first line: "FAILED (proven): ..."
std::string headline(const Report& report);
/// Gives that line for monitors and scripts, with the confidence spelled as in report.json.
std::string statusLine(const Report& report);

/// Gives the finding that the headline is about, or null.
const Finding* leadingFinding(const Verdict& verdict);
/// Whether both findings are about the same GPUs, links or cards.
bool isSamePart(const Finding& one, const Finding& other);
/// Whether the symptom already has this finding's words and fix, so that it adds only its evidence.
bool isCauseOf(const Finding& finding, const Finding& symptom);

}  // namespace ncclprobe::report
