#include "diagnosis/fleet/host_state.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "base/utc.hpp"

namespace ncclprobe::diagnosis {
namespace {

bool showsFault(const HostRun& run) { return run.status == Status::Failed || run.status == Status::Degraded; }

/// A job can show that a host is bad. It does not test the host, so it cannot overrule a probe otherwise.
bool bearsOnState(const HostRun& run) { return run.origin->probed || showsFault(run); }

bool clears(const HostRun& later, const HostRun& fault) {
  if (later.blamed) return gravityOf(later.status) >= gravityOf(fault.status) && later.to_clear.covers(fault.to_clear);
  const bool passed = later.status == Status::Healthy || later.status == Status::Degraded;
  return passed && later.origin->probed && later.tested.covers(fault.to_clear);
}

std::string whyNotCleared(const HostRun& later, const HostRun& fault) {
  const std::string lead = fmt::format("the run of {} ", describeUtc(later.origin->created));
  if (later.status == Status::Failed) return lead + "failed too: " + later.why;
  if (!later.origin->probed) return lead + "found: " + later.why;
  if (fault.to_clear.network && !later.tested.network)
    return lead + "passed on this host alone; only a run over several hosts can clear the fault";
  if (later.tested.gpus < fault.to_clear.gpus)
    return lead + fmt::format("passed, but on only {} of {}", later.tested.gpus, counted(fault.to_clear.gpus, "GPU"));
  return lead + "passed, but without the stage that showed the fault";
}

}  // namespace

HostState stateAfter(const HostRuns& history) {
  HostState state;
  const HostRun* latest = nullptr;
  const HostRun* tested = nullptr;
  for (const HostRun& run : history) {
    if (!bearsOnState(run)) continue;
    latest = &run;
    if (run.status == Status::Untested) continue;
    if (tested != nullptr && tested->status != run.status)
      state.changed = {"result", name(tested->status), name(run.status), run.origin->created};
    tested = &run;
    std::erase_if(state.open, [&](const HostRun* fault) { return clears(run, *fault); });
    if (run.blamed) state.open.push_back(&run);
  }
  if (tested == nullptr) {
    state.basis = latest != nullptr ? latest : &history.back();
    return state;
  }

  state.basis = tested;
  for (const HostRun* fault : state.open) {
    const int excess = gravityOf(fault->status) - gravityOf(state.basis->status);
    if (excess > 0 || (excess == 0 && !tested->blamed)) state.basis = fault;
  }
  if (state.basis != tested) state.remarks.push_back(whyNotCleared(*tested, *state.basis));
  for (const HostRun* fault : state.open) {
    if (fault != state.basis)
      state.remarks.push_back(fmt::format("still open from {}: {}", describeUtc(fault->origin->created), fault->why));
  }
  if (latest == tested) return state;
  if (showsFault(*state.basis)) {
    state.remarks.push_back(
        fmt::format("the latest run, of {}, did not test it: {}", describeUtc(latest->origin->created), latest->why));
  } else {
    state.basis = latest;
    state.remarks.push_back("it was healthy when last tested, at " + describeUtc(tested->origin->created));
  }
  return state;
}

}  // namespace ncclprobe::diagnosis
