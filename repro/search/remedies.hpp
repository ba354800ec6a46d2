#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "knowledge/settings.hpp"
#include "model/evidence.hpp"

namespace ncclprobe::repro {

using knowledge::Cost;

inline constexpr const char* kGivesUpGidIndex =
    "this gives up your own NCCL_IB_GID_INDEX, and may put traffic on another subnet";

/// A change that may cure one failure. Most are made from a switch in knowledge/settings.cpp.
struct Remedy {
  std::string_view name;
  std::string_view topic;     ///< Remedies of one topic are alternatives, and are never combined.
  std::string_view includes;  ///< These two are as for a switch.
  std::string_view clashes_with;
  Cost cost = Cost::Slight;
  Change change;
  bool corroborated = false;  ///< Something besides the trials' outcomes points to it, so it is tried early.
  /// What it avoids was seen to be faulty: by NCCL's own warning, a raw copy or preflight. Fewer runs then prove it.
  bool avoids_seen_fault = false;
  bool ends_stall = false;  ///< It switches off the transport in which the ranks were seen to wait.
  bool equalizes = false;   ///< It gives all ranks the same set-up, which comes before any hardware is blamed.
  bool tried_first = false;
  bool in_plainest = false;
  bool reroutes = false;  ///< As for a switch.
  std::string card;       ///< The RDMA device that it leaves out, if any.
  std::string caveat;
  /// Whether it could change a trial that failed like this one.
  std::function<bool(const Trial&)> matters = [](const Trial&) { return true; };
  /// Whether a trial's log shows that NCCL obeyed it.
  std::function<bool(const Trial&)> tookEffect = [](const Trial&) { return true; };
};

/// Lists the remedies for this failure in the order in which to try them: by the evidence, then by cost. One that
/// replaces a value of the user's, rather than narrowing it, says so in its caveat.
std::vector<Remedy> remediesFor(const Evidence& known, const Trial& failure);

/// Lists the changes whose values come from preflight's facts. `remediesFor` adds what their rows say.
std::vector<Remedy> computedRemedies(const Evidence& known, const Trial& failure);

/// Sets the key on each of these hosts, or once for all if they are all the job's hosts and have the same value.
Change changeByHost(const Evidence& known, const std::string& key, const std::map<std::string, std::string>& values);

/// The distinct values that each host's ranks have. An empty one stands for none.
std::map<std::string, std::set<std::string>> valuesByHost(const Evidence& known, const std::string& key);

/// Whether one of the trial's warnings names this RDMA device.
bool namesCard(const Trial& trial, const std::string& card);

Change combined(Change change, const Change& more);

}  // namespace ncclprobe::repro
