#pragma once

#include <functional>
#include <optional>

#include "repro/search/proof.hpp"

namespace ncclprobe::repro {

struct Isolated {
  Culprit culprit;
  Ranks smallest;  ///< The fewest ranks that failed, or were slow.
};

/// Isolates one fault among `all`, and proves it if it can. `onHypothesis` hears of each suspect before its proof.
/// Returns nothing if the failure did not come back, or if nothing is slow.
std::optional<Isolated> isolateFault(const Evidence& known, SubsetTrials& subsets, const Ranks& all,
                                     const std::function<void(const Culprit&)>& onHypothesis);

}  // namespace ncclprobe::repro
