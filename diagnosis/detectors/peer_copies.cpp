// What the raw copies between GPUs show.
#include <fmt/core.h>

#include <map>
#include <set>

#include "base/text.hpp"
#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/host/tested_host.hpp"
#include "diagnosis/failure.hpp"
#include "diagnosis/link_faults.hpp"
#include "model/topology.hpp"
#include "model/wording.hpp"
#include "schema/host_copies.hpp"

namespace ncclprobe::diagnosis {
namespace {

constexpr size_t kMostCopiesDescribed = 3;

std::string_view problemOf(const LinkFault& fault) {
  if (fault.kind == Outcome::Slow) return "are slow";
  if (fault.kind == Outcome::Hang) return "hang";
  if (fault.kind != Outcome::Corrupt) return "fail";
  const auto lost = [](const CopyResult& copy) { return copy.mismatch && copy.mismatch->untouched; };
  return std::ranges::any_of(fault.links.front()->wrong, lost) ? "are lost" : "deliver wrong data";
}

std::string describeLinkFault(const LinkFault& fault) {
  const LinkResult& first = *fault.links.front();
  std::string how = first.note;
  if (fault.kind == Outcome::Slow) {
    how = fmt::format("measured alone, {:.1f} GB/s, but {}", first.bestGbps(),
                      how.empty() ? fmt::format("{:.1f} GB/s through the host", first.staged_gbps) : how);
  } else if (!first.wrong.empty()) {
    how = fmt::format("a copy of {} ({}) had {}", formatSize(first.wrong[0].bytes), name(first.wrong[0].method),
                      describe(first.wrong[0].mismatch.value_or(Mismatch{})));
  }
  if (first.intermittent) how += "; it passed when tested again";
  const char* verb = fault.links.size() == 1       ? fault.kind == Outcome::Slow ? "is slow" : "fails"
                     : fault.kind == Outcome::Slow ? "are slow"
                                                   : "fail";
  return fmt::format("{} of {} {} on {}; on {}->{}, {}", fault.links.size(), counted(fault.tested, "link"), verb,
                     fault.host, first.link[0], first.link[1], how);
}

/// Gives nothing where the cause's own fix fits. Only wrong or slow data over PCIe is a reason to visit the BIOS.
std::string fixFor(const Evidence& evidence, const LinkFault& fault) {
  const bool slow = fault.kind == Outcome::Slow;
  if (slow && !fault.affectsNccl()) return "none needed, unless your own code copies between these GPUs";
  if (!fault.proven) return "look for Xid lines in dmesg, and run again with --stages p2p --repeat 20";
  if (fault.only_nvlink) return "look for Xid lines in dmesg, and at nvidia-smi nvlink -s and -e; then reset the GPUs";
  if (fault.scope == Scope::Gpu)
    return "look for that GPU's Xid lines in dmesg, and at its PCIe link in sudo lspci -vv; then reseat or replace it";
  if (fault.isolated) {
    return "similar links work, so check only the path between these GPUs: their Xid lines in dmesg, and their slots, "
           "risers and PCIe switch in sudo lspci -vv";
  }
  if (fault.kind == Outcome::Hang || fault.kind == Outcome::Error)
    return "look for Xid lines and IOMMU faults in dmesg; if it still fails, try another driver";
  for (const TestedHost& tested : slow ? testedHosts(evidence) : std::vector<TestedHost>{}) {
    if (tested.name() != fault.host || tested.host.platform.board.empty()) continue;
    return "update the BIOS and turn ACS off in it; until then, try NCCL_P2P_DISABLE=1; tell the server vendor: " +
           describeForVendor(tested.host, gpuAddresses(tested));
  }
  return {};
}

/// Makes one finding of like faults on several hosts.
Candidate aboutLinks(const Evidence& evidence, const std::vector<LinkFault>& faults) {
  const LinkFault& first = faults.front();
  Candidate finding{.confidence = first.proven ? Confidence::Proven : Confidence::Likely,
                    .scope = first.scope,
                    .fix = fixFor(evidence, first)};
  std::vector<std::string> places;
  for (const LinkFault& fault : faults) {
    if (finding.hosts.empty() || finding.hosts.back() != fault.host) finding.hosts.push_back(fault.host);
    places.push_back(fault.where);
    finding.ranks.insert(finding.ranks.end(), fault.ranks.begin(), fault.ranks.end());
    for (const LinkResult* result : fault.links) finding.links.push_back(result->link);
    if (finding.evidence.size() < kMostCopiesDescribed) finding.evidence.push_back(describeLinkFault(fault));
  }
  std::ranges::sort(finding.ranks);
  std::ranges::sort(finding.links);
  finding.title = fmt::format("peer copies {}on {} {}", finding.hosts.size() == 1 ? join(places, " and ") + " " : "",
                              describeList(finding.hosts), problemOf(first));
  if (!first.affectsNccl()) {
    finding.evidence.emplace_back(
        first.use == LinkUse::Avoided
            ? "NCCL does not use these links: they lie beyond its P2P level"
            : "NCCL_P2P_LEVEL may keep NCCL off these links; the host does not show their distance");
  }
  return finding;
}

/// Groups the slow faults, or the others, so that one finding is true of all in a group. Wrong data comes first.
std::vector<std::vector<LinkFault>> likeFaults(const Evidence& evidence, bool slow) {
  std::map<std::tuple<bool, bool, Outcome, std::string_view, Scope, bool, bool>, std::vector<LinkFault>> groups;
  for (const LinkFault& fault : linkFaults(evidence)) {
    if ((fault.kind == Outcome::Slow) != slow) continue;
    groups[{!fault.affectsNccl(), fault.kind != Outcome::Corrupt, fault.kind, problemOf(fault), fault.scope,
            fault.proven, fault.only_nvlink}]
        .push_back(fault);
  }
  std::vector<std::vector<LinkFault>> all;
  all.reserve(groups.size());
  for (auto& [key, faults] : groups) all.push_back(std::move(faults));
  return all;
}

void addFailureAndCure(Candidate& finding, const Evidence& evidence) {
  std::ranges::move(describeFailureAndCure(evidence), std::back_inserter(finding.evidence));
}

Candidates p2pBroken(const Evidence& evidence) {
  Candidates findings;
  for (const std::vector<LinkFault>& faults : likeFaults(evidence, false)) {
    Candidate& finding = findings.emplace_back(aboutLinks(evidence, faults));
    const bool affectsNccl = faults.front().affectsNccl();
    const bool wrongData = faults.front().kind == Outcome::Corrupt;
    if (!affectsNccl || (collectivesPassed(evidence) && !(wrongData && usedCopyWasWrong(evidence))))
      finding.severity = Severity::Warning;
    if (collectivesPassed(evidence)) {
      finding.evidence.emplace_back(
          affectsNccl ? "NCCL's collectives passed, but other collectives or groups may use these links"
                      : "NCCL's collectives passed all the same");
    }
    const std::string outside = fmt::format("peer copies outside NCCL (PyTorch's, vLLM's own allreduce) still {}",
                                            wrongData ? "lose data" : problemOf(faults.front()));
    if (findings.size() == 1 && workaroundOf(evidence) != nullptr) {
      finding.caveat = "this helps only NCCL: " + outside;
    } else if (!affectsNccl) {
      finding.caveat = "NCCL avoids these links, but " + outside;
    }
    if (findings.size() == 1 && affectsNccl) addFailureAndCure(finding, evidence);
    const std::vector<CopyResult>& wrong = faults.front().links.front()->wrong;
    if (!wrong.empty() && wrong.front().mismatch)
      finding.evidence.push_back("in the peer copy, " + describeFirstWrong(*wrong.front().mismatch));
  }
  return findings;
}

Candidates p2pSlow(const Evidence& evidence) {
  Candidates findings;
  for (const std::vector<LinkFault>& faults : likeFaults(evidence, true)) {
    Candidate& finding = findings.emplace_back(aboutLinks(evidence, faults));
    finding.severity = faults.front().affectsNccl() ? Severity::Warning : Severity::Info;
    if (faults.front().affectsNccl() && curedByLessP2p(evidence) && !usedCopyFailed(evidence)) {
      finding.severity = Severity::Error;
      finding.title += ", and NCCL fails over them";
      addFailureAndCure(finding, evidence);
    }
  }
  return findings;
}

Candidates hostCopySlow(const Evidence& evidence) {
  Candidate finding = warning("");
  const HostCopies copies = stageResult<HostCopies>(evidence).value_or(HostCopies{});
  for (const HostCopy& copy : copies.gpus) {
    if (!copy.slow) continue;
    finding.ranks.push_back(copy.rank);
    if (finding.evidence.size() >= kMostCopiesDescribed) continue;
    finding.evidence.push_back(
        fmt::format("rank {}, measured alone: {:.1f} GB/s to the host and {:.1f} GB/s back, but {}", copy.rank,
                    copy.to_host_gbps, copy.from_host_gbps, copy.note));
  }
  if (finding.ranks.empty()) return {};
  finding.title = fmt::format("copies between the host and {} on {} are slow", describeRanks(finding.ranks),
                              describeList(evidence.hostsOf(finding.ranks)));
  // If no GPU is fast, the host's memory or a busy neighbour may be the cause.
  if (finding.ranks.size() == copies.gpus.size()) finding.scope = Scope::Host;
  return {finding};
}

Candidates copySpeedUnjudged(const Evidence& evidence) {
  const auto copies = stageResult<HostCopies>(evidence);
  if (!copies) return {};
  const std::map<int, std::string_view> notTimed = ranksNotTimed(evidence);
  std::map<std::string_view, std::vector<int>> byReason;
  for (const auto& [rank, reason] : notTimed) byReason[reason].push_back(rank);
  std::vector<std::string> gaps;
  gaps.reserve(byReason.size());
  for (const auto& [reason, ranks] : byReason) gaps.push_back(fmt::format("for {} ({})", describeRanks(ranks), reason));

  std::set<int> unrated;
  for (const HostCopy& copy : copies->gpus) {
    if (copy.rated_gbps == 0) unrated.insert(copy.rank);
  }
  for (const LinkResult& link : evidence.links) {
    if (link.outcome == Outcome::Pass && link.rated_gbps == 0) unrated.insert(link.link[0]);
  }
  std::erase_if(unrated, [&](int rank) { return notTimed.contains(rank); });
  if (!unrated.empty()) {
    gaps.push_back(
        fmt::format("for {} (the hardware reports no rated speed)", describeRanks({unrated.begin(), unrated.end()})));
  }
  if (gaps.empty()) return {};
  Candidate finding = note("the speed of copies was not fully judged " + join(gaps, ", nor "));
  finding.yields = Yields::ToAnyError;
  finding.basis = Basis::Circumstance;
  return {finding};
}

/// Says why two GPUs were not expected to have peer access. It is empty if the facts do not say.
std::string whyNoAccess(const HostFacts& host, const Identity& one, const Identity& other) {
  const GpuFacts* gpu = host.findGpu(one.pci);
  if (gpu == nullptr) return {};
  if (gpu->mig == true) return "MIG devices have no peer access to other GPUs";
  if (gpu->virtualization == Virtualization::Vgpu && gpu->nvlinks.active == 0)
    return "a vGPU has peer access only over NVLink";
  if (contains(gpu->name, "GeForce")) return "GeForce cards have peer access only over NVLink";
  if (!gpu->nvlinks.peers.empty() && std::ranges::count(gpu->nvlinks.peers, other.pci) == 0) {
    return "NVLink bridges join GPUs only in pairs or small groups";
  }
  const PciDevice* near = host.findPci(one.pci);
  const PciDevice* far = host.findPci(other.pci);
  if (near != nullptr && far != nullptr && near->numa != far->numa)
    return "many CPUs carry no peer traffic between sockets";
  return host.platform.virtual_machine ? "many virtual machines have no peer access over PCIe" : "";
}

std::vector<std::string> expectedGaps(const Evidence& evidence) {
  const std::vector<TestedHost> all = testedHosts(evidence);
  std::map<std::string_view, const HostFacts*> hosts;
  for (const TestedHost& tested : all) hosts.emplace(tested.name(), &tested.host);
  std::set<std::string> reasons;
  for (const LinkResult& result : evidence.links) {
    if (result.access != PeerAccess::Unsupported) continue;
    const RankFacts* one = findRank(evidence.ranks, result.link[0]);
    const RankFacts* other = findRank(evidence.ranks, result.link[1]);
    if (one != nullptr && other != nullptr)
      reasons.insert(whyNoAccess(*hosts.at(one->host), one->identity, other->identity));
  }
  reasons.erase("");
  return {reasons.begin(), reasons.end()};
}

Candidates p2pUnavailable(const Evidence& evidence) {
  const std::string all = counted(evidence.links.size(), "link");
  Candidates findings;
  if (const auto without = std::ranges::count(evidence.links, PeerAccess::Unsupported, &LinkResult::access);
      without > 0) {
    const std::vector<std::string> reasons = expectedGaps(evidence);
    findings.push_back(
        note(fmt::format("{} of {} have no peer access, {}", without, all,
                         reasons.empty() ? "which is no fault" : "as expected: " + join(reasons, "; "))));
  }
  Candidate untested = note("");
  std::map<std::string, std::vector<std::string>> byReason;
  std::vector<std::string> names;
  for (const LinkResult& link : evidence.links) {
    if (!link.untested()) continue;
    untested.links.push_back(link.link);
    names.push_back(fmt::format("{}->{}", link.link[0], link.link[1]));
    byReason[link.note].push_back(names.back());
  }
  if (names.empty()) return findings;
  untested.title = fmt::format("{} of {} could not be tested: {}", names.size(), all, describeList(names));
  for (const auto& [reason, links] : byReason) {
    if (untested.evidence.size() < kMostCopiesDescribed)
      untested.evidence.push_back(describeList(links) + ": " + reason);
  }
  findings.push_back(std::move(untested));
  return findings;
}

/// An IOMMU treats all links alike, but ACS is set on each bridge.
bool onlyItsGpusHaveAcs(const LinkFault& fault, const TestedHost& tested) {
  std::set<int> ends;
  for (const LinkResult* link : fault.links) ends.insert(link->link.begin(), link->link.end());
  bool found = false;
  for (const RankFacts* rank : tested.ranks) {
    if (tested.host.findPci(rank->identity.pci) == nullptr ||
        obstaclesAbove(tested.host, {rank->identity.pci}).redirecting.empty())
      continue;
    if (!ends.contains(rank->rank)) return false;
    found = true;
  }
  return found;
}

/// Whether ACS or the IOMMU could be behind the fault. A hang or an error points there only if one of them is seen.
bool pointsToPcie(const LinkFault& fault, const TestedHost& tested) {
  if (fault.only_nvlink || !fault.proven) return false;
  const bool obstacle = obstaclesAbove(tested.host, gpuAddresses(tested)).found();
  // With two GPUs, only the way back works, and that does not outweigh an obstacle that was seen.
  if (fault.isolated && !onlyItsGpusHaveAcs(fault, tested) && !(fault.tested == 2 && obstacle)) return false;
  if (fault.kind == Outcome::Slow) return fault.affectsNccl();
  return fault.kind == Outcome::Corrupt || obstacle;
}

}  // namespace

MaybeCandidate peerSymptom(const Evidence& evidence) {
  const bool broken = anyCopyFailed(evidence);
  const std::vector<TestedHost> all = testedHosts(evidence);
  std::map<std::string_view, const TestedHost*> hosts;
  for (const TestedHost& tested : all) hosts.emplace(tested.name(), &tested);
  std::set<std::string> struck;
  for (const LinkFault& fault : linkFaults(evidence)) {
    if (isFailure(fault.kind) == broken && pointsToPcie(fault, *hosts.at(fault.host))) struck.insert(fault.host);
  }
  if (!struck.empty()) {
    Candidate symptom = (broken ? p2pBroken(evidence) : p2pSlow(evidence)).front();
    symptom.id = broken ? "p2p-broken"_cause : "p2p-slow"_cause;
    symptom.hosts.assign(struck.begin(), struck.end());
    return symptom;
  }
  if (broken || curedAs(evidence, "p2p-transport-broken") == nullptr || transportWorksWithoutCulprits(evidence))
    return {};
  return Candidate{.id = "p2p-transport-broken"_cause};
}

std::string peerCopyRepair(const Evidence& evidence, const Culprit& culprit) {
  const auto within = [&](const LinkResult* result) {
    if (culprit.kind == CulpritKind::Gpu) return std::ranges::count(result->link, culprit.ranks.front()) > 0;
    return culprit.kind == CulpritKind::Host || std::ranges::count(culprit.links, result->link) > 0;
  };
  for (const LinkFault& fault : linkFaults(evidence)) {
    if (fault.host != culprit.hosts.front() || !isFailure(fault.kind) || !fault.affectsNccl() ||
        std::ranges::none_of(fault.links, within))
      continue;
    const std::string fix = fixFor(evidence, fault);
    return fix.empty() ? std::string("p2p-broken"_cause->fix) : fix;
  }
  return {};
}

Detectors peerDetectors() {
  return {{"p2p-broken", p2pBroken},
          {"p2p-slow", p2pSlow},
          {"p2p-unavailable", p2pUnavailable},
          {"host-copy-slow", hostCopySlow},
          {"copy-speed-unjudged", copySpeedUnjudged}};
}

}  // namespace ncclprobe::diagnosis
