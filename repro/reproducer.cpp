#include "repro/reproducer.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "diagnosis/fabric_faults.hpp"
#include "diagnosis/failure.hpp"
#include "repro/replay/excerpt.hpp"
#include "repro/search/luck.hpp"
#include "repro/stages/subset_settings.hpp"

namespace ncclprobe::repro {
namespace {

using launch::Words;

void append(Words& words, const Words& more) { words.insert(words.end(), more.begin(), more.end()); }

/// Gives "env -u A B=2" for the settings that bear on NCCL, or nothing if there are none. `forGroup` are those that
/// all the trial's workers got, under its own change.
Words settingWords(const RankFacts& rank, const Settings& forGroup, const Change& change) {
  const Environment settings = applied(applied(rank.settings, forGroup), change.settingsOn(rank.host));
  Words words;
  for (const auto& [key, value] : rank.settings) {
    if (!settings.contains(key)) append(words, {"-u", key});  // The user's shell may still export it.
  }
  for (const auto& [key, value] : settings) {
    const bool bearsOnIt = key.starts_with("NCCL_") || key.starts_with("CUDA_") || key == "LD_PRELOAD";
    if (bearsOnIt && value != "(removed)" && key != "NCCL_VERSION") words.push_back(key + "=" + value);
  }
  if (!words.empty()) words.insert(words.begin(), "env");
  return words;
}

/// The flags that ncclprobe and nccl-tests share.
Words sweepWords(const Trial& failure) {
  const Workload& workload = failure.spec.workload;
  const Step& at = failure.incident->at;
  if (at.activity != Activity::Collective) return {"-b", "8", "-e", "8"};
  Words words{"-b", formatSizeFlag(std::min(workload.min_bytes, at.bytes)), "-e",
              formatSizeFlag(std::max(workload.min_bytes, at.bytes))};
  if (workload.min_bytes < at.bytes) {
    append(words, workload.step_factor > 1 ? Words{"-f", std::to_string(workload.step_factor)}
                                           : Words{"-i", formatSizeFlag(workload.step_bytes)});
  }
  if (at.type != DataType::Float) append(words, {"-d", name(at.type)});
  if (at.op != ReduceOp::Sum) append(words, {"-o", name(at.op)});
  if (workload.iterations > 1) append(words, {"-n", std::to_string(workload.iterations)});
  return words;
}

/// A launch that gives each wanted rank the local rank that it had on its host, and so the same GPU.
struct RankMap {
  std::vector<const RankFacts*> slots;  ///< A slot that is not wanted repeats a wanted rank of its host.
  std::vector<int> wanted;              ///< The numbers of the wanted ranks in this launch.
  std::vector<std::pair<std::string, int>> hosts;
};

RankMap mapRanks(const Evidence& evidence, const std::vector<int>& ranks, const Invocation& invocation) {
  RankMap map;
  if (invocation.simulate) {  // A simulated fault is tied to a launch rank, so the numbers must not change.
    map.wanted = ranks;
    for (int rank = 0; rank < invocation.ranks; ++rank)
      map.slots.push_back(findRank(evidence.ranks, std::ranges::binary_search(ranks, rank) ? rank : ranks.front()));
    return map;
  }
  std::map<std::string, std::vector<const RankFacts*>> byHost;
  int largest = 0;
  for (int rank : ranks) {
    const RankFacts* facts = findRank(evidence.ranks, rank);
    byHost[facts->host].push_back(facts);
    largest = std::max(largest, facts->local_rank + 1);
  }
  for (const std::string& host : evidence.hostsOf(ranks)) {
    const size_t first = map.slots.size();
    // A launcher that is told the ranks per host takes one count for all hosts.
    const int count = evidence.plan->needsRanksPerHost() ? largest : byHost[host].back()->local_rank + 1;
    map.slots.resize(first + count, byHost[host].front());
    map.hosts.emplace_back(host, count);
    for (const RankFacts* facts : byHost[host]) {
      map.slots[first + facts->local_rank] = facts;
      map.wanted.push_back(static_cast<int>(first) + facts->local_rank);
    }
  }
  return map;
}

/// How often the failed trial must be run to fail again at least 95 times in 100.
int repeatsFor(const Evidence& evidence, const Trial& failure) {
  constexpr double kOdds = 0.99;  // This is an average over all rates that fit the runs, so it is set higher.
  const auto onSameSetUp = [&](const Trial& trial) {
    return trial.spec.ranks == failure.spec.ranks && trial.spec.change == failure.spec.change;
  };
  // A workload that never failed may be too small for the fault, so its passes do not show that the fault is rare.
  const auto everFailed = [&](const Workload& workload) {
    return std::ranges::any_of(evidence.trials, [&](const Trial& trial) {
      return onSameSetUp(trial) && trial.outcome == failure.outcome && trial.spec.workload == workload;
    });
  };
  const Tally alike = diagnosis::countRuns(evidence, failure.outcome, [&](const Trial& trial) {
    return onSameSetUp(trial) && trial.spec.workload == failure.spec.workload;
  });
  const Tally sameRanks = diagnosis::countRuns(evidence, failure.outcome, [&](const Trial& trial) {
    return onSameSetUp(trial) && everFailed(trial.spec.workload);
  });
  int repeats = 1;
  for (const Tally tally : {alike, sameRanks, diagnosis::unchangedRuns(evidence)}) {
    if (tally.failures > 0) repeats = std::max(repeats, runsToSee(tally, kOdds));
  }
  return repeats;
}

/// The run ends at its first failure, and must not end before that for lack of time.
Words repeatWords(const Evidence& evidence, const Trial& failure) {
  constexpr int kSecondsForEach = 20;
  const int repeats = repeatsFor(evidence, failure);
  if (repeats == 1) return {};
  return {"--repeat", std::to_string(repeats), "--budget",
          fmt::format("{:.0f}", Plan{}.budget + repeats * kSecondsForEach)};
}

/// Sets the reproducer's command, and where to run it.
Reproducer withCommand(Reproducer reproducer, const Evidence& evidence, const TrialSpec& spec, Words flags,
                       const Invocation& invocation) {
  const Plan& plan = *evidence.plan;
  const RankMap map = mapRanks(evidence, spec.ranks, invocation);
  if (map.wanted.size() < map.slots.size()) append(flags, {"--ranks", formatRanges(map.wanted)});
  if (!invocation.python.empty()) append(flags, {"--python", invocation.python});
  if (plan.share_gpu) flags.emplace_back("--share-gpu");
  if (invocation.simulate) append(flags, {"--simulate", *invocation.simulate});
  flags.insert(flags.begin(), invocation.program);
  flags.emplace_back("--no-bisect");
  // A launcher's only process would start a rank for each GPU.
  if (map.slots.size() == 1 && invocation.launcher.starts_ranks) append(flags, {"-g", "1"});
  launch::Layout layout{
      .hosts = map.hosts, .several_hosts = ranksByHost(evidence.ranks).size() > 1, .srun = plan.launcher.srun};
  const Settings forGroup = subsetSettings(evidence, spec.ranks);
  for (const RankFacts* rank : map.slots) {
    Words& words = layout.commands.emplace_back(settingWords(*rank, forGroup, spec.change));
    append(words, flags);
    if (!plan.nccl_libs.empty()) append(words, {"--nccl-lib", rank->identity.nccl_path});
  }
  reproducer.command = invocation.launcher.spell(layout);
  if (invocation.launcher.where) reproducer.where = invocation.launcher.where(layout);
  return reproducer;
}

std::string ncclTestsCommand(const Evidence& evidence, const Trial& failure) {
  constexpr std::array kPrograms{"all_reduce_perf", "all_gather_perf", "reduce_scatter_perf", "broadcast_perf",
                                 "reduce_perf",     "alltoall_perf",   "sendrecv_perf"};
  launch::Layout layout{.several_hosts = ranksByHost(evidence.ranks).size() > 1};
  auto& hosts = layout.hosts;
  const Settings forGroup = subsetSettings(evidence, failure.spec.ranks);
  for (int rank : failure.spec.ranks) {
    const RankFacts& facts = *findRank(evidence.ranks, rank);
    if (hosts.empty() || hosts.back().first != facts.host) hosts.emplace_back(facts.host, 0);
    const int place = hosts.back().second++;
    Words& words = layout.commands.emplace_back(settingWords(facts, forGroup, failure.spec.change));
    if (facts.identity.device != place) {
      if (words.empty()) words.emplace_back("env");
      words.push_back(fmt::format("NCCL_TESTS_DEVICE={}", facts.identity.device));
    }
    words.emplace_back(kPrograms.at(static_cast<size_t>(failure.incident->at.collective)));
    append(words, sweepWords(failure));
    append(words, {"-g", "1"});
  }
  const std::string command = launch::mpirun().spell(layout);
  const int repeats = repeatsFor(evidence, failure);
  return repeats == 1 ? command : fmt::format("for run in $(seq {}); do {} || break; done", repeats, command);
}

std::optional<Reproducer> replayReproducer(const Evidence& evidence, const Trial& failure,
                                           const Invocation& invocation) {
  if (invocation.folder.empty()) return std::nullopt;
  const bool shrunk = &failure != evidence.firstFailure();
  const std::string file = fmt::format("{}/evidence/{}", invocation.folder, shrunk ? kShrunkScriptFile : kScriptFile);
  const TrialSpec& spec = failure.spec;
  Words flags{"replay", file};
  append(flags, repeatWords(evidence, failure));
  Reproducer reproducer = withCommand({spec.ranks, failure.incident->at.bytes}, evidence, spec, flags, invocation);
  if (!shrunk || failure.incident->at.activity != Activity::Collective) return reproducer;
  // The calls are described with the same rank numbers as the rest of the report.
  std::vector<int> inPlace(spec.workload.script->order.size(), -1);
  for (int rank : spec.ranks) inPlace[rank] = rank;
  const Script script = excerpt(*spec.workload.script, spec.workload.calls, inPlace).script;
  for (int call : script.allCalls()) reproducer.calls.push_back(script.describe(call));
  return reproducer;
}

/// It takes the hosts of the first fault, and up to two others to tell its end by.
std::optional<Reproducer> fabricReproducer(const Evidence& evidence, const Invocation& invocation) {
  constexpr size_t kHostsToTellEnd = 3;
  const std::vector<FabricFault> faults = diagnosis::fabricErrors(evidence);
  if (faults.empty()) return std::nullopt;
  std::vector<std::string> hosts = diagnosis::hostsOfCards(faults.front().nics);
  hosts.resize(std::min(hosts.size(), kHostsToTellEnd));
  TrialSpec spec;
  for (const RankFacts& rank : evidence.ranks) {
    if (hosts.size() < kHostsToTellEnd && std::ranges::count(hosts, rank.host) == 0) hosts.push_back(rank.host);
    if (std::ranges::count(hosts, rank.host) > 0) spec.ranks.push_back(rank.rank);
  }
  const bool needsGpu = faults.front().kind == FabricFaultKind::GpuMemory;
  return withCommand({spec.ranks}, evidence, spec, {"--stages", needsGpu ? "p2p,fabric" : "fabric"}, invocation);
}

}  // namespace

std::optional<Reproducer> makeReproducer(const Evidence& evidence, const Invocation& invocation) {
  if (!evidence.plan) return std::nullopt;
  const Trial* failure =
      evidence.search && evidence.search->smallest ? &*evidence.search->smallest : evidence.firstFailure();
  if (failure != nullptr && failure->incident->ranksIn(Role::Frozen).empty()) {
    if (failure->spec.workload.script) return replayReproducer(evidence, *failure, invocation);
    const Step& at = failure->incident->at;
    Words flags = sweepWords(*failure);
    if (at.activity == Activity::Collective && at.collective != Collective::AllReduce)
      append(flags, {"--collectives", name(at.collective)});
    append(flags, repeatWords(evidence, *failure));
    return withCommand({.ranks = failure->spec.ranks,
                        .bytes = at.activity == Activity::Collective ? at.bytes : 0,
                        .nccl_tests = ncclTestsCommand(evidence, *failure)},
                       evidence, failure->spec, flags, invocation);
  }
  const auto link = std::ranges::find_if(evidence.links, [](const LinkResult& one) { return isFailure(one.outcome); });
  if (link == evidence.links.end()) return fabricReproducer(evidence, invocation);
  const auto [first, second] = std::ranges::minmax(link->link);
  const TrialSpec pair{.ranks = {first, second}};
  return withCommand({pair.ranks, link->wrong.empty() ? evidence.plan->peer_bytes : link->wrong.front().bytes},
                     evidence, pair, {"--stages", "p2p"}, invocation);
}

}  // namespace ncclprobe::repro
