#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/finding.hpp"
#include "model/trial.hpp"

// What the bisection found out.
namespace ncclprobe {

struct Tally {
  int runs = 0;
  int failures = 0;
};
NCCLPROBE_JSON(Tally);

struct Workaround {
  Change change;
  std::vector<std::string> switches;  ///< What the change does, by the search's names: "p2p-off".
  Confidence confidence = Confidence::Likely;
  std::vector<std::string> caveats;
  std::vector<std::string> transports;
  std::optional<double> busbw;
  int passes = 0;
  double luck = 1;  ///< An upper bound on the odds that a change without effect would have looked this good.
};
NCCLPROBE_JSON(Workaround);

struct SearchResult {
  Tally unchanged;  ///< Runs of the user's own set-up, the first failure included.
  std::optional<Workaround> workaround;
  bool finished = false;
};
NCCLPROBE_JSON(SearchResult);

}  // namespace ncclprobe
