#pragma once

#include <string>

#include "model/report.hpp"

namespace ncclprobe::report {

/// ISSUE.md: the answers to the form of NCCL's issue tracker, in its order.
std::string issueText(const Report& report);

}  // namespace ncclprobe::report
