#pragma once

#include <cstdio>
#include <string_view>

#include "model/report.hpp"

namespace ncclprobe::app {

/// Writes at once, and ignores a closed or full stream: the exit code and the report must not depend on it.
void say(std::string_view text, std::FILE* stream = stdout);
/// One line on stderr, under the program's name.
void complain(std::string_view message);

/// Diagnoses the evidence, and stamps the result with this version and the time.
Report makeReport(Evidence evidence, bool simulated);

}  // namespace ncclprobe::app
