// What raw RDMA shows, and which card NCCL's own errors point to.
#include <fmt/core.h>

#include <algorithm>

#include "diagnosis/detector.hpp"
#include "diagnosis/fabric_faults.hpp"
#include "diagnosis/fabric_wording.hpp"
#include "diagnosis/failure.hpp"
#include "model/wording.hpp"
#include "schema/fabric.hpp"

namespace ncclprobe::diagnosis {
namespace {

constexpr size_t kMostCardsNamed = 256;

CauseId causeOfFault(const FabricFault& fault) {
  switch (fault.kind) {
    case FabricFaultKind::LosesLargePackets:
      return "mtu-mismatch";
    case FabricFaultKind::WrongGid:
      return "roce-gid";
    case FabricFaultKind::WrongClass:
      return "bad-setting";
    case FabricFaultKind::LockedMemory:
      return "locked-memory";
    case FabricFaultKind::NoDevices:
      return "nic-skipped";
    case FabricFaultKind::GpuMemory:
      return "gpudirect-broken";
    case FabricFaultKind::Slow:
      return "nic-slow";
    case FabricFaultKind::Noisy:
    case FabricFaultKind::Transient:
      return "ib-link";
    default:
      return fault.extent == Extent::Card ? "nic-broken"_cause : "path-broken"_cause;
  }
}

/// One variable serves all cards of a host, so an index is of use only if it is the same kind of GID on each.
bool indexSuitsAll(const Evidence& evidence, const FaultGroup& group) {
  std::optional<Gid> first;
  for (const HostFacts& host : evidence.hosts) {
    if (std::ranges::count(group.hosts, host.name) == 0) continue;
    for (const IbPort& port : host.rdma.ports) {
      if (port.gids.empty()) continue;
      const auto gid = std::ranges::find(port.gids, group.first.working_gid, &Gid::index);
      if (gid == port.gids.end() || !gid->sameKindAs(first.value_or(*gid))) return false;
      first = *gid;
    }
  }
  return true;
}

std::string gidFix(const Evidence& evidence, const FaultGroup& group) {
  const std::string hosts = describeList(group.hosts);
  if (group.first.working_gid < 0)
    return "give its network interface an IP address like its partners' (ip addr, show_gids)";
  if (indexSuitsAll(evidence, group))
    return fmt::format("set NCCL_IB_GID_INDEX={} on {}", group.first.working_gid, hosts);
  return fmt::format(
      "no one index suits all cards on {}; unset NCCL_IB_GID_INDEX, so that NCCL 2.21 or later chooses "
      "for each, and give it NCCL_IB_ADDR_RANGE if it chooses wrongly",
      hosts);
}

std::string fixOf(const Evidence& evidence, const FaultGroup& group) {
  const FabricFault& fault = group.first;
  const std::string hosts = describeList(group.hosts);
  switch (fault.kind) {
    case FabricFaultKind::Miscabled:
      return "move its cable to the switch of its own rail";
    case FabricFaultKind::WrongGid:
      return gidFix(evidence, group);
    case FabricFaultKind::Unrouted:
      return "check the IP addresses, VLANs and routes of these cards (ping from one to another), and then their "
             "cables";
    case FabricFaultKind::Erring:
      return "look for the RDMA driver's and the IOMMU's errors in dmesg, and compare the firmware with another host's";
    case FabricFaultKind::WrongClass:
      return "correct NCCL_IB_PKEY, NCCL_IB_SL and NCCL_IB_TC; ask the network's admin which values it carries";
    case FabricFaultKind::LockedMemory:
      return fmt::format(
          "raise the limit on {}: ulimit -l unlimited for the ranks, --ulimit memlock=-1 in Docker, or "
          "LimitMEMLOCK=infinity for slurmd",
          hosts);
    case FabricFaultKind::Unusable:
      return "check that the port has the index in NCCL_IB_PKEY, and look for the driver's errors in dmesg";
    case FabricFaultKind::NoDevices:
      return fmt::format("on {}, pass /dev/infiniband into the container, and install libibverbs and its providers",
                         hosts);
    case FabricFaultKind::Noisy:
    case FabricFaultKind::Transient:
      return "run again with --stages fabric --repeat 20; if it comes back, check that link's cable and switch port";
    default:
      break;
  }
  if (fault.kind == FabricFaultKind::Slow && fault.extent == Extent::Path)
    return "check the switches and routes between them, and whether other jobs are using those";
  if (fault.kind == FabricFaultKind::Dead && fault.confidence == Confidence::Suspect)
    return "a route between switches may be at fault as well as the card; run again, and see whether the same card is "
           "named";
  if (causeOfFault(fault) == "nic-broken"_cause) return "check the card, its cable and its switch port (ibstat, dmesg)";
  if (causeOfFault(fault) != "path-broken"_cause) return std::string(causeOfFault(fault)->fix);
  if (fault.extent == Extent::Path) return "each end works with others, so check the switches and routes between them";
  return group.hosts.size() == 2
             ? "run again with a third host to find the end that fails, or check both cards' cables"
             : "check that rail's switches and routes; if it is not for NCCL, leave it out with NCCL_IB_HCA";
}

bool endIsUnknown(const FaultGroup& group) { return group.first.extent == Extent::Rail && group.hosts.size() == 2; }

/// Says what the retries showed, and why this part is the one.
std::vector<std::string> evidenceOf(const Evidence& evidence, const FabricResult& result, const FaultGroup& group) {
  const FabricFault& fault = group.first;
  std::vector<std::string> lines{fault.detail};
  if (fault.kind == FabricFaultKind::LosesLargePackets) {
    lines.push_back(fault.working_mtu > 0 ? fmt::format("the large writes pass with an MTU of {}", fault.working_mtu)
                                          : "the large writes fail with every lower MTU too");
  }
  if (fault.kind == FabricFaultKind::WrongGid && fault.working_gid >= 0)
    lines.push_back(fmt::format("the raw writes pass with index {}", fault.working_gid));
  if (fault.kind == FabricFaultKind::WrongClass)
    lines.emplace_back("the raw writes pass with the default partition and class");
  if (fault.kind == FabricFaultKind::GpuMemory) lines.emplace_back("the same card moves host memory correctly");
  if (fault.kind == FabricFaultKind::LockedMemory) {
    const auto rank = std::ranges::find(evidence.ranks, group.hosts.front(), &RankFacts::host);
    const int64_t limit =
        rank == evidence.ranks.end() ? kUnlimited : rank->identity.process.locked_bytes.value_or(kUnlimited);
    if (limit != kUnlimited) lines.push_back(fmt::format("rank {} may lock {}", rank->rank, formatSize(limit)));
  }
  if (fault.extent == Extent::Card && fault.partners > 0) {
    const auto others = std::ranges::count_if(result.cards, [&](const CardResult& card) {
      return card.nic.host == group.hosts.front() && card.outcome == Outcome::Pass;
    });
    lines.push_back(fmt::format(
        "it was seen with {} of other hosts, {} with other cards{}", counted(fault.partners, "card"),
        fault.witnesses == fault.partners ? fault.partners == 1 ? "which works" : "which all work"
                                          : fmt::format("of which {} work", fault.witnesses),
        others > 0 ? fmt::format("; {} of {} passed", counted(others, "other card"), group.hosts.front()) : ""));
  }
  if (endIsUnknown(group)) lines.emplace_back("two hosts are too few to tell which end is at fault");
  if (fault.extent == Extent::Path && result.faults_left_out > 0)
    lines.push_back(counted(result.faults_left_out, "further bad path") + " went uncounted");
  if (fault.spare) lines.emplace_back("NCCL may not use these cards in this way");
  return lines;
}

/// Says how NCCL did, with the fault and without the hosts that have one.
void addTrials(const Evidence& evidence, Candidate& finding) {
  const Trial* failure = evidence.firstFailure();
  if (failure == nullptr) {
    if (collectivesPassed(evidence) && evidence.hosts.size() > 1)
      finding.evidence.emplace_back("NCCL passed all the same, but a job with other hosts or calls may meet it");
    return;
  }
  const bool followed = evidence.search && evidence.search->followed_fabric;
  if (finding.confidence != Confidence::Proven && !followed) finding.explains = symptomOf(failure->outcome);
  for (const Remainder& rest : followed ? evidence.search->remainders : std::vector<Remainder>{}) {
    const std::vector<std::string> kept = evidence.hostsOf(rest.trial.spec.ranks);
    std::vector<std::string> out = evidence.hostsOf(failure->spec.ranks);
    std::erase_if(out, [&](const std::string& host) { return std::ranges::count(kept, host) > 0; });
    finding.evidence.push_back(
        fmt::format("without {}, NCCL passed{}", describeList(out), atItsRate(evidence, rest.trial)));
  }
  for (std::string& line : describeFailureAndCure(evidence)) finding.evidence.push_back(std::move(line));
}

Confidence confidenceOfGroup(const Evidence& evidence, const FaultGroup& group) {
  const FabricFault& fault = group.first;
  const bool ofGpuMemory = fault.kind == FabricFaultKind::GpuMemory;
  const bool maybeUnused = fault.spare && group.severity == Severity::Error;
  // GPU memory is tried only once, so there too it takes a cure under NCCL to prove the fault.
  if (maybeUnused || ofGpuMemory) {
    const Workaround* cure = curedBy(evidence, ofGpuMemory ? "gdr-off" : "hca");
    if (cure != nullptr) return std::max(cure->confidence, fault.confidence);
    return maybeUnused ? Confidence::Suspect : Confidence::Likely;
  }
  return fault.kind == FabricFaultKind::Unusable ? Confidence::Likely : fault.confidence;
}

Candidate findingOfGroup(const Evidence& evidence, const FabricResult& result, const FaultGroup& group) {
  const FabricFault& fault = group.first;
  Candidate finding{.id = causeOfFault(fault),
                    .severity = group.severity,
                    .confidence = confidenceOfGroup(evidence, group),
                    .title = describe(group),
                    .fix = fixOf(evidence, group),
                    .evidence = evidenceOf(evidence, result, group),
                    .basis = Basis::Subsets};
  const bool ofSetting = fault.kind == FabricFaultKind::WrongGid || fault.kind == FabricFaultKind::WrongClass;
  finding.part_unknown = endIsUnknown(group) && !ofSetting;
  // Whole rails, and many paths, point to the switches. No host is at fault for them.
  if (fault.extent == Extent::Card || group.hosts.size() == 2 || fault.kind == FabricFaultKind::WrongGid)
    finding.hosts = group.hosts;
  // A route that fails only some queue pairs may lie anywhere between the two.
  if (fault.extent == Extent::Path && fault.confidence != Confidence::Proven) finding.hosts.clear();
  if (fault.extent == Extent::Card) {
    finding.nics = group.nics;
    finding.nics.resize(std::min(group.nics.size(), kMostCardsNamed));
    if (group.hosts.size() < evidence.hosts.size() && finding.id != "bad-setting"_cause) finding.scope = Scope::Host;
  } else {
    if (group.hosts.size() == 2) finding.nics = group.nics;
    if ((*finding.id)->scope != Scope::Config) finding.scope = Scope::Fabric;
  }
  if (group.severity == Severity::Error) addTrials(evidence, finding);
  return finding;
}

Candidate railsApart(const Evidence& evidence) {
  Candidate finding = note("only cards on the same rail reach each other");
  finding.id = "rails-not-routed"_cause;
  const Workaround* cure = curedBy(evidence, "cross-nic-off");
  if (cure == nullptr) return finding;
  return {.id = "roce-rail"_cause,
          .confidence = cure->confidence,
          .title = "NCCL crosses between rails that do not reach each other",
          .evidence = describeFailureAndCure(evidence),
          .basis = Basis::Subsets};
}

Candidates coverageOfFabric(const Evidence& evidence, const FabricResult& result) {
  Candidates notes;
  const size_t pairs = pairsAmong(evidence.hosts.size());
  if (!result.not_tested.empty()) {
    if (evidence.firstFailure() != nullptr) return {};  // The progress line has said so, and nothing passed.
    Candidate& finding = notes.emplace_back(note("the network cards were not tested directly: " + result.not_tested));
    finding.untested = evidence.plan && evidence.plan->onlyFabric();
    if (finding.untested) {
      finding.severity = Severity::Warning;
      finding.fix = "run it on hosts with InfiniBand or RoCE, or without --stages, so that NCCL tests the network";
    }
    return notes;
  }
  if (result.host_pairs < pairs && result.silent_hosts.empty()) {
    notes.push_back(note(fmt::format("raw RDMA was tested between {} of the {} pairs of hosts ({}%)", result.host_pairs,
                                     pairs, 100 * result.host_pairs / pairs)));
  }
  const auto offFirstRail = [](const CardResult& card) { return card.rail > 0; };
  if (evidence.hosts.size() > 2 && !result.rails_apart && std::ranges::any_of(result.cards, offFirstRail)) {
    notes.push_back(note("from one rail to another, raw RDMA was tested between at most two pairs of hosts"));
    notes.back().fix = "add --collectives allreduce,alltoall, which sends data between every two GPUs";
  }
  std::vector<std::string> untested;
  for (const CardResult& card : result.cards) {
    if (card.outcome == Outcome::NotApplicable) untested.push_back(describeNic(card.nic) + ": " + card.note);
  }
  if (!result.silent_hosts.empty()) {
    notes.push_back(warning("a worker died or froze in the raw RDMA test, on " + describeList(result.silent_hosts)));
    notes.back().fix = "look for the RDMA driver's errors in dmesg there, and run it again";
  } else if (!untested.empty()) {
    notes.push_back(
        note(fmt::format("{} went untested ({})", counted(untested.size(), "RDMA card"), describeList(untested, 1)),
             {describeList(untested, 8)}));
    notes.back().fix = "none needed if your job does not use them";
  }
  const auto direct = [](const std::string& transport) { return contains(transport, "GDRDMA"); };
  if (collectivesPassed(evidence) && evidence.hosts.size() > 1 &&
      std::ranges::any_of(evidence.trials.front().transports, direct) &&
      std::ranges::none_of(result.cards, [](const CardResult& card) { return card.gpu_memory.has_value(); })) {
    notes.push_back(note("the cards were given GPU memory only by NCCL, and not in the raw test"));
    notes.back().fix = "none needed while NCCL passes";
  }
  return notes;
}

Candidates rawRdma(const Evidence& evidence) {
  const auto result = stageResult<FabricResult>(evidence);
  if (!result) return {};
  Candidates findings = coverageOfFabric(evidence, *result);
  for (const FaultGroup& group : groupFaults(evidence, *result))
    findings.push_back(findingOfGroup(evidence, *result, group));
  if (result->rails_apart) findings.push_back(railsApart(evidence));
  return findings;
}

/// Subsets have singled out a host, and all of that host's own RDMA errors name one card.
Candidates cardOfCulprit(const Evidence& evidence) {
  Candidates findings;
  for (const Culprit& culprit : evidence.search ? evidence.search->culprits : std::vector<Culprit>{}) {
    if (!culprit.named() || culprit.hosts.size() != 1 || culprit.usual_busbw > 0) continue;
    const auto card = cardInWarnings(evidence, evidence.trials, culprit.hosts.front());
    if (!card) continue;
    const Workaround* cure = curedBy(evidence, "hca");
    const bool spared = cure != nullptr && cure->change.settings.empty() && cure->change.per_host.size() == 1 &&
                        cure->change.per_host.contains(card->host);
    Candidate finding{.confidence = spared ? std::max(cure->confidence, culprit.confidence)
                                           : std::max(Confidence::Likely, culprit.confidence),
                      .title = fmt::format("network card {} fails under NCCL", describeNic(*card)),
                      .evidence = describeFailureAndCure(evidence),
                      .hosts = culprit.hosts,
                      .nics = {*card},
                      .basis = Basis::Subsets};
    finding.explains = culprit.kind == CulpritKind::Host ? "host-at-fault"_cause : "gpu-at-fault"_cause;
    finding.evidence.insert(finding.evidence.begin(),
                            "NCCL fails only with that host, whose errors all name that card");
    findings.push_back(std::move(finding));
  }
  return findings;
}

}  // namespace

Detectors fabricDetectors() { return {{"fabric-untested", rawRdma}, {"nic-broken", cardOfCulprit}}; }

}  // namespace ncclprobe::diagnosis
