#pragma once

#include <set>

#include "base/clock.hpp"
#include "model/report.hpp"

// Decides what follows from finished reports: their joint verdict, and which nodes a scheduler should avoid or drain.
namespace ncclprobe::diagnosis {

/// Gives the first report, with the findings that only the others have and the worst status of all.
Report combineReports(std::vector<Report> reports);

/// Gives the host name without its domain, which is Slurm's default name for a node. It is empty for "NAME#2".
std::string shortName(const std::string& host);
/// Gives the scheduler's name for a rank's node.
std::string nodeOf(const Evidence& evidence, const RankFacts& rank);
/// Commas and brackets would turn one name into a list of other nodes.
bool isNodeName(const std::string& text);

/// Whether the finding is proven, or likely and no mere explanation of another.
bool isShown(const Finding& finding);
/// Most faults of the fabric name only the hosts that noticed them.
bool namesCulprits(const Finding& finding);
bool isAboutSlowPart(const Finding& finding);

/// A host that the next job should avoid. It points into the report.
struct HostAtFault {
  std::string host;
  const Finding* finding = nullptr;
  std::set<std::string> nodes;
  bool singled_out = false;  ///< Otherwise it is one end of a bad link, and may be sound.
};
/// Lists the hosts that have a fault, or are proven slow. A fault that all of several hosts share counts for none of
/// them, unless their drivers report it.
std::vector<HostAtFault> hostsAtFault(const Report& report);

/// Gives the sorted Slurm names of those hosts. Both ends of a bad link are among them: either may be at fault, and a
/// job that keeps the wrong one hangs again.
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
