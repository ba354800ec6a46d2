#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "model/evidence.hpp"
#include "model/finding.hpp"

namespace ncclprobe::diagnosis {

using Findings = std::vector<Finding>;

/// What a rule may look at.
struct Case {
  const Evidence& evidence;
  const Findings& earlier;  ///< Of the rules before it.

  [[nodiscard]] bool found(std::string_view id) const { return std::ranges::count(earlier, id, &Finding::id) > 0; }
};

/// Recognises one cause of the catalogue from one kind of evidence. Findings of several rules for one cause are merged.
struct Rule {
  std::string_view id;  ///< Of its findings, unless they bring their own.
  Findings (*detect)(const Case&);
};

std::vector<Rule> deviceRules();
std::vector<Rule> peerRules();
std::vector<Rule> settingRules();
std::vector<Rule> transportRules();
std::vector<Rule> networkRules();
std::vector<Rule> hostRules();
std::vector<Rule> callRules();
std::vector<Rule> logRules();
std::vector<Rule> culpritRules();
std::vector<Rule> symptomRules();
std::vector<Rule> runRules();
std::vector<Rule> replayRules();

}  // namespace ncclprobe::diagnosis
