// What a run that passed did not cover.
#include <fmt/core.h>

#include <algorithm>

#include "diagnosis/detector.hpp"
#include "diagnosis/failure.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace {

Candidates linksUntested(const Evidence& evidence) {
  if (!evidence.plan || evidence.replay || evidence.ranks.size() <= 2 || !collectivesPassed(evidence)) return {};
  if (std::ranges::count(evidence.plan->workload.collectives, Collective::AllToAll) > 0) return {};
  const bool copiedAll = !evidence.links.empty() && std::ranges::none_of(evidence.links, [](const LinkResult& link) {
    return link.outcome == Outcome::NotApplicable;
  });
  if (ranksByHost(evidence.ranks).size() == 1 && copiedAll) return {};
  return {note(fmt::format("{} were tested only where NCCL's ring or tree uses them",
                           copiedAll ? "paths between hosts" : "paths between GPUs"))};
}

Candidates stagesSkipped(const Evidence& evidence) {
  if (!evidence.plan || evidence.replay) return {};
  const Plan& plan = *evidence.plan;
  std::vector<std::string> skipped;
  for (Stage stage : plan.all_stages) {
    // Preflight always runs, and no collective can run without init.
    const bool implied = stage == Stage::Preflight || (stage == Stage::Init && plan.needsNccl());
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
