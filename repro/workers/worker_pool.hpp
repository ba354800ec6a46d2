#pragma once

#include <functional>
#include <map>
#include <set>
#include <stdexcept>
#include <unordered_map>

#include "model/evidence.hpp"
#include "repro/workers/protocol.hpp"
#include "repro/workers/stall.hpp"

namespace ncclprobe::repro {

/// Thrown out of any wait when the run cannot go on.
class RunEnded : public std::runtime_error {
 public:
  explicit RunEnded(EarlyEnd end) : std::runtime_error(end.detail), end_(std::move(end)) {}
  [[nodiscard]] const EarlyEnd& end() const { return end_; }
  /// Whether this end may have caused the outcome.
  /// A worker dies with its supervisor, and its peers can report errors before we learn why.
  [[nodiscard]] bool mayExplain(Outcome outcome) const {
    return end_.reason != Interruption::Budget && (outcome == Outcome::Error || outcome == Outcome::Crash);
  }

 private:
  EarlyEnd end_;
};

using WorkerId = uint64_t;

/// What each rank's agent reports when it starts.
struct RankInfo {
  std::string host;
  Environment settings;
  std::string boot_id;
};

/// Machines with one name are told apart by their boot ids, as NCCL does it. The second gets the name "NAME#2".
void nameMachinesApart(std::vector<RankInfo>& infos);

/// Requests whose workers depend on each other: they progress, stall and fail as one.
using Batch = std::vector<std::pair<WorkerId, Request>>;

struct BatchResult {
  std::map<int, Reply> replies;  ///< The replies that came, by rank.
  std::optional<Incident> incident;
};

/// The workers of all ranks, as the coordinator sees them. Every wait ends with an answer, a deadline or RunEnded.
class WorkerPool {
 public:
  using WaitListener = std::function<void(const std::string& what, Seconds waited, Seconds limit)>;

  WorkerPool(Router& router, const Deadlines& deadlines, Instant budgetEnd, WaitListener onWait);

  [[nodiscard]] Seconds budgetLeft() const { return budgetEnd_ - now(); }
  /// Waits until every rank of the launch has reported.
  std::vector<RankInfo> awaitRanks();
  /// A spare that cannot be started has died. Any other such worker ends the run.
  WorkerId start(int rank, Settings settings, bool spare = false);
  /// Runs the batches side by side, until each has answered, failed or stalled. `onStandstill` is called once, when
  /// none of them seems to move any more.
  std::vector<BatchResult> perform(const std::vector<Batch>& batches, Stage stage, const Deadlines& deadlines,
                                   std::function<void()> onStandstill = {});
  /// These are the two halves of `perform`, for work that goes on in the background.
  void submit(WorkerId id, const Request& request);
  std::vector<BatchResult> await(const std::vector<std::vector<WorkerId>>& groups, Stage stage,
                                 const Deadlines& deadlines, std::function<void()> onStandstill = {});
  /// Collects these parts from each worker, and gives them by rank.
  std::map<int, WorkerDump> gather(const std::map<WorkerId, DumpRequest>& wanted);
  /// Kills workers in the background.
  void kill(const std::vector<WorkerId>& workers);
  /// Kills these, and waits until they and all that were killed before are gone. Returns the ranks whose worker
  /// outlived SIGKILL.
  std::vector<int> stop(const std::vector<WorkerId>& workers);

  /// Sets the exit code and the folder that an agent uses if it never hears the verdict.
  void setFallback(int exitCode, std::string folder);
  /// From now on, NCCL's steps get the deadline of any other step.
  void endFirstRun() { deadlines_.first_init.reset(); }
  /// From now on, a long wait is announced by this name, and not by the workers' steps.
  void nameWaits(std::string what) { waitName_ = std::move(what); }
  void shutDown(int exitCode, bool together, const std::string& verdict);

  [[nodiscard]] size_t machines() const { return machines_.size(); }
  [[nodiscard]] const Deadlines& deadlines() const { return deadlines_; }

 private:
  void listen();
  void record(int rank, Event event);
  void sendStop(WorkerId id);
  void ping();
  [[noreturn]] void endAfterSignal(int rank, const std::string& signal);
  void checkContact();
  void announceWait(const WorkerGroup& group, const Deadlines& deadlines);
  [[noreturn]] void end(Interruption reason, const std::string& detail) const;

  Router& router_;
  Deadlines deadlines_;
  Instant budgetEnd_;
  WaitListener onWait_;
  std::optional<std::string> waitName_;
  AwakeClock clock_;
  Seconds time_{0};
  Seconds pingedAt_{-1e9};
  Seconds announcedAt_{0};
  Command ping_;
  std::vector<Seconds> heardAt_;
  std::map<int, RankInfo> infos_;
  std::set<std::string> machines_;
  WorkerId lastWorker_ = 0;
  std::map<WorkerId, WorkerView> workers_;
  std::set<WorkerId> awaited_;
  std::set<WorkerId> dying_;
  std::map<int, WorkerDump> gathered_;
  std::vector<int> unkillable_;
};

}  // namespace ncclprobe::repro
