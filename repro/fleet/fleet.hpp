#pragma once

#include <functional>
#include <map>
#include <set>
#include <stdexcept>
#include <unordered_map>

#include "model/evidence.hpp"
#include "repro/fleet/post.hpp"
#include "repro/fleet/stall.hpp"

namespace ncclprobe::repro {

/// Thrown out of any wait when the run cannot go on.
class RunEnded : public std::runtime_error {
 public:
  explicit RunEnded(EarlyEnd end) : std::runtime_error(end.detail), end_(std::move(end)) {}
  [[nodiscard]] const EarlyEnd& end() const { return end_; }
  /// A worker dies with its supervisor, and its peers can report errors before we learn why.
  [[nodiscard]] bool mayExplain(Outcome outcome) const {
    return end_.reason != Interruption::Budget && (outcome == Outcome::Error || outcome == Outcome::Crash);
  }

 private:
  EarlyEnd end_;
};

using WorkerId = uint64_t;

struct Member {
  std::string host;
  Environment settings;
};

/// Requests whose workers depend on each other: they progress, stall and fail as one.
using Batch = std::vector<std::pair<WorkerId, Request>>;

struct BatchResult {
  std::map<int, Reply> replies;  ///< By rank; those that came.
  std::optional<Incident> incident;
};

/// The coordinator's hold on all ranks' agents. Every wait ends: by an answer, a deadline or RunEnded.
class Fleet {
 public:
  using WaitListener = std::function<void(const std::string& what, Seconds waited, Seconds limit)>;

  Fleet(Post& post, const Deadlines& deadlines, Instant budgetEnd, WaitListener onWait);

  /// Every rank of the launch.
  std::vector<Member> muster();
  WorkerId start(int rank, Settings settings);
  /// Runs the batches side by side, until each has settled.
  std::vector<BatchResult> perform(const std::vector<Batch>& batches, Stage stage, const Deadlines& deadlines);
  /// By rank.
  std::map<int, Gathered> gather(const std::map<WorkerId, Wanted>& wanted);
  /// Returns the ranks whose worker outlived SIGKILL.
  std::vector<int> stop(const std::vector<WorkerId>& workers);

  /// What an agent needs if it never hears the verdict.
  void setFallback(int exitCode, std::string folder);
  void dismiss(int exitCode, bool together);

  [[nodiscard]] size_t machines() const { return machines_.size(); }
  [[nodiscard]] const Deadlines& deadlines() const { return deadlines_; }

 private:
  void listen();
  void record(int rank, Notice& notice);
  void checkContact();
  void announceWait(const Group& group, const Deadlines& deadlines);
  [[noreturn]] void end(Interruption reason, const std::string& detail) const;

  Post& post_;
  Deadlines deadlines_;
  Instant budgetEnd_;
  WaitListener onWait_;
  AwakeClock clock_;
  Seconds time_{0};
  Seconds pingedAt_{-1e9};
  Seconds announcedAt_{0};
  Order ping_;
  std::vector<Seconds> heardAt_;
  std::map<int, Member> members_;
  std::set<std::string> machines_;
  WorkerId lastWorker_ = 0;
  std::map<WorkerId, WorkerView> workers_;
  std::set<WorkerId> awaited_;
  std::map<int, Gathered> gathered_;
  std::vector<int> unkillable_;
};

}  // namespace ncclprobe::repro
