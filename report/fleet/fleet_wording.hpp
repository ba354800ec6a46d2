#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/fleet.hpp"

// The words that the terminal, the CSV and the page of `fleet` share.
namespace ncclprobe::report {

inline constexpr std::array kRateTitles{"Peer copy", "Card", "Allreduce"};
inline constexpr std::string_view kNotComparedNote =
    "A rate is not compared if fewer than 4 similar hosts ran the same workload, or if it is that of a whole run over "
    "several hosts. That does not mean that it is fine.";

/// "256 hosts in 1024 reports: 1 failed, 2 degraded, 253 healthy"
std::string fleetHeadline(const Fleet& fleet);
/// Gives the host's name, and says so if it is an alias, or simulated among real ones.
std::string hostLabel(const Fleet& fleet, const HostRow& row);
/// Gives "healthy" as it is, and the others in capitals.
std::string stateWord(Status status);
/// Gives a rate in at most five characters.
std::string briefRate(double gbps);
/// "80%"
std::string briefShare(double share);
/// "3 h", or "?" if a time cannot be read.
std::string ageOf(const Fleet& fleet, const HostRow& row);

/// "Driver is 535.104, where 250 similar hosts have 550.90"
std::string describeOddity(const Oddity& oddity);
/// "Driver changed from 535.104 to 550.90"
std::string describeChange(const HostChange& change);

/// One sentence that holds for several hosts.
struct SharedRemark {
  std::string text;
  std::vector<std::string> hosts;
};
/// The first has the rarest oddity at its front, and the second the most widespread change.
std::vector<SharedRemark> sharedOddities(const Fleet& fleet);
std::vector<SharedRemark> sharedChanges(const Fleet& fleet);

}  // namespace ncclprobe::report
