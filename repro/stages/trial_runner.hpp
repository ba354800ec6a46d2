#pragma once

#include <functional>
#include <vector>

#include "repro/stages/workbench.hpp"

namespace ncclprobe::repro {

/// Runs NCCL trials, each from init to teardown, and adds them to the evidence.
class TrialRunner {
 public:
  explicit TrialRunner(Workbench& bench) : bench_(bench) {}

  /// The user's own set-up, on workers whose GPUs are open; an empty crew is started afresh. A failure is dumped.
  Trial runBaseline(const TrialSpec& spec, Crew crew, const std::function<void()>& onInitPassed);
  /// One round: trials on disjoint ranks, at the same time, each on new workers.
  std::vector<Trial> runRound(const std::vector<TrialSpec>& specs);

 private:
  struct Running;
  using Round = std::vector<Running>;

  void startWorkers(Round& round, const Deadlines& deadlines);
  void initialize(Round& round, const Deadlines& deadlines);
  void exercise(Round& round, const Deadlines& deadlines);
  void split(Round& round, const Deadlines& deadlines);
  void reserve(Round& round, const Deadlines& deadlines);
  /// Asks each trial that is still going. `request` leaves a rank out by returning nothing.
  void advance(Round& round, Stage stage, const Deadlines& deadlines,
               const std::function<std::optional<Request>(const Running&, int rank, int index)>& request);
  std::vector<Trial> conclude(Round& round, const std::map<int, Gathered>& gathered, Instant start);
  [[nodiscard]] Deadlines searchDeadlines(size_t ranks) const;

  Workbench& bench_;
  int rounds_ = 0;
  Seconds slowestStart_{0};  ///< From starting the workers to the end of an init that passed.
};

}  // namespace ncclprobe::repro
