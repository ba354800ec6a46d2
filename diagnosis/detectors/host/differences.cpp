// Ranks that differ in software or hardware.
#include <fmt/core.h>

#include <bit>
#include <set>

#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/host/tested_host.hpp"
#include "diagnosis/failure.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace {

constexpr size_t kMostValuesDescribed = 4;

/// Empty text is unknown, and is left out of the comparison.
using ValueOfRank = std::function<std::string(const TestedHost&, const RankFacts&)>;

/// Makes a note that names the ranks outside the largest group, or all ranks in a tie.
MaybeCandidate oddOnesOut(const Evidence& evidence, std::string_view what, const ValueOfRank& trait) {
  std::map<std::string, std::vector<int>> ranksByValue;
  for (const TestedHost& tested : testedHosts(evidence)) {
    for (const RankFacts* rank : tested.ranks) ranksByValue[trait(tested, *rank)].push_back(rank->rank);
  }
  ranksByValue.erase("");
  if (ranksByValue.size() < 2) return {};
  std::vector<std::pair<std::string, std::vector<int>>> groups(ranksByValue.begin(), ranksByValue.end());
  std::ranges::stable_sort(groups, std::greater{}, [](const auto& group) { return group.second.size(); });
  const bool tie = groups[0].second.size() == groups[1].second.size();
  Candidate finding = note(fmt::format("{} differs between ranks", what));
  for (size_t i = 0; i < groups.size(); ++i) {
    const auto& [value, ranks] = groups[i];
    if (i > 0 || tie) finding.ranks.insert(finding.ranks.end(), ranks.begin(), ranks.end());
    if (i >= kMostValuesDescribed) continue;
    finding.evidence.push_back(
        fmt::format("{}: {} on {}", value, describeRanks(ranks), describeList(evidence.hostsOf(ranks))));
  }
  std::ranges::sort(finding.ranks);
  if (!tie) {
    finding.title = fmt::format("{} differs on {} ({})", what, describeRanks(finding.ranks),
                                describeList(evidence.hostsOf(finding.ranks)));
  }
  return finding;
}

/// Judges a difference with which jobs often work. It is a suspect only beside a failure.
Candidates suspected(const Evidence& evidence, const MaybeCandidate& finding) {
  if (!finding) return {};
  return {recurringFailure(evidence) != nullptr ? blamedUnlessExplained(*finding, evidence, Confidence::Suspect)
                                                : *finding};
}

/// Judges a difference with which jobs seldom work. It is a warning until the collectives have passed.
Candidates distrusted(const Evidence& evidence, MaybeCandidate finding, const Trial* failure) {
  if (!finding) return {};
  if (!collectivesPassed(evidence)) finding->severity = Severity::Warning;
  return {failure != nullptr ? blamedUnlessExplained(*finding, evidence, Confidence::Likely) : *finding};
}

Candidates ncclVersionDiffers(const Evidence& evidence) {
  MaybeCandidate finding = oddOnesOut(evidence, "the NCCL version", [](const TestedHost&, const RankFacts& rank) {
    return rank.identity.nccl_version == 0 ? "" : formatNcclVersion(rank.identity.nccl_version);
  });
  if (!finding) return {};
  finding->severity = Severity::Warning;
  const RankFacts& odd = *findRank(evidence.ranks, finding->ranks.back());
  finding->evidence.push_back(fmt::format("rank {} loads {}", odd.rank, odd.identity.nccl_path));
  const Trial* failure = recurringFailure(evidence);
  if (failure == nullptr) return {*finding};
  const auto refusal = failureShows(evidence, {"version-mismatch", "bootstrap-truncated"});
  const bool atInit = failure->incident->stage == Stage::Init;
  return {
      blamedUnlessExplained(*finding, evidence, refusal || atInit ? Confidence::Proven : Confidence::Likely, refusal)};
}

Candidates networkDiffers(const Evidence& evidence) {
  MaybeCandidate finding =
      oddOnesOut(evidence, "the network plugin", [](const TestedHost& tested, const RankFacts& rank) -> std::string {
        const auto& plugin = rank.identity.process.net_plugin;
        if (tested.alone || !plugin) return {};
        return plugin->empty() ? "none" : plugin->substr(plugin->rfind('/') + 1);
      });
  if (!finding) {
    finding = oddOnesOut(
        evidence, "access to InfiniBand or RoCE", [](const TestedHost& tested, const RankFacts&) -> std::string {
          const Rdma& rdma = tested.host.rdma;
          if (tested.host.pci.empty()) return {};
          return rdma.verbs_library && rdma.verbs_devices && !activePorts(tested).empty() ? "usable" : "not usable";
        });
  }
  return distrusted(evidence, finding, recurringFailure(evidence));
}

/// RoCE's own MTU is the largest power of two, up to 4096, that fits in the interface's beside its headers.
Candidates roceMtuDiffers(const Evidence& evidence) {
  constexpr int kHeaderBytes = 96;
  const MaybeCandidate finding = oddOnesOut(evidence, "the RoCE MTU", [](const TestedHost& tested, const RankFacts&) {
    std::set<std::string> sizes;
    for (const IbPort* port : activePorts(tested)) {
      if (!port->roce || !port->mtu) continue;
      sizes.insert(
          std::to_string(std::bit_floor(static_cast<unsigned>(std::clamp(*port->mtu - kHeaderBytes, 256, 4096)))));
    }
    return join({sizes.begin(), sizes.end()}, " and ");
  });
  return distrusted(evidence, finding, failureOverRdma(evidence));
}

Candidates hardwareDiffers(const Evidence& evidence) {
  const MaybeCandidate gpus = oddOnesOut(
      evidence, "the GPU model", [](const TestedHost&, const RankFacts& rank) { return rank.identity.gpu_name; });
  return suspected(evidence,
                   gpus ? gpus : oddOnesOut(evidence, "the CPU vendor", [](const TestedHost& tested, const RankFacts&) {
                     return tested.host.platform.cpu_vendor;
                   }));
}

Candidates driverDiffers(const Evidence& evidence) {
  return suspected(evidence, oddOnesOut(evidence, "the driver", [](const TestedHost& tested, const RankFacts&) {
                     return tested.host.kernel_module;
                   }));
}

}  // namespace

Detectors differenceDetectors() {
  return {{"nccl-version-differs", ncclVersionDiffers},
          {"network-differs", networkDiffers},
          {"mtu-differs", roceMtuDiffers},
          {"hardware-differs", hardwareDiffers},
          {"driver-differs", driverDiffers}};
}

}  // namespace ncclprobe::diagnosis
