#pragma once

#include <functional>
#include <string_view>

#include "model/report.hpp"

namespace ncclprobe::report {

/// Offers `write` the report's JSON, and then ever smaller forms of it for as long as `write` throws an Error. Each has
/// the status, and says in `omitted` what it lacks. If not even the smallest can be written, that error is thrown.
void writeLargestForm(const Report& report, const std::function<void(std::string_view json)>& write);

}  // namespace ncclprobe::report
