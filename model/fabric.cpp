#include "model/fabric.hpp"

namespace ncclprobe {

Outcome outcomeOf(const FabricResult& result) {
  Outcome outcome = result.not_tested.empty() ? Outcome::Pass : Outcome::NotApplicable;
  for (const FabricFault& fault : result.faults) {
    if (fault.spare) continue;
    if (fault.kind == FabricFaultKind::Corrupting) return Outcome::Corrupt;
    if (stopsTraffic(fault)) outcome = Outcome::Error;
    if (fault.kind == FabricFaultKind::Slow && !isFailure(outcome)) outcome = Outcome::Slow;
  }
  return outcome;
}

}  // namespace ncclprobe
