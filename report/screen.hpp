#pragma once

#include <cstdio>
#include <string>
#include <string_view>

#include "model/report.hpp"

namespace ncclprobe::report {

enum class Ink { Bold, Good, Warning, Bad };

Ink inkOf(Status status);

/// Where text is shown, and how much of it the user wants. The defaults are those of a batch log.
struct Screen {
  size_t width = 80;
  bool colour = false;
  bool redraws = false;  ///< A line can be replaced by a later one.
  bool verbose = false;

  /// Gives the text in that ink, or as it is where there is no colour.
  [[nodiscard]] std::string paint(Ink ink, std::string_view text) const;
  /// The same, for text that goes on into a file or a message.
  [[nodiscard]] Screen plain() const { return {.width = width, .verbose = verbose}; }
};

/// Obeys COLUMNS, NO_COLOR and TERM=dumb.
Screen screenOf(std::FILE* stream, bool verbose = false);

}  // namespace ncclprobe::report
