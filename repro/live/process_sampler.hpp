#pragma once

#include <functional>

#include "base/clock.hpp"
#include "model/sample.hpp"

namespace ncclprobe::repro {

/// How closely a process that stands still is looked at. Each includes those before it.
enum class Depth { Counters, Stacks, FlightRecorder };
NCCLPROBE_NAMES(Depth, "counters", "stacks", "flight-recorder");

/// Observes one process until it moves, or for the whole window. Any step can block on a stuck driver, so this runs in
/// a child, and `publish` gets what is known after each step.
void observeProcess(int pid, Seconds window, Depth depth, const std::function<void(const ProcessSample&)>& publish);

}  // namespace ncclprobe::repro
