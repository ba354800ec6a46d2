#include "report/layout.hpp"

#include <fmt/core.h>

#include "model/text.hpp"

namespace ncclprobe::report {

std::string hanging(const std::string& lead, std::string_view text, size_t mostLines) {
  constexpr size_t kLongestWord = 300;
  std::string out = lead;
  size_t column = lead.size();
  size_t lines = 1;
  for (const std::string& raw : words(text)) {
    const std::string word = printable(raw.substr(0, kLongestWord));
    if (column > lead.size() && column + 1 + word.size() > kScreenWidth) {
      if (++lines > mostLines) return out + " ...\n";
      out += "\n" + std::string(lead.size(), ' ');
      column = lead.size();
    } else if (column > lead.size()) {
      out += ' ';
      ++column;
    }
    out += word;
    column += word.size();
  }
  return out + "\n";
}

std::string formatRate(double gbps) { return fmt::format("{:.{}f} GB/s", gbps, gbps < 1 ? 3 : 1); }

}  // namespace ncclprobe::report
