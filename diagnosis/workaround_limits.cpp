#include "diagnosis/workaround_limits.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "diagnosis/failure.hpp"
#include "knowledge/settings.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace {

constexpr double kAsFastWithin = 0.1;

/// The trial that the workaround is for: the first failure, or else the first run below --min-busbw.
const Trial* troubledTrial(const Evidence& evidence) {
  if (const Trial* failure = evidence.firstFailure()) return failure;
  const auto slow = std::ranges::find(evidence.trials, Outcome::Slow, &Trial::outcome);
  return slow == evidence.trials.end() ? nullptr : &*slow;
}

/// The best bus bandwidth of the runs that were like `like`, but had this change. It is 0 if none finished.
double bestRateWith(const Evidence& evidence, const Trial& like, const Change& change) {
  double best = 0;
  for (const Trial& trial : evidence.trials) {
    if (trial.spec.change == change && trial.spec.ranks == like.spec.ranks && trial.spec.workload == like.spec.workload)
      best = std::max(best, trial.busbw.value_or(0));
  }
  return best;
}

std::string describeRatio(double ratio) {
  if (ratio > 1 + kAsFastWithin) return fmt::format("{:.1f} times as fast as", ratio);
  if (ratio > 1 - kAsFastWithin) return "about as fast as";
  return fmt::format("{:.0f}% slower than", 100 * (1 - ratio));
}

std::string describeCost(const Evidence& evidence, const Trial& troubled, const Workaround& workaround) {
  const double own = bestRateWith(evidence, troubled, {});
  const Trial* rest = passWithoutCulprits(evidence);
  // A slow part that is still among the rest would flatter the setting.
  const bool againstRest =
      own <= 0 && rest != nullptr && rest->spec.ranks.size() > 1 &&
      std::ranges::none_of(evidence.search.value().culprits, [](const Culprit& one) { return one.usual_busbw > 0; });
  const double before = againstRest ? rest->busbw.value_or(0) : own;
  const double after = bestRateWith(evidence, troubled, workaround.change);
  if (before > 0 && after > 0 && ranksSharingGpus(evidence.ranks).empty())
    return fmt::format("{} {}", describeRatio(after / before),
                       againstRest ? "leaving the faulty part out" : "with your own settings");
  const Trial cured{.transports = workaround.transports};
  if (cured.uses("NET/Socket") && !troubled.uses("NET/Socket")) return "cost unknown, but sockets are far slower";
  if (cured.uses("SHM/") && !troubled.uses("SHM/") && troubled.uses("P2P/"))
    return "cost unknown, but host memory is slower than P2P";
  return "cost in speed unknown";
}

/// Says which other collective still fails, or that the others were not run. It is empty if they all passed.
std::string otherCollectivesCaveat(const Evidence& evidence, const Trial& troubled, const Change& change) {
  using enum Collective;
  std::set<Collective> passed;
  for (const Trial& trial : evidence.trials) {
    if (trial.spec.change != change || trial.spec.ranks != troubled.spec.ranks) continue;
    if (trial.incident) return "it does not cure every collective: with it, " + describeSymptom(*trial.incident);
    if (trial.outcome == Outcome::NotApplicable) continue;
    passed.insert(trial.spec.workload.collectives.begin(), trial.spec.workload.collectives.end());
  }
  if (std::ranges::includes(passed, std::set{AllReduce, AllGather, ReduceScatter, Broadcast}) &&
      (passed.contains(AllToAll) || passed.contains(SendRecv)))
    return {};
  return fmt::format("not every collective was run with it, and the others may still {}",
                     troubled.outcome == Outcome::Corrupt ? "give wrong data" : "fail");
}

/// A setting that changes the transport may no longer use the link between two parts, so then it names the parts.
std::string describePart(const Culprit& culprit, bool asLink) {
  if (!culprit.links.empty())
    return fmt::format("{}ranks {} and {}", asLink ? "the link between " : "", culprit.links[0][0],
                       culprit.links[0][1]);
  if (culprit.kind == CulpritKind::HostPair && asLink) return "the path between " + describeList(culprit.hosts);
  return culprit.kind == CulpritKind::Host ? describeList(culprit.hosts) : describeMembers(culprit);
}

}  // namespace

void addLimits(const Evidence& evidence, Workaround& workaround) {
  const Trial* troubled = troubledTrial(evidence);
  if (troubled == nullptr) return;
  workaround.cost = describeCost(evidence, *troubled, workaround);

  if (evidence.command) {
    if (evidence.command->cut_short)
      workaround.caveats.emplace_back(
          "runs were stopped once they had passed the point of the failure, so the rest of the job may not have been "
          "tested");
    return;
  }
  const bool wrongData = troubled->outcome == Outcome::Corrupt;
  const bool reroutes = std::ranges::any_of(workaround.switches, [](const std::string& switchName) {
    const knowledge::Switch* row = knowledge::findSwitch(switchName);
    return row != nullptr && row->reroutes;
  });
  if (!wrongData && !reroutes) return;
  // A replay is the job itself, so other collectives do not matter to it.
  std::string others = evidence.replay ? "" : otherCollectivesCaveat(evidence, *troubled, workaround.change);
  if (!others.empty()) workaround.caveats.push_back(std::move(others));

  std::vector<std::string> parts;
  for (const Culprit& culprit : evidence.search ? evidence.search->culprits : std::vector<Culprit>{}) {
    if (culprit.named() && culprit.usual_busbw == 0) parts.push_back(describePart(culprit, reroutes));
  }
  if (parts.empty()) return;
  if (!reroutes) {
    workaround.caveats.push_back(fmt::format("it keeps {} in use, which gave wrong data", describeList(parts)));
    return;
  }
  workaround.caveats.push_back(
      fmt::format("it only changes which links are used: other groups of ranks may still meet the fault of {}",
                  describeList(parts)));
  if (wrongData) workaround.confidence = std::max(workaround.confidence, Confidence::Likely);
}

}  // namespace ncclprobe::diagnosis
