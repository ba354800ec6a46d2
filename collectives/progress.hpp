#pragma once

#include <functional>

#include "collectives/device.hpp"
#include "model/step.hpp"

namespace ncclprobe::collectives {

/// Tells the watchdog where this worker is.
class Progress {
 public:
  explicit Progress(StepPublisher publish) : publish_(std::move(publish)) {}

  void begin(const Step& step);
  void enter(Phase phase);

  /// Enters Phase::Enqueued and waits for the device, with no deadline. `poll` ends the wait by throwing.
  void await(Device& device, const std::function<void()>& poll = {});

 private:
  StepPublisher publish_;
  Step step_;
};

}  // namespace ncclprobe::collectives
