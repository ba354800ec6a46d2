#pragma once

#include "model/observer.hpp"

namespace ncclprobe::repro {

/// Counts the cycles of --duration, and says how far they are. It prints about twenty lines, however long they take.
class BurnInClock {
 public:
  /// The plan must have a duration.
  BurnInClock(Evidence& evidence, Observer& observer);

  /// Returns whether time is left for another cycle.
  bool endCycle();
  void showProgress() const;

 private:
  Evidence& evidence_;
  BurnIn& burnIn_;
  Observer& observer_;
  Seconds duration_;
  Instant start_ = now();
  Seconds shownAt_{0};
};

}  // namespace ncclprobe::repro
