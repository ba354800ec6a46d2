#pragma once

#include <string_view>
#include <vector>

#include "model/evidence.hpp"
#include "model/finding.hpp"

namespace ncclprobe::diagnosis {

using Findings = std::vector<Finding>;

/// What a rule may look at.
struct Case {
  const Evidence& evidence;
  const Findings& earlier;  ///< Of the rules before it in the catalogue.

  [[nodiscard]] bool found(std::string_view id) const;
};

/// One thing that can be wrong, and the rule that recognises it.
struct Cause {
  std::string_view id;  ///< Never changes.
  Scope scope;
  std::string_view summary;
  std::string_view explanation;  ///< What it is, and how it is told from its neighbours.
  std::string_view fix;
  Findings (*detect)(const Case&);
};

/// The one list: its order is the order of the rules, and of findings that are equally severe and certain.
const std::vector<Cause>& catalogue();

std::vector<Cause> deviceCauses();
std::vector<Cause> peerCauses();
std::vector<Cause> settingCauses();
std::vector<Cause> transportCauses();
std::vector<Cause> symptomCauses();
std::vector<Cause> runCauses();

}  // namespace ncclprobe::diagnosis
