#pragma once

#include <string>
#include <string_view>

#include "model/report.hpp"

// Formats a report for monitors and shells.
namespace ncclprobe::report {

/// Puts a backslash before each backslash and each `quote`.
std::string backslashed(std::string_view text, char quote);

/// Gives "NCCLPROBE CRITICAL - ... | ranks=8 ...", with its newline.
std::string nagiosLine(const Report& report);
/// Gives the line for a run that never began.
std::string nagiosRefusal(std::string_view why);

/// Gives one line for the reason field of a drained Slurm node.
std::string drainReason(const Finding& finding, bool simulated);

/// Gives metrics for the textfile collector of Prometheus's node exporter.
std::string prometheusText(const Report& report);

/// Gives commands for a POSIX shell to source, or nothing. Throws ErrorKind::Input for a bad variable name.
std::string workaroundScript(const Report& report);
/// Gives the command that replays a failed job's last calls from the report's folder, if the report holds them.
std::optional<std::string> replayCommand(const Evidence& evidence);

/// Gives reproduce.sh, which runs the reproducer. Without one, it only says what the user can run instead.
std::string reproduceScript(const Report& report);

}  // namespace ncclprobe::report
