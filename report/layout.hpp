#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "model/finding.hpp"

namespace ncclprobe::report {

inline constexpr size_t kScreenWidth = 110;
inline constexpr std::string_view kSimulatedLabel = "SIMULATED: no GPU was used";

/// `lead`, then the text made printable and wrapped to stand under itself. Past `mostLines`, the rest is cut.
std::string hanging(const std::string& lead, std::string_view text, size_t mostLines = SIZE_MAX);

/// "12.3 GB/s", with more digits for small rates.
std::string formatRate(double gbps);

/// "links 0->1, 2->3 and 5 more"
std::string describeLinks(const std::vector<Link>& links);

/// As printable, but it keeps lines and tabs.
std::string printableLines(std::string_view text);
/// Cut between characters, and then ending in "...".
std::string shortened(std::string_view text, size_t mostBytes);
/// If it is too long, its first and last lines, and between them a line that says so.
std::string trimmedLog(std::string_view text, size_t mostBytes);

template <typename Items>
auto firstOf(const Items& items, size_t most) {
  return std::span(items).first(std::min(most, items.size()));
}

}  // namespace ncclprobe::report
