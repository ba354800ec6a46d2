#pragma once

#include <string>

#include "model/report.hpp"
#include "report/screen.hpp"

namespace ncclprobe::report {

/// The rows of a verdict. Each has a label on the left, and fits the screen.
class Rows {
 public:
  explicit Rows(const Screen& screen) : screen_(screen) {}

  /// The text is cut after `mostLines` lines, unless the screen is verbose.
  void add(const std::string& label, std::string_view text, size_t mostLines = 3);
  /// A long command goes on over several lines, and can still be pasted.
  void addCommand(const std::string& label, const std::string& command);
  /// Puts as much of the action on one line as fits there. The best action is printed in bold.
  void addAction(const std::string& label, const Action& action, bool best);
  /// The line is neither wrapped nor cut.
  void addVerbatim(const std::string& label, std::string_view line);

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  [[nodiscard]] size_t room() const;

  Screen screen_;
  std::string text_;
};

}  // namespace ncclprobe::report
