#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/evidence.hpp"

namespace ncclprobe::repro {

/// Remembers the worst that the cycles of --repeat have shown, since each overwrites the results of the one before.
class WorstCycle {
 public:
  /// Compares the evidence with what it held at the earlier calls, and leaves the worst in it: each stage's outcome and
  /// result, each link, and the measurements.
  void keep(Evidence& evidence);

 private:
  void keepStages(Evidence& evidence);
  void keepLinks(Evidence& evidence);
  void keepMeasurements(Evidence& evidence);

  std::map<std::string, Outcome> stages_;
  std::map<std::string, std::string> results_;
  std::map<Link, LinkResult> links_;
  std::vector<Measurement> measurements_;
  size_t trialsSeen_ = 0;
};

/// The trial with the worst outcome and, among equals, the lowest bandwidth. There must be one.
std::vector<Trial>::iterator worstTrial(std::vector<Trial>& trials);

}  // namespace ncclprobe::repro
