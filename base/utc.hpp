#pragma once

#include <ctime>
#include <optional>
#include <string>

#include "base/clock.hpp"

namespace ncclprobe {

/// Gives "2027-01-04T10:15:00Z".
std::string formatUtc(std::time_t time);
/// Reads "2027-01-04T10:15:00Z".
std::optional<std::time_t> parseUtc(const std::string& text);
/// Gives "2027-01-04 10:15" for such a text, and "an unknown time" for any other.
std::string describeUtc(const std::string& text);
/// Gives "45 s", "12 min", "3 h" or "9 days".
std::string describeSpan(Seconds span);

}  // namespace ncclprobe
