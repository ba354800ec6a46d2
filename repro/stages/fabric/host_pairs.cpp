#include "repro/stages/fabric/host_pairs.hpp"

#include <algorithm>
#include <bit>

#include "model/fabric.hpp"

namespace ncclprobe::repro {
namespace {

constexpr size_t kRingJoinsAllUpTo = 3;
constexpr uint64_t kBytesForEachPeer = 64 << 10;

TrialSpec exchangeAmong(std::vector<int> ranks, Purpose purpose) {
  std::ranges::sort(ranks);
  const uint64_t bytes = std::bit_ceil(ranks.size()) * kBytesForEachPeer;
  return {purpose, {}, ranks, {.collectives = {Collective::AllToAll}, .min_bytes = bytes, .max_bytes = bytes}};
}

void failWithAllRanks(StageContext& context, const Trial& failed) {
  ProbeRun& probe = context.probe;
  const std::vector<std::string> hosts = probe.evidence().hostsOf(failed.spec.ranks);
  std::vector<int> ranks = probe.allRanks();
  std::erase_if(ranks, [&](int rank) { return std::ranges::count(hosts, probe.facts(rank).host) == 0; });
  RankWorkers workers = probe.openWorkers(ranks, Stage::Fabric);
  if (workers.size() < ranks.size()) return probe.stop(workers);
  const std::vector<Measurement> measured = probe.evidence().measurements;
  context.trials.startBaseline(exchangeAmong(ranks, Purpose::Baseline), std::move(workers));
  const Trial trial = context.trials.finishBaseline();
  probe.evidence().measurements = measured;
  if (trial.incident) probe.evidence().stages[name(trial.incident->stage)] = trial.outcome;
}

}  // namespace

std::optional<size_t> coverHostPairs(StageContext& context) {
  const ProbeRun& probe = context.probe;
  const Evidence& evidence = probe.evidence();
  const std::vector<int> leaders = probe.firstRankOfEachHost();
  if (evidence.replay || evidence.firstFailure() != nullptr || evidence.outcomeOf(Stage::Collective) != Outcome::Pass)
    return std::nullopt;
  if (leaders.size() <= kRingJoinsAllUpTo ||
      std::ranges::count(probe.plan().workload.collectives, Collective::AllToAll) > 0)
    return std::nullopt;

  // A large cluster is dealt out into groups, each of which spans all of it.
  std::vector<std::vector<int>> groups(probe.plan().all_pairs ? 1 : (leaders.size() - 1) / kAllHostPairsUpTo + 1);
  for (size_t i = 0; i < leaders.size(); ++i) groups[i % groups.size()].push_back(leaders[i]);
  std::vector<TrialSpec> specs;
  specs.reserve(groups.size());
  for (const std::vector<int>& group : groups) specs.push_back(exchangeAmong(group, Purpose::Subset));
  const std::vector<Trial> trials = context.trials.runRound(specs);
  size_t pairs = 0;
  for (const Trial& trial : trials) pairs += trial.outcome == Outcome::Pass ? pairsAmong(trial.spec.ranks.size()) : 0;
  const auto failed = std::ranges::find_if(trials, [](const Trial& trial) { return trial.incident.has_value(); });
  if (failed != trials.end()) failWithAllRanks(context, *failed);
  return pairs;
}

}  // namespace ncclprobe::repro
