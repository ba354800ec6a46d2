#pragma once

#include <string>
#include <vector>

#include "base/environment.hpp"
#include "model/process.hpp"

namespace ncclprobe::watchdog {

/// Runs a command, and returns its status once it and all its descendants are gone. SIGTERM to this process, or its
/// parent's death, ends the command. What outlives the command is ended too, even in another session. It does not
/// return while one of them cannot be killed.
///
/// Call it in a process of its own, whose descendants are then exactly the job. Throws ErrorKind::System if the command
/// cannot be run.
ExitStatus keepJob(const std::vector<std::string>& command, const Environment& environment);

}  // namespace ncclprobe::watchdog
