#pragma once

#include <string>
#include <string_view>

namespace ncclprobe::report {

inline constexpr size_t kScreenWidth = 110;

/// `lead`, then the text made printable and wrapped to stand under itself. Past `mostLines`, the rest is cut.
std::string hanging(const std::string& lead, std::string_view text, size_t mostLines = SIZE_MAX);

/// "12.3 GB/s", with more digits for small rates.
std::string formatRate(double gbps);

}  // namespace ncclprobe::report
