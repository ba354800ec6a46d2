#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/evidence.hpp"
#include "model/fabric.hpp"

namespace ncclprobe::repro {

/// Remembers the worst that the cycles of --repeat or --duration have shown. Each overwrites the results before it.
class WorstCycle {
 public:
  /// Compares the evidence with what it held at the earlier calls, and leaves the worst in it: each stage's outcome and
  /// result, each link, each card, each GPU's copies to the host, and each row of the measurements.
  void keep(Evidence& evidence);
  [[nodiscard]] bool isWorse(Stage stage, Outcome outcome) const;
  /// Keeps the first few trials, and the worst and the fastest of the whole job. None may have failed. Returns how many
  /// passing runs of the whole job it dropped.
  int dropRoutineTrials(std::vector<Trial>& trials);

 private:
  void keepStages(Evidence& evidence);
  void keepLinks(Evidence& evidence);
  void keepCards(Evidence& evidence);
  void keepHostCopies(Evidence& evidence);
  void keepMeasurements(Evidence& evidence);

  std::map<std::string, Outcome> stages_;
  std::map<std::string, std::string> results_;
  std::map<Link, LinkResult> links_;
  std::map<Nic, CardResult> cards_;
  std::map<int, HostCopy> hostCopies_;
  std::vector<Measurement> measurements_;
  size_t trialsSeen_ = 0;
};

/// The trial with the worst outcome and, among equals, the lowest bandwidth. There must be one.
std::vector<Trial>::iterator worstTrial(std::vector<Trial>& trials);

}  // namespace ncclprobe::repro
