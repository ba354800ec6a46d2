#pragma once

#include <functional>
#include <optional>

#include "diagnosis/rule.hpp"

// What the rules about hosts share.
namespace ncclprobe::diagnosis {

/// A host and its ranks under test, of which there is at least one.
struct Site {
  const HostFacts& host;  ///< Empty if it was not read.
  std::vector<const RankFacts*> ranks;
  bool alone = true;  ///< No other host takes part.

  [[nodiscard]] const std::string& name() const { return ranks.front()->host; }
  /// The distinct GPUs of its ranks that NVML described.
  [[nodiscard]] std::vector<const GpuFacts*> testedGpus() const;
  [[nodiscard]] std::vector<int> ranksOn(const std::string& pci) const;
};

std::vector<Site> sitesOf(const Evidence& evidence);

using Observation = std::optional<Finding>;

/// One finding for all hosts: that of the gravest, whose title gains " on HOSTS". Hosts as grave share in it.
Findings onEachHost(const Case& seen, const std::function<Observation(const Site&)>& check);

/// The first line of a failure of the user's set-up, NCCL's warnings included, that holds one of these parts.
std::optional<std::string> failureMentions(const Evidence& evidence, std::initializer_list<std::string_view> parts);

/// The first failed trial, unless it never came back or its cause is already known.
const Trial* openFailure(const Case& seen);

/// Whether the user's own set-up ran, or failed, over this transport.
bool baselineUses(const Evidence& evidence, std::string_view transport);

/// A fact that is harmless as far as anything has shown.
Finding note(std::string title, std::vector<std::string> evidence = {});
/// A fact that passing tests cannot clear.
Finding warning(std::string title, std::vector<std::string> evidence = {});
/// Makes a finding a cause of the failure that was seen. A proven one leads its symptom.
Finding blamed(Finding finding, const Case& seen, Confidence confidence, const std::optional<std::string>& quote = {});

/// "Supermicro AS-4124GS, BIOS 2.1; GPU 0000:01:00.0 behind 0000:00:01.1 (1022:1483)"
std::string describeForVendor(const HostFacts& host, const std::vector<std::string>& addresses);

std::vector<Rule> driverRules();
std::vector<Rule> gpuRules();
std::vector<Rule> pciRules();
std::vector<Rule> libraryRules();
std::vector<Rule> processRules();
std::vector<Rule> rdmaRules();
std::vector<Rule> differenceRules();

}  // namespace ncclprobe::diagnosis
