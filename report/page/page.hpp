#pragma once

#include <string>

#include "model/report.hpp"

namespace ncclprobe::report {

/// report.html: one file, with no script and nothing to fetch.
std::string pageText(const Report& report);

}  // namespace ncclprobe::report
