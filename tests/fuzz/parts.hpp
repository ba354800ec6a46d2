#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ncclprobe::fuzz {

/// Stands between the files of one input. seeds.py has it too.
inline constexpr std::string_view kPartMark = "\n--8<--\n";

/// Each in memory of its own, so that a read past its end is seen.
inline std::vector<std::string> partsOf(std::string_view input) {
  std::vector<std::string> parts;
  for (size_t end = 0; (end = input.find(kPartMark)) != std::string_view::npos;) {
    parts.emplace_back(input.substr(0, end));
    input.remove_prefix(end + kPartMark.size());
  }
  parts.emplace_back(input);
  return parts;
}

}  // namespace ncclprobe::fuzz
