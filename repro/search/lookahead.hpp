#pragma once

#include <map>
#include <vector>

#include "repro/search/search.hpp"

namespace ncclprobe::repro {

/// Fills the ranks that a round leaves idle with trials that will be asked for later, and answers with those then.
/// Each trial is handed out once, whatever its outcome, so it is as good as a fresh one.
class Lookahead {
 public:
  explicit Lookahead(RunTrials run) : run_(std::move(run)) {}

  /// Replaces what is expected. A set-up that is listed twice runs twice.
  void expect(std::vector<TrialSpec> specs);
  /// Takes no round if all of these have run ahead.
  std::vector<Trial> run(const std::vector<TrialSpec>& specs);

 private:
  using Trials = std::multimap<std::vector<int>, Trial>;

  /// Removes a trial of this set-up, and returns it.
  static std::optional<Trial> take(Trials& trials, const TrialSpec& spec);
  void fill(std::vector<TrialSpec>& round);

  RunTrials run_;
  std::vector<TrialSpec> expected_;
  Trials ready_;
};

}  // namespace ncclprobe::repro
