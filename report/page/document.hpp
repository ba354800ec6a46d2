#pragma once

#include "report/page/html.hpp"

namespace ncclprobe::report {

/// What one kind of page adds to the style that all share.
struct PageExtras {
  Html style;
  Html script;  ///< A page without one forbids scripts altogether.
};

/// Gives a whole page, as a single file that fetches nothing.
std::string document(std::string_view title, const Html& body, const PageExtras& extras = {});

}  // namespace ncclprobe::report
