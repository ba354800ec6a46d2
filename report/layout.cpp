#include "report/layout.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace ncclprobe::report {
namespace {

/// Ends the last line with dots, which take the place of its last words if it is full.
std::string withEllipsis(std::string text, size_t width) {
  constexpr std::string_view kDots = " ...";
  const size_t start = text.rfind('\n') + 1;
  const size_t blank = text.rfind(' ', start + width - kDots.size());
  if (text.size() - start + kDots.size() > width && blank != std::string::npos && blank > start + width / 2)
    text.resize(blank);
  return text + std::string(kDots) + "\n";
}

}  // namespace

std::string hanging(const std::string& lead, std::string_view text, size_t mostLines, size_t width) {
  constexpr size_t kLongestWord = 300;
  std::string out = lead;
  size_t column = lead.size();
  size_t lines = 1;
  for (const std::string& raw : words(text)) {
    const std::string word = printable(raw.substr(0, kLongestWord));
    if (column > lead.size() && column + 1 + word.size() > width) {
      if (++lines > mostLines) return withEllipsis(out, width);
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

std::string describeLinks(const std::vector<Link>& links) {
  const auto arrows = describeEach(links, [](const Link& link) { return fmt::format("{}->{}", link[0], link[1]); });
  return (links.size() == 1 ? "link " : "links ") + describeList(arrows, 6);
}

std::string printableLines(std::string_view text) {
  std::string safe;
  for (size_t end = text.find_first_of("\r\n\t"); end != std::string_view::npos; end = text.find_first_of("\r\n\t")) {
    safe += printable(text.substr(0, end));
    if (!text.substr(end).starts_with("\r\n")) safe += text[end] == '\t' ? '\t' : '\n';
    text.remove_prefix(end + 1);
  }
  return safe + printable(text);
}

std::string shortened(std::string_view text, size_t mostBytes) {
  if (text.size() <= mostBytes) return std::string(text);
  size_t end = mostBytes - std::min<size_t>(mostBytes, 3);
  while (end > 0 && (text[end] & 0xc0) == 0x80) --end;
  return std::string(text.substr(0, end)) + "...";
}

std::string trimmedLog(std::string_view text, size_t mostBytes) {
  if (text.size() <= mostBytes) return std::string(text);
  std::string_view head = text.substr(0, mostBytes / 2);
  std::string_view tail = text.substr(text.size() - mostBytes / 2);
  head = head.substr(0, head.rfind('\n'));
  if (const size_t line = tail.find('\n') + 1; line < tail.size()) tail.remove_prefix(line);
  return fmt::format("{}\n[ncclprobe left out {} bytes here]\n{}", head, text.size() - head.size() - tail.size(), tail);
}

}  // namespace ncclprobe::report
