#include "model/burn_in_wording.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "base/utc.hpp"

namespace ncclprobe {

std::string describeBurnIn(const Evidence& evidence) {
  const BurnIn burnIn = evidence.burn_in.value_or(BurnIn{});
  std::string text = fmt::format("The burn-in has run {} in {}", counted(burnIn.cycles, "cycle"),
                                 describeSpan(Seconds(burnIn.seconds)));
  const double wanted = evidence.plan ? evidence.plan->duration.value_or(0) : 0;
  if (burnIn.seconds < wanted) text += " of " + describeSpan(Seconds(wanted));
  if (const auto lowest = evidence.ownBusbw(); lowest > 0 && burnIn.best_busbw)
    text += fmt::format(", at {:.2f} to {:.2f} GB/s", lowest.value_or(0), *burnIn.best_busbw);
  return text;
}

}  // namespace ncclprobe
