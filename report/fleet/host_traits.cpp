#include "report/fleet/host_traits.hpp"

#include "base/text.hpp"
#include "report/layout.hpp"
#include "report/system_facts.hpp"

namespace ncclprobe::report {
namespace {

constexpr size_t kLongestTrait = 200;
constexpr size_t kMostTraits = 256;

/// A launcher gives these to each job or node afresh. A host's other libraries are those of whoever ran the probe.
bool variesByDesign(const Fact& fact) {
  constexpr auto kLabels =
      std::to_array<std::string_view>({"CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "SLURMD_NODENAME",
                                       "NCCLPROBE_NODE_NAME", "NCCL_COMM_ID", "NCCL_HOSTID", "/dev/shm"});
  return std::ranges::count(kLabels, fact.label) > 0 || (fact.topic == Topic::Libraries && fact.holder == Holder::Host);
}

}  // namespace

std::map<std::string, HostTraits> traitsByHost(const Evidence& evidence) {
  std::map<std::string, HostTraits> traits;
  if (evidence.hosts.empty()) return traits;  // Preflight has not run, so the settings are not all known.
  for (const Fact& fact : systemFacts(evidence)) {
    if (fact.holder == Holder::Run || variesByDesign(fact)) continue;
    const bool ofMachine = fact.holder == Holder::Host && (fact.topic == Topic::Versions || fact.label == "BIOS");
    for (const auto& [holder, value] : fact.values) {
      const RankFacts* rank =
          fact.holder == Holder::Rank ? findRank(evidence.ranks, parseNumber<int>(holder).value_or(-1)) : nullptr;
      HostTraits& own = traits[rank == nullptr ? holder : rank->host];
      if (value != absentValue(fact.topic) && own.size() < kMostTraits)
        own.try_emplace(fact.label,
                        HostTrait{shortened(value, kLongestTrait), fact.topic == Topic::Settings, !ofMachine});
    }
  }
  return traits;
}

}  // namespace ncclprobe::report
