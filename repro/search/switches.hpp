#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model/evidence.hpp"

namespace ncclprobe::repro {

inline constexpr std::string_view kEqualSettings = "equal-settings";

/// What a switch is likely to cost a job, the cheapest first.
enum class Cost { None, Slight, Moderate, Heavy, Transport, Network };

/// One thing that the search can change.
struct Switch {
  std::string name;
  std::string topic;  ///< Switches of one topic are alternatives, and never combined.
  Cost cost = Cost::Slight;
  Change change;
  /// Whether it could change a trial that failed like this one.
  std::function<bool(const Trial&)> matters = [](const Trial&) { return true; };
  /// Whether something besides the trials' outcomes points the same way.
  bool corroborated = false;
  /// Whether a trial's log shows that NCCL obeyed it.
  std::function<bool(const Trial&)> tookEffect = [](const Trial&) { return true; };
};

/// The switches for this failure, in the order in which to try them: by the evidence, then by cost.
std::vector<Switch> switchesFor(const Evidence& known, const Trial& failure);

/// Switches whose values come from preflight's facts.
std::vector<Switch> switchesFromFacts(const Evidence& known, const Trial& failure);

Change combined(Change change, const Change& more);

bool shmIsFull(const Trial& trial);

/// Whether any of the trial's warnings holds one of these parts.
bool warnsOf(const Trial& trial, std::initializer_list<std::string_view> parts);

}  // namespace ncclprobe::repro
