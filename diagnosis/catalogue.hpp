#pragma once

#include <string_view>
#include <vector>

#include "model/finding.hpp"

namespace ncclprobe::diagnosis {

/// One thing that can be wrong.
struct Cause {
  std::string_view id;  ///< Never changes.
  Scope scope;
  std::string_view summary;
  std::string_view explanation;  ///< What it is, and how it is told from its neighbours.
  std::string_view fix;
};

/// The one list behind findings, `explain` and docs/causes.md.
const std::vector<Cause>& catalogue();
/// Throws ErrorKind::Usage.
const Cause& causeById(std::string_view id);

std::vector<Cause> softwareCauses();
std::vector<Cause> platformCauses();
std::vector<Cause> communicationCauses();
std::vector<Cause> jobCauses();
std::vector<Cause> searchCauses();
std::vector<Cause> runCauses();

}  // namespace ncclprobe::diagnosis
