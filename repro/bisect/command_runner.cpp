#include "repro/bisect/command_runner.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/tcp/tcp.hpp"
#include "base/text.hpp"
#include "diagnosis/diagnosis.hpp"

namespace ncclprobe::repro {
namespace {

/// The first hang gets the wait of `watch`, and so does a rank that may only be busy. A known hang gets less, which
/// still outlasts two of InfiniBand's retries.
constexpr Seconds kFullWait{60};
constexpr Seconds kWaitForKnownHang{15};
/// NCCL or the job may give up before our deadline. After a wait of this length, that is a hang all the same.
constexpr Seconds kWaitThatWasHang{10};
constexpr Seconds kForOthersToFail{3};
constexpr Seconds kBetweenNews{30};

class CommandRunner {
 public:
  CommandRunner(Members& members, const BisectOptions& options, const CommandFacts& known)
      : members_(members),
        options_(options),
        known_(known),
        stall_(options.stall_timeout.value_or((known.faults.empty() ? kFullWait : kWaitForKnownHang).count())) {}

  FinishedRun run(const Change& change, const std::function<void(const std::string&)>& onWait) {
    start(change);
    for (Seconds newsAt = kBetweenNews;;) {
      update();
      if (ended()) return finished(readRun(members_.gather(OrderKind::Collect), hangBeforeEnd()));
      if (sum_.alarmed && !failedAt_) {
        RunReading reading = readRun(members_.gather(OrderKind::Inspect), std::max(Seconds(sum_.waited), stall_));
        if (isHang(reading)) return finished(std::move(reading));
        members_.postponeAlarm();
      } else if (farEnough()) {
        return finished(readRun(members_.gather(OrderKind::Collect), {}), true);
      } else if (neverStarts()) {
        return finished(readRun(members_.gather(OrderKind::Collect), {}));
      }
      if (time() < newsAt) continue;
      newsAt += std::min(newsAt, 10 * kBetweenNews);
      onWait(fmt::format("after {:.0f} s it has made {}{}", time().count(), counted(sum_.calls, "NCCL call"),
                         sum_.waited < 1 ? "" : fmt::format(", and has waited for {:.0f} s", sum_.waited)));
    }
  }

 private:
  [[nodiscard]] Seconds time() const { return members_.time() - started_; }

  void start(const Change& change) {
    Order order{.kind = OrderKind::Start,
                .nccl_lib = change.nccl_lib.value_or(""),
                .stall_timeout = stall_.count(),
                .init_timeout = options_.init_timeout.value_or(std::max(stall_, kFullWait).count()),
                .store_port = tcp::freePort("0.0.0.0")};
    std::vector<Order> orders;
    for (const MemberFacts& member : known_.members) {
      order.settings = change.settings;
      for (const std::string& host : member.job_hosts) {
        if (!change.per_host.contains(host)) continue;
        for (const auto& [key, value] : change.per_host.at(host)) order.settings[key] = value;
      }
      orders.push_back(order);
    }
    members_.poll();
    started_ = members_.time();
    members_.start(orders);
  }

  void update() {
    const RunState before = std::exchange(sum_, {});
    running_ = 0;
    for (const RunState& state : members_.poll()) {
      sum_.processes += state.processes;
      sum_.calls += state.calls;
      sum_.progress += state.progress;
      sum_.waited = std::max(sum_.waited, state.waited);
      sum_.alarmed = sum_.alarmed || (state.alarmed && !state.exit);
      running_ += state.exit ? 0 : 1;
      if (state.exit && state.exit->failed() && !failedAt_) failedAt_ = time();
    }
    if (sum_.processes > 0 && !firstCallAt_) firstCallAt_ = time();
    if (sum_.progress != before.progress) progressAt_ = time();
    if (Seconds(sum_.waited) >= std::min(stall_, kWaitThatWasHang)) longWait_ = {time(), Seconds(sum_.waited)};
  }

  [[nodiscard]] bool ended() const { return running_ == 0 || (failedAt_ && time() - *failedAt_ > kForOthersToFail); }

  /// A launcher takes some seconds to end after its ranks have given up.
  [[nodiscard]] Seconds hangBeforeEnd() const {
    return longWait_ && time() - longWait_->first < kFullWait / 2 ? longWait_->second : Seconds(0);
  }

  [[nodiscard]] bool isHang(const RunReading& reading) const {
    if (!reading.trial.incident || !diagnosis::showsHang(reading.report)) return false;
    return !reading.own_fault || options_.stall_timeout ||
           std::max(Seconds(sum_.waited), time() - progressAt_) >= kFullWait;
  }

  [[nodiscard]] RunLength length() const {
    return {sum_.calls, std::max(0.0, (progressAt_ - firstCallAt_.value_or(progressAt_)).count())};
  }

  /// A hang that began just before the mark must not pass, so every wait that is under way must have begun after it.
  bool farEnough() {
    if (failedAt_ || !firstCallAt_ || (!options_.pass_after && known_.faults.empty())) return false;
    const RunLength wanted = lengthOfPass(known_.failed_at);
    const bool beyond = options_.pass_after ? time().count() >= *options_.pass_after
                                            : length().calls >= wanted.calls && length().seconds >= wanted.seconds;
    if (beyond && !markAt_) markAt_ = time();
    if (!markAt_ || Seconds(sum_.waited + 1) > time() - *markAt_) return false;
    // Calls that are not recorded show no progress, and a standstill in them takes longer to see.
    return progressAt_ > *markAt_ || (sum_.waited == 0 && time() - *markAt_ > 2 * stall_ + kWaitThatWasHang);
  }

  [[nodiscard]] bool neverStarts() const {
    return !firstCallAt_ && !known_.faults.empty() && time() > 3 * Seconds(known_.start_seconds) + 2 * kFullWait;
  }

  [[nodiscard]] FinishedRun finished(RunReading reading, bool cutShort = false) const {
    reading.trial.seconds = time().count();
    return {std::move(reading), length(), firstCallAt_.value_or(time()).count(), cutShort};
  }

  Members& members_;
  const BisectOptions& options_;
  const CommandFacts& known_;
  Seconds stall_;
  Seconds started_{0};
  RunState sum_;
  int running_ = 0;
  // These count from the start of the run.
  std::optional<Seconds> firstCallAt_;
  Seconds progressAt_{0};
  std::optional<Seconds> markAt_;
  std::optional<Seconds> failedAt_;
  std::optional<std::pair<Seconds, Seconds>> longWait_;  ///< When a long wait was last seen, and its length then.
};

}  // namespace

RunLength lengthOfPass(RunLength failedAt) {
  constexpr uint64_t kFactor = 3;
  constexpr uint64_t kMoreCalls = 100;
  constexpr double kMoreSeconds = 5;
  return {kFactor * failedAt.calls + kMoreCalls, kFactor * failedAt.seconds + kMoreSeconds};
}

FinishedRun runCommandOnce(Members& members, const BisectOptions& options, const CommandFacts& known,
                           const Change& change, const std::function<void(const std::string&)>& onWait) {
  return CommandRunner(members, options, known).run(change, onWait);
}

}  // namespace ncclprobe::repro
