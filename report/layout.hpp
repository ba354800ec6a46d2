#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "model/finding.hpp"
#include "model/wording.hpp"
#include "report/screen.hpp"

namespace ncclprobe::report {

inline constexpr std::string_view kSimulatedLabel = "SIMULATED: no GPU was used";

/// Gives `lead` and then the text, made printable, wrapped and indented. It is cut after `mostLines` lines.
std::string hanging(const std::string& lead, std::string_view text, size_t mostLines = SIZE_MAX,
                    size_t width = screenOf(stdout).width);

/// Gives "links 0->1, 2->3 and 5 more".
std::string describeLinks(const std::vector<Link>& links);

/// Works like printable, but keeps line breaks and tabs.
std::string printableLines(std::string_view text);
/// Cuts a text that is too long between two characters, and ends it with "...".
std::string shortened(std::string_view text, size_t mostBytes);
/// Replaces the middle of a log that is too long by a line that says so.
std::string trimmedLog(std::string_view text, size_t mostBytes);

template <typename Items, typename Describe>
std::vector<std::string> describeEach(const Items& items, Describe describeOne) {
  std::vector<std::string> texts(items.size());
  std::ranges::transform(items, texts.begin(), describeOne);
  return texts;
}

template <typename Items>
auto firstOf(const Items& items, size_t most) {
  return std::span(items).first(std::min(most, items.size()));
}

}  // namespace ncclprobe::report
