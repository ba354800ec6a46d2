// What the launcher, the scheduler or the container gave the ranks.
#include <fmt/core.h>

#include <set>

#include "base/text.hpp"
#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/host/tested_host.hpp"
#include "diagnosis/failure.hpp"

namespace ncclprobe::diagnosis {
namespace {

/// Makes a note that lists the ranks for which `describe` says something, and quotes it for the first.
MaybeCandidate ranksWith(const TestedHost& tested, const std::string& title,
                         const std::function<std::string(const RankFacts&)>& describe) {
  MaybeCandidate finding;
  for (const RankFacts* rank : tested.ranks) {
    const std::string fact = describe(*rank);
    if (fact.empty()) continue;
    if (!finding) finding = note(title, {fmt::format("rank {} {}", rank->rank, fact)});
    finding->ranks.push_back(rank->rank);
  }
  return finding;
}

bool below(const std::optional<int64_t>& limit, int64_t enough) {
  return limit && *limit != kUnlimited && *limit < enough;
}

Candidates openFiles(const Evidence& evidence) {
  const auto refusal = failureShows(evidence, {"open-files"});
  // All-to-all traffic takes a few sockets for each peer.
  const int64_t enough = refusal ? INT64_MAX : 256 + 4 * std::ssize(evidence.ranks);
  return onEachHost(evidence, [&](const TestedHost& tested) {
    const MaybeCandidate finding =
        ranksWith(tested, "the limit on open files is low for this job", [&](const RankFacts& rank) {
          const auto& limit = rank.identity.process.open_files;
          return below(limit, enough) ? fmt::format("has ulimit -n {}", limit.value_or(0)) : "";
        });
    return finding && refusal ? blamed(*finding, evidence, Confidence::Proven, refusal) : finding;
  });
}

Candidates lockedMemory(const Evidence& evidence) {
  const auto refusal = failureShows(evidence, {"pin-refused"});
  const int64_t enough = refusal ? INT64_MAX : int64_t{1} << 30;
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    if (!refusal && (tested.alone || !tested.host.rdma.verbs_devices)) return {};
    const MaybeCandidate finding =
        ranksWith(tested, "the limit on locked memory is low for InfiniBand", [&](const RankFacts& rank) {
          const auto& limit = rank.identity.process.locked_bytes;
          return below(limit, enough) ? "may lock only " + formatSize(limit.value_or(0)) : "";
        });
    return finding && refusal ? blamed(*finding, evidence, Confidence::Likely, refusal) : finding;
  });
}

using CpuRanges = std::vector<std::pair<int, int>>;

CpuRanges cpuRanges(const std::string& list) {
  CpuRanges ranges;
  for (const std::string& part : split(list, ',')) {
    const auto first = parseNumber<int>(part.substr(0, part.find('-')));
    const auto last = parseNumber<int>(part.substr(part.find('-') + 1));
    if (first && last) ranges.emplace_back(*first, *last);
  }
  return ranges;
}

bool knownApart(const CpuRanges& some, const CpuRanges& others) {
  return !some.empty() && !others.empty() && std::ranges::none_of(some, [&](const auto& one) {
    return std::ranges::any_of(
        others, [&](const auto& other) { return one.first <= other.second && other.first <= one.second; });
  });
}

/// This is only a note: launchers bind like this by default, and it costs speed only where proxy threads carry the
/// data.
Candidates cpuBinding(const Evidence& evidence) {
  return onEachHost(evidence, [](const TestedHost& tested) -> MaybeCandidate {
    if (tested.alone) return {};
    return ranksWith(tested, "ranks are bound to a single CPU or to CPUs far from their GPU",
                     [&](const RankFacts& rank) -> std::string {
                       const std::string& cpus = rank.identity.process.cpus;
                       if (parseNumber<int>(cpus)) return "may run only on CPU " + cpus;
                       const PciDevice* gpu = tested.host.findPci(rank.identity.pci);
                       const std::vector<NumaNode>& nodes = tested.host.platform.numa;
                       const auto node =
                           gpu == nullptr ? nodes.end() : std::ranges::find(nodes, gpu->numa, &NumaNode::id);
                       if (node == nodes.end() || !knownApart(cpuRanges(cpus), cpuRanges(node->cpus))) return {};
                       return fmt::format("runs on CPUs {}, and its GPU is beside CPUs {}", cpus, node->cpus);
                     });
  });
}

