#pragma once

#include <functional>
#include <set>
#include <vector>

#include "repro/stages/probe_run.hpp"
#include "repro/stages/spare_workers.hpp"

namespace ncclprobe::repro {

/// Runs NCCL trials, each from init to teardown, and adds them to the evidence.
class TrialRunner {
 public:
  explicit TrialRunner(ProbeRun& probe) : probe_(probe) {}

  /// Starts the trial of the user's own set-up, on workers whose GPUs are open. Returns whether init passed.
  bool startBaseline(const TrialSpec& spec, RankWorkers workers);
  [[nodiscard]] bool baselineRunning() const { return !baseline_.empty(); }
  /// Runs that trial's collectives and teardown. After a failure it dumps the workers.
  Trial finishBaseline();
  /// Runs trials on disjoint ranks at the same time. Each gets workers that have not loaded NCCL before, except that
  /// groups of a job that passed are first run on that job's workers.
  std::vector<Trial> runRound(const std::vector<TrialSpec>& specs);
  /// Stops the workers that were kept or started for later trials.
  void stopIdleWorkers();

 private:
  struct Running {
    Trial trial;
    RankWorkers workers;
    Request communicator;          ///< The part of the request that UniqueId and Init share.
    std::map<int, Reply> replies;  ///< The answers to the latest request.
    std::vector<Measurement> rows;
    std::vector<ScriptPart> parts;  ///< In a replay, each rank's part.
  };
  using Round = std::vector<Running>;

  void keepOrStop(RankWorkers workers, const std::vector<Trial>& trials);
  [[nodiscard]] Deadlines deadlinesOfRound(const std::vector<TrialSpec>& specs) const;
  [[nodiscard]] bool fitsKeptWorkers(const TrialSpec& spec) const;
  /// Returns false, with the round as it was, if the kept workers could not make its communicators.
  bool initializeOnKeptWorkers(Round& round, const Deadlines& deadlines);
  void startSpares(const Round& round);
  void initializeOnNewWorkers(Round& round, const Deadlines& deadlines);
  void startWorkers(Round& round, const Deadlines& deadlines);
  void initialize(Round& round, const Deadlines& deadlines);
  void exercise(Round& round, Deadlines deadlines);
  /// Asks each trial that is still going. `request` leaves a rank out by returning nothing.
  void advance(Round& round, Stage stage, const Deadlines& deadlines,
               const std::function<std::optional<Request>(const Running&, int rank, int index)>& request,
               const std::function<void()>& onStandstill = {});
  /// After a failure, it also fetches a few whole logs for the report.
  std::vector<Trial> concludeWithLogs(Round& round, Instant start);
  std::vector<Trial> conclude(Round& round, const std::map<int, WorkerDump>& gathered, Instant start);

  ProbeRun& probe_;
  SpareWorkers spares_{probe_};
  RankWorkers kept_;                      ///< The workers of a job that passed. They hold no communicator.
  std::set<std::vector<int>> ranOnKept_;  ///< The groups that have run on them.
  std::optional<bool> roomForDying_;
  Round baseline_;
  Deadlines baselineDeadlines_;
  Instant baselineStart_;
  bool hangPredicted_ = false;  ///< Raw RDMA loses data, so the user's own set-up is not waited for as long.
  Seconds lastInit_{0};         ///< How long the latest round took to make its communicators.
  int rounds_ = 0;
  Seconds slowestStart_{0};  ///< The longest time from starting the workers to the end of a good init.
};

}  // namespace ncclprobe::repro
