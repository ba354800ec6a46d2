#pragma once

#include <optional>
#include <set>

#include "model/report.hpp"

namespace ncclprobe::repro {

inline constexpr const char* kNotTried = "not tried";

/// Ranks to run without. In a job of several hosts they are whole hosts, since launchers want the same number on each.
struct Exclusion {
  std::set<int> ranks;
  std::string result = kNotTried;  ///< What was run without them, and how it went.
  Change change;                   ///< What the rest needs in order to pass.
  std::vector<std::string> caveats;
};

/// Chooses what a probe's job should leave out. It gives nothing if the rest was seen to fail too.
std::optional<Exclusion> chooseExclusion(const Report& report);

/// Gives the hosts that the finding is a reason to leave out.
std::vector<std::string> hostsToAvoid(const Report& report, const Finding& finding);

}  // namespace ncclprobe::repro
