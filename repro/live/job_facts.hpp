#pragma once

#include "model/report.hpp"

namespace ncclprobe::repro {

/// Adds what a reader needs of a watched or attached job: its ranks, hosts and stacks, and a script for `replay`.
/// It must follow the diagnosis, which takes ranks and hosts as those of a run of the probe.
void addJobFacts(Report& report);

}  // namespace ncclprobe::repro
