#pragma once

#include "knowledge/sign.hpp"
#include "model/trial.hpp"

namespace ncclprobe::diagnosis {

/// Whether ncclprobe itself was built without code for the GPU. That says nothing about the system under test.
inline bool lacksKernels(const Incident& incident) {
  return incident.at.activity == Activity::OpenDevice && !incident.groups.empty() &&
         knowledge::shows(incident.groups.front().signs, {"no-kernel-image"});
}

}  // namespace ncclprobe::diagnosis
