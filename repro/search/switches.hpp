#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model/evidence.hpp"

namespace ncclprobe::repro {

/// One thing that the search can change.
struct Switch {
  std::string name;
  Change change;
  /// Whether it could change a trial that failed like this one.
  std::function<bool(const Trial&)> matters;
  /// Whether a trial's log shows that NCCL obeyed it.
  std::function<bool(const Trial&)> tookEffect = [](const Trial&) { return true; };
  /// Whether something besides the trials' outcomes points the same way.
  bool corroborated = false;
};

/// The switches for this failure, in the order in which to try them.
std::vector<Switch> switchesFor(const Evidence& known, const Trial& failure);

Change combined(Change change, const Change& more);

}  // namespace ncclprobe::repro
