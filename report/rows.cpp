#include "report/rows.hpp"

#include <fmt/core.h>

#include <utility>

#include "base/text.hpp"
#include "report/layout.hpp"

namespace ncclprobe::report {
namespace {

constexpr size_t kLabelWidth = 12;

std::string leadOf(const std::string& label) { return fmt::format("  {:<{}}", label, kLabelWidth - 2); }

/// Splits a command at the blanks that are not quoted. A comment stays whole, as the last part.
std::vector<std::string> partsOfCommand(std::string_view command) {
  std::vector<std::string> parts(1);
  char quote = 0;
  for (size_t i = 0; i < command.size(); ++i) {
    const char letter = command[i];
    if (quote == 0 && letter == '#' && parts.back().empty()) {
      parts.back() = command.substr(i);
      break;
    }
    if (quote == 0 && letter == ' ') {
      if (!parts.back().empty()) parts.emplace_back();
      continue;
    }
    parts.back() += letter;
    if (letter == '\\' && quote != '\'' && i + 1 < command.size()) {
      parts.back() += command[++i];
    } else if (letter == quote) {
      quote = 0;
    } else if (quote == 0 && (letter == '\'' || letter == '"')) {
      quote = letter;
    }
  }
  return parts;
}

}  // namespace

size_t Rows::room() const { return screen_.width - kLabelWidth; }

void Rows::add(const std::string& label, std::string_view text, size_t mostLines) {
  text_ += hanging(leadOf(label), text, screen_.verbose ? SIZE_MAX : mostLines, screen_.width);
}

void Rows::addVerbatim(const std::string& label, std::string_view line) {
  text_ += leadOf(label) + printable(line) + "\n";
}

void Rows::addCommand(const std::string& label, const std::string& command) {
  if (command.size() <= room()) return addVerbatim(label, command);
  std::vector<std::string> parts = partsOfCommand(command);
  const bool commented = parts.size() > 1 && parts.back().starts_with('#');
  const std::string comment = commented ? parts.back().substr(1) : "";
  if (commented) parts.pop_back();
  std::string own = label;
  std::string line;
  for (const std::string& part : parts) {
    const size_t forBackslash = &part == &parts.back() ? 0 : 2;
    if (!line.empty() && line.size() + 1 + part.size() + forBackslash > room()) {
      addVerbatim(std::exchange(own, ""), line + " \\");
      line = "  " + part;
    } else {
      line += line.empty() ? part : " " + part;
    }
  }
  addVerbatim(own, line);
  if (commented) text_ += hanging(leadOf("") + "# ", comment, SIZE_MAX, screen_.width);
}

void Rows::addAction(const std::string& label, const Action& action, bool best) {
  Rows own(screen_);
  const std::string intro = action.what.empty() || action.commands.empty() ? action.what : action.what + ": ";
  if (action.commands.size() == 1 && intro.size() + action.commands.front().size() <= room()) {
    own.addVerbatim(label, intro + action.commands.front());
  } else {
    if (!intro.empty()) own.add(label, intro);
    for (const std::string& command : action.commands) own.addCommand(own.text_.empty() ? label : "", command);
  }
  text_ += best ? screen_.paint(Ink::Bold, own.text_) : own.text_;
  if (!action.result.empty()) add("", "(" + action.result + ")");
  for (const std::string& caveat : action.caveats) add("But", caveat);
}

}  // namespace ncclprobe::report
