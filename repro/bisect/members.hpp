#pragma once

#include "repro/bisect/messages.hpp"
#include "repro/workers/worker_pool.hpp"

namespace ncclprobe::repro {

/// The members of a search, as its coordinator sees them. Every wait ends with an answer or with RunEnded.
class Members {
 public:
  Members(MemberRouter& router, Instant budgetEnd);

  /// Gives each member's Hello.
  std::vector<Notice> awaitAll();
  /// Starts the command everywhere, with one order for each member.
  void start(const std::vector<Order>& orders);
  /// Waits a moment for news, and returns each member's latest state.
  const std::vector<RunState>& poll();
  /// `kind` is Collect or Inspect.
  std::vector<RunRecords> gather(OrderKind kind);
  void postponeAlarm();
  /// Returns when nothing of the job is left on any member.
  void stop();
  /// Sets the exit code of a member that never hears the verdict.
  void setFallback(int exitCode);
  void dismiss(int exitCode, const std::string& verdict);

  /// The time for which the coordinator has been awake, as of the latest wait.
  [[nodiscard]] Seconds time() const { return time_; }
  [[nodiscard]] Seconds budgetLeft() const { return budgetEnd_ - now(); }

 private:
  void tellAll(const Order& order);
  std::vector<Notice> awaitEach(NoticeKind kind);
  void listen();
  void take(int member, Notice notice);
  [[nodiscard]] std::string nameOf(int member) const;

  MemberRouter& router_;
  Instant budgetEnd_;
  AwakeClock clock_;
  Seconds time_{0};
  Seconds pingedAt_{0};
  int fallback_;
  std::vector<std::string> hosts_;
  std::vector<Seconds> heardAt_;
  std::vector<RunState> states_;
  std::map<int, Notice> answers_;
};

}  // namespace ncclprobe::repro
