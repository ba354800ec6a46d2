#include "app/flags.hpp"

#include <fmt/core.h>

#include <array>
#include <boost/program_options/errors.hpp>
#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <map>

#include "base/console.hpp"
#include "base/text.hpp"
#include "report/layout.hpp"

namespace ncclprobe::app {
namespace {

namespace po = boost::program_options;

std::string spelling(const Flag& flag) {
  const auto names = split(flag.names, ',');
  return names.size() > 1 ? fmt::format("-{}, --{}", names[1], names[0]) : "--" + names[0];
}

std::vector<po::option> tokenize(const std::vector<Flag>& flags, const Arguments& arguments) {
  po::options_description description;
  for (const Flag& flag : flags) {
    if (flag.value.empty()) {
      description.add_options()(flag.names.c_str(), "");
    } else {
      description.add_options()(flag.names.c_str(), po::value<std::string>(), "");
    }
  }
  try {
    const int style = po::command_line_style::unix_style ^ po::command_line_style::allow_guessing;
    return po::command_line_parser(arguments).options(description).style(style).run().options;
  } catch (const po::error& error) {
    throw Error(ErrorKind::Usage, fmt::format("{}; see --help", error.what()));
  }
}

}  // namespace

Arguments parseFlags(const std::vector<Flag>& flags, const Arguments& arguments) {
  std::map<std::string, Arguments> values;
  for (const po::option& option : tokenize(flags, arguments)) {
    values[option.string_key].push_back(option.value.empty() ? "" : option.value.front());
  }
  for (const Flag& flag : flags) {
    Arguments& given = values[split(flag.names, ',').front()];
    // The last one wins, so that a wrapper's defaults can be overridden.
    if (!flag.repeatable && given.size() > 1) given.erase(given.begin(), given.end() - 1);
    try {
      for (const std::string& value : given) {
        if (value.starts_with("--"))
          throw Error(ErrorKind::Usage, fmt::format("its {} is missing before {}", flag.value, value));
        flag.apply(value);
      }
    } catch (const Error& error) {
      throw Error(ErrorKind::Usage, fmt::format("{}: {}", spelling(flag), error.what()));
    }
  }
  return values[""];
}

std::string flagsHelp(const std::vector<Flag>& flags) {
  std::string text;
  for (const Flag& flag : flags)
    text += report::hanging(fmt::format("  {:<23} ", spelling(flag) + " " + flag.value), flag.help);
  return text;
}

std::optional<Arguments> parseFlagsOrHelp(const std::string& usage, std::vector<Flag> flags,
                                          const Arguments& arguments) {
  bool help = false;
  flags.push_back({"help,h", "", "print this", turnOn(help)});
  Arguments rest = parseFlags(flags, arguments);
  if (!help) return rest;
  say(usage + flagsHelp(flags));
  return std::nullopt;
}

std::function<void(const std::string&)> turnOn(bool& target) {
  return [&target](const std::string&) { target = true; };
}

int wholeNumber(const std::string& text, int least, int most) {
  const auto number = parseNumber<int>(text);
  if (!number || *number < least || *number > most) {
    throw Error(ErrorKind::Usage, fmt::format("'{}' is not a whole number from {} to {}", text, least, most));
  }
  return *number;
}

double positiveNumber(const std::string& text) {
  const double number = parseNumber<double>(text).value_or(0);
  if (!(number > 0 && number <= 1e7))
    throw Error(ErrorKind::Usage, fmt::format("'{}' is not a number above 0 and up to 10000000", text));
  return number;
}

double timeSpan(const std::string& text) {
  constexpr std::array kSecondsIn{1, 60, 3600, 86400};
  const size_t unit = text.empty() ? std::string_view::npos : std::string_view("smhd").find(text.back());
  const double seconds = unit == std::string_view::npos
                             ? parseNumber<double>(text).value_or(0)
                             : parseNumber<double>(text.substr(0, text.size() - 1)).value_or(0) * kSecondsIn.at(unit);
  if (!(seconds > 0 && seconds <= 1e9))
    throw Error(ErrorKind::Usage, fmt::format("'{}' is not a time such as 90, 90s, 30m, 8h or 2d", text));
  return seconds;
}

std::string nonEmpty(const std::string& text) {
  if (text.empty()) throw Error(ErrorKind::Usage, "the value is empty");
  return text;
}

}  // namespace ncclprobe::app
