#pragma once

#include <string>

#include "model/report.hpp"

namespace ncclprobe::report {

/// Says which trial or host a file in the evidence folder is from. It is empty for any other file.
std::string describeOrigin(const Report& report, const Attachment& file);

}  // namespace ncclprobe::report
