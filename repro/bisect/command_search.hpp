#pragma once

#include "repro/bisect/bisect.hpp"
#include "repro/bisect/members.hpp"

namespace ncclprobe::repro {

/// Gives the evidence to begin with: the earlier search's if there is one. Throws ErrorKind::Usage if that was about
/// another command, other hosts or other settings.
Evidence beginCommandSearch(const BisectSetup& setup, const std::vector<Notice>& hellos);

/// Runs the command until it fails, and then searches the settings. Runs that the evidence holds already are not made
/// again. Throws RunEnded.
void searchCommand(const BisectSetup& setup, const std::vector<Notice>& hellos, Members& members, Observer& observer,
                   Evidence& evidence);

}  // namespace ncclprobe::repro
