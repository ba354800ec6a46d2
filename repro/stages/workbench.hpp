#pragma once

#include <functional>
#include <map>
#include <set>

#include "model/evidence.hpp"
#include "repro/fleet/fleet.hpp"

namespace ncclprobe::repro {

/// The workers of one trial, by launch rank.
using Crew = std::map<int, WorkerId>;

/// What the stages share: the fleet, the evidence so far, and the starting, dumping and stopping of crews.
class Workbench {
 public:
  /// `rankSettings` are further settings for each launch rank's workers.
  Workbench(Fleet& fleet, Evidence& evidence, std::function<Settings(int rank)> rankSettings);

  [[nodiscard]] Fleet& fleet() const { return fleet_; }
  [[nodiscard]] Evidence& evidence() const { return evidence_; }
  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] const RankFacts& facts(int rank) const { return *findRank(evidence_.ranks, rank); }
  [[nodiscard]] std::vector<int> allRanks() const;
  /// Whether the launch really has several machines, whatever hosts a stand-in makes up.
  [[nodiscard]] bool spansMachines() const { return fleet_.machines() > 1; }
  uint64_t nextSeed() { return ++seed_; }

  Crew start(const std::vector<int>& ranks, const Change& change);
  [[nodiscard]] Request identifyRequest(int rank, const Change& change) const;
  /// Asks the same of every worker, each on its own, so that one's failure does not cut the others short.
  std::vector<BatchResult> askEach(const Crew& crew, const std::function<Request(int rank)>& request, Stage stage);
  void stop(const Crew& crew);

  /// Saves stacks, logs, topology and RAS status under `folder`, before anything is killed.
  std::map<int, Gathered> dump(const Crew& crew, const Incident& incident, const std::string& folder);
  /// Gathers the logs' digests. Under `folder`, unless that is empty, it saves the first rank's log and topology.
  std::map<int, Gathered> sample(const Crew& crew, const std::string& folder);
  /// Joins the results' incidents, adds them to the evidence and, the first time in a stage, dumps the failed workers.
  /// Returns the ranks involved.
  std::vector<int> recordIncidents(const Crew& crew, const std::vector<BatchResult>& results);

 private:
  std::map<int, Gathered> save(const std::map<WorkerId, Wanted>& wanted, Stage stage, const std::string& folder);

  Fleet& fleet_;
  Evidence& evidence_;
  Plan plan_;
  std::function<Settings(int)> rankSettings_;
  uint64_t seed_ = 0;
};

}  // namespace ncclprobe::repro
