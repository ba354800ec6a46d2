#include "repro/burn_in_clock.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/utc.hpp"
#include "model/burn_in_wording.hpp"

namespace ncclprobe::repro {

BurnInClock::BurnInClock(Evidence& evidence, Observer& observer)
    : evidence_(evidence),
      burnIn_(evidence.burn_in.emplace()),
      observer_(observer),
      duration_(evidence.plan.value().duration.value()) {
  const Seconds budget(evidence.plan.value().budget);
  if (budget > duration_) return;
  observer_.note(fmt::format("The budget of {} will end this burn-in before its {} are over, so it cannot pass.",
                             describeSpan(budget), describeSpan(duration_)));
}

bool BurnInClock::endCycle() {
  constexpr int kProgressLines = 20;
  constexpr Seconds kLeastPause{10};
  const Seconds elapsed = since(start_);
  ++burnIn_.cycles;
  burnIn_.seconds = elapsed.count();
  for (const Trial& trial : evidence_.trials) {
    if (trial.spec.purpose == Purpose::Baseline) burnIn_.best_busbw = std::max(burnIn_.best_busbw, trial.busbw);
  }
  observer_.cycleEnded(evidence_);
  if (elapsed >= duration_) return false;
  if (elapsed - shownAt_ >= std::max(duration_ / kProgressLines, kLeastPause)) {
    shownAt_ = elapsed;
    showProgress();
  }
  return true;
}

void BurnInClock::showProgress() const { observer_.note(describeBurnIn(evidence_) + "."); }

}  // namespace ncclprobe::repro
