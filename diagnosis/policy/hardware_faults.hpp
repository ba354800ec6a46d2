#pragma once

#include <string>

#include "model/report.hpp"

namespace ncclprobe::diagnosis {

/// Whether the finding's cause is on the list of hardware faults, and the report proves one in this host.
bool isHardwareFault(const Report& report, const Finding& finding, const std::string& host);

}  // namespace ncclprobe::diagnosis
