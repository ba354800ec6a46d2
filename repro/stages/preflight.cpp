#include "repro/stages/preflight.hpp"

#include "diagnosis/diagnosis.hpp"
#include "repro/stages/reachability.hpp"

namespace ncclprobe::repro {
namespace {

/// NVML can hang, so each host is read by a worker of its own, while the ranks' workers load CUDA and NCCL.
void readHostsAndRanks(Workbench& bench, const Crew& crew) {
  Evidence& evidence = bench.evidence();
  std::vector<int> leaders;
  for (const std::vector<int>& host : ranksByHost(evidence.ranks)) leaders.push_back(host.front());
  const Crew inspectors = bench.start(leaders, {});

  std::vector<Batch> batches;
  for (const auto& [rank, worker] : crew) batches.push_back({{worker, bench.identifyRequest(rank, {})}});
  for (const auto& [rank, worker] : inspectors) batches.push_back({{worker, {.task = Task::Inspect}}});
  std::vector<BatchResult> results = bench.fleet().perform(batches, Stage::Preflight, bench.fleet().deadlines());
  const std::vector<BatchResult> inspections(results.begin() + std::ssize(crew), results.end());
  results.resize(crew.size());

  for (size_t i = 0; i < results.size(); ++i) {
    for (const auto& [rank, reply] : results[i].replies)
      evidence.ranks[i].identity = reply.identity.value_or(Identity{});
  }
  for (size_t i = 0; i < inspections.size(); ++i) {
    HostFacts& host = evidence.hosts.emplace_back();
    for (const auto& [rank, reply] : inspections[i].replies) host = reply.host.value_or(HostFacts{});
    host.name = bench.facts(leaders[i]).host;
  }
  bench.recordIncidents(crew, results);
  bench.recordIncidents(inspectors, inspections);
  bench.stop(inspectors);
}

void dropFailed(Workbench& bench, Crew& crew, const std::vector<BatchResult>& results) {
  Crew failed;
  for (int rank : bench.recordIncidents(crew, results)) failed.insert(crew.extract(rank));
  bench.stop(failed);
}

Request openRequest(int /*rank*/) { return {.task = Task::Open}; }

}  // namespace

std::optional<Crew> runPreflight(Workbench& bench) {
  Evidence& evidence = bench.evidence();
  Crew crew = bench.start(bench.allRanks(), {});
  readHostsAndRanks(bench, crew);
  checkNetwork(bench);
  // No context is made before we know that the GPUs are ours to use.
  if (diagnosis::mayUseGpus(evidence)) {
    dropFailed(bench, crew, bench.askEach(crew, openRequest, Stage::Preflight));
    if (crew.size() == evidence.ranks.size()) {
      evidence.stages[name(Stage::Preflight)] = Outcome::Pass;
      return crew;
    }
  }
  evidence.stages[name(Stage::Preflight)] =
      evidence.incidents.empty() ? Outcome::Error : evidence.incidents.front().outcome;
  bench.stop(crew);
  return std::nullopt;
}

Crew openCrew(Workbench& bench, const std::vector<int>& ranks, Stage stage) {
  Crew crew = bench.start(ranks, {});
  dropFailed(bench, crew,
             bench.askEach(
                 crew, [&](int rank) { return bench.identifyRequest(rank, {}); }, stage));
  dropFailed(bench, crew, bench.askEach(crew, openRequest, stage));
  return crew;
}

}  // namespace ncclprobe::repro
