#pragma once

#include "base/clock.hpp"
#include "model/report.hpp"

// Decides what follows from finished reports: their joint verdict, and which nodes a scheduler should avoid or drain.
namespace ncclprobe::diagnosis {

/// Gives the first report, with the findings that only the others have and the worst status of all.
Report combineReports(std::vector<Report> reports);

/// Gives the sorted Slurm names of the nodes at fault. A fault that all of several hosts share excludes none of them,
/// unless their drivers report it.
std::vector<std::string> nodesToExclude(const Report& report);

/// Whether the finding is a reason to run without this one of its hosts.
bool isWorthLeavingOut(const Report& report, const Finding& finding, const std::string& host);
/// Gives the scheduler's names for these hosts, or nothing if one of them has none that a scheduler would take.
std::vector<std::string> nodesOf(const Evidence& evidence, const std::vector<std::string>& hosts);

/// Slurm starts a node's checks without waiting for the driver's services, which can take minutes to come up.
inline constexpr Seconds kBootGrace{600};

/// Gives the proven hardware fault that justifies draining this host, or null, as it does within `bootGrace` of the
/// host's boot. `host` is a host or node name, and may be empty if the report has only one host. Throws
/// ErrorKind::Usage if the report has no such host.
const Finding* findingToDrainFor(const Report& report, const std::string& host, Seconds bootGrace = kBootGrace);

}  // namespace ncclprobe::diagnosis