Candidates peersHidden(const Evidence& evidence) {
  const bool detour = collectivesPassed(evidence) && !baselineUses(evidence, "P2P/");
  const auto refusal = failureShows(evidence, {"peer-hidden"});
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    std::set<std::string_view> used;
    for (const RankFacts* rank : tested.ranks) {
      if (rank->hasGpu()) used.insert(rank->identity.pci);
    }
    const size_t listed = tested.host.gpus.size();
    if (listed == 0 || used.size() <= listed) return {};
    Candidate finding = note("the ranks cannot see each other's GPUs",
                             {fmt::format("they use {} GPUs, but rank {} sees only {} of them", used.size(),
                                          tested.ranks.front()->rank, listed)});
    if (detour && tested.ranks.front()->setting("NCCL_P2P_DISABLE") != "1") {
      finding.severity = Severity::Warning;
      finding.confidence = Confidence::Likely;
      finding.evidence.emplace_back("NCCL used no P2P");
    }
    return refusal ? blamed(finding, evidence, Confidence::Proven, refusal) : finding;
  });
}

/// After a failure NCCL's own message decides, in another detector.
Candidates shmSmall(const Evidence& evidence) {
  constexpr uint64_t kBytesPerRank = 32 << 20;
  if (evidence.firstFailure() != nullptr) return {};
  return onEachHost(evidence, [](const TestedHost& tested) -> MaybeCandidate {
    const auto& free = tested.host.shm_free_bytes;
    if (tested.ranks.size() < 2 || !free || *free >= kBytesPerRank * tested.ranks.size()) return {};
    return note(fmt::format("/dev/shm may be too small for a larger job: only {} is free", formatSize(*free)));
  });
}

Candidates cumemHost(const Evidence& evidence) {
  const Trial* failure = recurringFailure(evidence);
  const auto refusal = failureShows(evidence, {"in-shm", "in-cumem", "shm-create", "shm-attach"});
  if (failure == nullptr || (!refusal && curedAs(evidence, "shm-transport-broken") == nullptr)) return {};
  return onEachHost(evidence, [&](const TestedHost& tested) -> MaybeCandidate {
    const RankFacts& rank = *tested.ranks.front();
    if (rank.identity.nccl_version < 22400 || rank.identity.cuda_driver < 12060 ||
        rank.setting("NCCL_CUMEM_HOST_ENABLE") == "0") {
      return {};
    }
    Candidate finding = note("NCCL's cuMem host memory needs NUMA support that is missing");
    if (tested.host.platform.numa_calls_denied) finding.evidence.emplace_back("get_mempolicy is denied");
    for (const NumaNode& node : tested.host.platform.numa) {
      if (!node.cpus.empty() && node.memory_bytes == uint64_t{0}) {
        finding.evidence.push_back(fmt::format("NUMA node {} has CPUs but no memory", node.id));
      }
    }
    if (finding.evidence.empty()) return {};
    finding.yields = Yields::ToProvenCause;
    return blamed(finding, evidence, refusal ? Confidence::Likely : Confidence::Suspect, refusal);
  });
}

}  // namespace

Detectors processDetectors() {
  return {{"open-files", openFiles},   {"locked-memory", lockedMemory}, {"peers-hidden", peersHidden},
          {"cpu-binding", cpuBinding}, {"shm-too-small", shmSmall},     {"cumem-host", cumemHost}};
}

}  // namespace ncclprobe::diagnosis
