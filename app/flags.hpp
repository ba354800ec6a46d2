#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "app/commands.hpp"
#include "base/error.hpp"

namespace ncclprobe::app {

struct Flag {
  std::string names;  ///< The long name may be followed by a short one: "minbytes,b".
  std::string value;  ///< The help calls its value this. It is empty for a switch.
  std::string help;
  /// Gets each value in turn. An Error that it throws is reported under the flag's name.
  std::function<void(const std::string&)> apply;
  bool repeatable = false;
};

/// Applies the flags, in the list's order, and returns the other arguments. Throws ErrorKind::Usage.
Arguments parseFlags(const std::vector<Flag>& flags, const Arguments& arguments);
std::string flagsHelp(const std::vector<Flag>& flags);
/// Does the same, with the flag --help added. For that flag it prints `usage` and the flags, and returns nothing.
std::optional<Arguments> parseFlagsOrHelp(const std::string& usage, std::vector<Flag> flags,
                                          const Arguments& arguments);

std::function<void(const std::string&)> turnOn(bool& target);
int wholeNumber(const std::string& text, int least, int most = 1'000'000);
double positiveNumber(const std::string& text);
/// Gives the seconds of "90", "90s", "30m", "8h" or "2d".
double timeSpan(const std::string& text);
std::string nonEmpty(const std::string& text);

}  // namespace ncclprobe::app
