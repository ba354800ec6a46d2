#pragma once

#include <array>
#include <string_view>

namespace ncclprobe::knowledge {

/// A command that checks or repairs a cause. ncclprobe only prints it.
struct Instruction {
  std::string_view purpose;  ///< What it does, and what to look for in its output.
  std::string_view command;  ///< One line for a shell, with placeholders in capitals.
  std::string_view warning;  ///< The harm that it can do.

  [[nodiscard]] constexpr bool needsRoot() const { return command.find("sudo") != std::string_view::npos; }
};

/// The unused places at the end have no command.
using Instructions = std::array<Instruction, 5>;

}  // namespace ncclprobe::knowledge
