// What a run that passed did not cover.
#include <fmt/core.h>

#include <algorithm>

#include "diagnosis/detector.hpp"
#include "diagnosis/fabric_faults.hpp"
#include "diagnosis/failure.hpp"
#include "model/wording.hpp"
#include "schema/fabric.hpp"

namespace ncclprobe::diagnosis {
namespace {

Candidates linksUntested(const Evidence& evidence) {
  if (!evidence.plan || evidence.replay || evidence.ranks.size() <= 2 || !collectivesPassed(evidence)) return {};
  if (std::ranges::count(evidence.plan->workload.collectives, Collective::AllToAll) > 0) return {};
  const bool copiedAll = !evidence.links.empty() && std::ranges::none_of(evidence.links, [](const LinkResult& link) {
    return link.outcome == Outcome::NotApplicable;
  });
  const size_t hosts = ranksByHost(evidence.ranks).size();
  const bool withinHosts = copiedAll || hosts == evidence.ranks.size();
  const FabricResult fabric = stageResult<FabricResult>(evidence).value_or(FabricResult{});
  const size_t pairs = std::max(fabric.host_pairs_by_nccl, ncclAvoidsRdma(evidence) ? 0 : fabric.host_pairs);
  const bool allHostPairs = pairs == pairsAmong(hosts);
  if (withinHosts && allHostPairs && (hosts == 1 || hosts == evidence.ranks.size())) return {};
  if (withinHosts && !allHostPairs && fabric.host_pairs_by_nccl > 0) {
    Candidate finding =
        note(fmt::format("NCCL was tested between {} of the {} pairs of hosts", pairs, pairsAmong(hosts)));
    finding.fix = "add --all-pairs";
    return {finding};
  }
  return {note(fmt::format("{} were tested only where NCCL's ring or tree uses them",
                           !withinHosts   ? "paths between GPUs"
                           : allHostPairs ? "paths between the GPUs of different hosts"
                                          : "paths between hosts"))};
}

Candidates stagesSkipped(const Evidence& evidence) {
  if (!evidence.plan || evidence.replay) return {};
  const Plan& plan = *evidence.plan;
  std::vector<std::string> skipped;
  for (Stage stage : plan.all_stages) {
    // Preflight always runs, no collective can run without init, and one host has no fabric.
    const bool implied = stage == Stage::Preflight || (stage == Stage::Init && plan.needsNccl()) ||
                         (stage == Stage::Fabric && evidence.hosts.size() < 2);
    if (!plan.runs(stage) && !implied) skipped.push_back(name(stage));
  }
  std::vector<std::string> limits;
  if (!skipped.empty()) limits.push_back("--stages left out " + describeList(skipped));
  if (!plan.ranks.empty()) limits.push_back(fmt::format("--ranks chose only {}", describeRanks(plan.ranks)));
  if (limits.empty()) return {};
  return {note(join(limits, ", and "))};
}

}  // namespace

Detectors coverageDetectors() { return {{"links-untested", linksUntested}, {"stages-skipped", stagesSkipped}}; }

}  // namespace ncclprobe::diagnosis
