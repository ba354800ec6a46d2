#pragma once

#include <functional>
#include <map>
#include <set>

#include "model/evidence.hpp"
#include "repro/stages/search_logs.hpp"
#include "repro/workers/worker_pool.hpp"

namespace ncclprobe::repro {

/// The workers of one trial, by launch rank.
using RankWorkers = std::map<int, WorkerId>;

/// One run of the probe on rank 0. It holds the evidence so far, and starts, dumps and stops groups of workers.
class ProbeRun {
 public:
  /// `rankSettings` are further settings for each launch rank's workers.
  ProbeRun(WorkerPool& pool, Evidence& evidence, std::function<Settings(int rank)> rankSettings);

  [[nodiscard]] WorkerPool& pool() const { return pool_; }
  [[nodiscard]] Evidence& evidence() const { return evidence_; }
  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] const RankFacts& facts(int rank) const { return *findRank(evidence_.ranks, rank); }
  [[nodiscard]] std::vector<int> allRanks() const;
  [[nodiscard]] std::vector<int> firstRankOfEachHost() const;
  /// Whether the launch really has several machines, whatever hosts the simulator makes up.
  [[nodiscard]] bool spansMachines() const { return pool_.machines() > 1; }
  SearchLogs& searchLogs() { return searchLogs_; }
  uint64_t nextSeed() { return ++seed_; }

  /// Starts the workers of one communicator. A subset of the ranks does without settings that fit only the whole job.
  RankWorkers start(const std::vector<int>& ranks, const Change& change);
  /// The settings that `start` gives to each rank's worker.
  [[nodiscard]] std::map<int, Settings> settingsFor(const std::vector<int>& ranks, const Change& change) const;
  /// Starts a worker that opens its GPU in the background, and takes its settings later.
  WorkerId startSpare(int rank);
  [[nodiscard]] Request identifyRequest(int rank, const Change& change) const;
  /// Asks the same of every worker, each on its own, so that one's failure does not cut the others short.
  std::vector<BatchResult> askEach(const RankWorkers& workers, const std::function<Request(int rank)>& request,
                                   Stage stage);
  /// Has each worker open its GPU. One that fails is stopped and removed, and its incident is recorded.
  void openGpus(RankWorkers& workers, Stage stage);
  /// Starts workers with the whole job's settings for these ranks, and opens their GPUs in the same way.
  RankWorkers openWorkers(const std::vector<int>& ranks, Stage stage);
  /// Kills them in the background.
  void kill(const RankWorkers& workers);
  /// Returns when they are gone, and so are all that were killed before.
  void stop(const RankWorkers& workers);
  void awaitKilled() { stop({}); }

  /// Saves stacks, logs and topology under `folder`, before anything is killed. RAS's status takes seconds more.
  std::map<int, WorkerDump> dump(const RankWorkers& workers, const Incident& incident, const std::string& folder,
                                 bool withRas = true);
  /// Gathers the logs' digests. Under `folder`, unless that is empty, it saves the first rank's log and topology.
  std::map<int, WorkerDump> sample(const RankWorkers& workers, const std::string& folder);
  /// Joins the results' incidents, adds them to the evidence and, the first time in a stage, dumps the failed workers.
  /// Returns the ranks involved.
  std::vector<int> recordIncidents(const RankWorkers& workers, const std::vector<BatchResult>& results);
  /// Does the same, and also stops and removes those ranks' workers.
  std::vector<int> dropFailed(RankWorkers& workers, const std::vector<BatchResult>& results);

 private:
  [[nodiscard]] std::map<int, Settings> settingsWith(const std::vector<int>& ranks, const Change& change) const;
  RankWorkers startWith(const std::map<int, Settings>& settings);
  std::map<int, WorkerDump> save(const std::map<WorkerId, DumpRequest>& wanted, Stage stage, const std::string& folder);

  WorkerPool& pool_;
  Evidence& evidence_;
  Plan plan_;
  std::function<Settings(int)> rankSettings_;
  SearchLogs searchLogs_;
  uint64_t seed_ = 0;
};

}  // namespace ncclprobe::repro
