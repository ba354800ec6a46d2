#include "report/screen.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>

#include "base/environment.hpp"
#include "base/text.hpp"

namespace ncclprobe::report {

Ink inkOf(Status status) {
  constexpr std::array kInks{Ink::Good, Ink::Warning, Ink::Bad, Ink::Warning};
  return kInks.at(exitCode(status));
}

std::string Screen::paint(Ink ink, std::string_view text) const {
  constexpr std::array kCodes{"1", "1;32", "1;33", "1;31"};
  if (!colour) return std::string(text);
  std::vector<std::string> lines = split(text, '\n');
  for (std::string& line : lines) {
    if (!line.empty()) line = fmt::format("\033[{}m{}\033[0m", kCodes.at(static_cast<size_t>(ink)), line);
  }
  return join(lines, "\n");
}

Screen screenOf(std::FILE* stream, bool verbose) {
  constexpr size_t kNarrowest = 40;
  constexpr size_t kWidestToRead = 120;
  const Environment environment = currentEnvironment();
  const auto variable = [&](const char* key) { return lookup(environment, key).value_or(""); };
  winsize size{};
  // Open MPI and `srun -u` give a rank a terminal even if their own output goes to a file, but it then has no size.
  const bool launched = environment.contains("OMPI_COMM_WORLD_RANK") || environment.contains("SLURM_PROCID");
  const bool terminal = ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && (size.ws_col > 0 || !launched);
  Screen screen{.redraws = terminal && variable("TERM") != "dumb", .verbose = verbose};
  screen.colour = screen.redraws && variable("NO_COLOR").empty();
  if (size.ws_col > 0) screen.width = std::min<size_t>(size.ws_col, kWidestToRead);
  if (const auto columns = parseNumber<uint16_t>(variable("COLUMNS")); columns > 0) screen.width = columns.value_or(0);
  screen.width = std::max(screen.width, kNarrowest);
  // A line that the terminal has wrapped cannot be replaced.
  if (size.ws_col > 0 && size.ws_col < screen.width) screen.redraws = false;
  return screen;
}

}  // namespace ncclprobe::report
