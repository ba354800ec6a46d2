#include "repro/bisect/command_runner.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/tcp/tcp.hpp"
#include "base/text.hpp"
#include "diagnosis/diagnosis.hpp"
#include "knowledge/causes.hpp"

namespace ncclprobe::repro {
namespace {

/// A hang gets the wait of `watch`, unless it is known or data is seen to be stuck.
constexpr Seconds kFullWait{60};
constexpr Seconds kShortestWait{15};
/// NCCL or the job may give up before our deadline. After a wait of this length, that is a hang all the same.
constexpr Seconds kWaitThatWasHang{10};
constexpr Seconds kForOthersToFail{3};
constexpr int kWaitsUntilIdle = 10;
constexpr Seconds kBetweenNews{30};

/// It outlasts the retries of a sound fabric, and ends before NCCL gives up and its counters no longer show the link.
Seconds shortWait(const CommandFacts& known) {
  constexpr int kRecentNccl = 22300;
  Seconds wait = kShortestWait;
  for (const MemberFacts& member : known.members)
    wait =
        std::max(wait, rdmaRetriesOf({.settings = member.settings, .identity = {.nccl_version = kRecentNccl}}).wait());
  return std::min(wait, kFullWait);
}

bool isBusy(const ProcessSample& sample) {
  return sample.moved || sample.slow_work || sample.file_bytes > 0 || sample.cpu_seconds > sample.seconds / 2;
}

class CommandRunner {
 public:
  CommandRunner(Members& members, const BisectOptions& options, const CommandFacts& known)
      : members_(members),
        options_(options),
        known_(known),
        stall_(options.stall_timeout.value_or(shortWait(known).count())) {}

  FinishedRun run(const Change& change, const std::function<void(const std::string&)>& onWait) {
    start(change);
    for (Seconds newsAt = kBetweenNews;;) {
      update();
      if (ended()) return finished(readRun(members_.gather(OrderKind::Collect), longWait_));
      if (sum_.alarmed && !failedAt_) {
        RunReading reading = readRun(members_.gather(OrderKind::Inspect), std::max(Seconds(sum_.waited), stall_));
        if (isHang(reading)) return finished(std::move(reading));
        members_.postponeAlarm();
      } else if (farEnough()) {
        return finished(readRun(members_.gather(OrderKind::Collect), {}), true);
      } else if (neverStarts()) {
        return finished(readRun(members_.gather(OrderKind::Collect), {}));
      } else if (auto idle = lookAtQuietJob()) {
        return std::move(*idle);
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
      order.settings = change.settingsOn(member.job_hosts.empty() ? member.host : member.job_hosts.front());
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
      sum_.call_waited = std::max(sum_.call_waited, state.call_waited);
      sum_.failures += state.failures;
      sum_.alarmed = sum_.alarmed || (state.alarmed && !state.exit);
      running_ += state.exit ? 0 : 1;
      if (state.exit && state.exit->failed() && !failedAt_) failedAt_ = time();
    }
    if (sum_.processes > 0 && !startedAt_) startedAt_ = time();
    if (sum_.calls > 0 && !firstCallAt_) firstCallAt_ = time();
    if (sum_.progress != before.progress) progressAt_ = time();
    if (sum_.progress != before.progress || sum_.waited > 0) activeAt_ = time();
    // A wait that ends while no call has failed and no rank is gone was a pause.
    if (sum_.failures == 0) longWait_ = {};
    if (Seconds(sum_.call_waited) >= std::min(stall_, kWaitThatWasHang)) longWait_ = Seconds(sum_.call_waited);
  }

  [[nodiscard]] bool ended() const { return running_ == 0 || (failedAt_ && time() - *failedAt_ > kForOthersToFail); }

  [[nodiscard]] bool isHang(const RunReading& reading) const {
    if (!reading.trial.incident || !diagnosis::showsHang(reading.report)) return false;
    const bool expected = !reading.own_fault && !known_.faults.empty();
    const bool stuck = knowledge::isAbout(reading.report.verdict.findings.front(), "link-stuck");
    return expected || stuck || options_.stall_timeout ||
           std::max(Seconds(sum_.waited), time() - progressAt_) >= kFullWait;
  }

  [[nodiscard]] RunLength length() const {
    return {sum_.calls, std::max(0.0, (progressAt_ - firstCallAt_.value_or(progressAt_)).count())};
  }

  /// A hang that began just before the mark must not pass, so every wait that is under way must have begun after it.
  bool farEnough() {
    if (failedAt_ || !firstCallAt_ || (!options_.pass_after && known_.faults.empty())) return false;
    const RunLength wanted = lengthOfPass(known_.failed_at);
    // A setting may make the job so slow that it has not come to the failure by the user's time.
    const bool beyond = options_.pass_after ? pastUsersTime() && sum_.calls > known_.failed_at.calls
                                            : length().calls >= wanted.calls && length().seconds >= wanted.seconds;
    if (beyond && !markAt_) markAt_ = time();
    return markAt_ && progressAt_ > *markAt_ && Seconds(sum_.waited + 1) <= time() - *markAt_;
  }

  [[nodiscard]] bool pastUsersTime() const { return options_.pass_after && time().count() >= *options_.pass_after; }

  [[nodiscard]] Seconds idleCap() const {
    return kWaitsUntilIdle * Seconds(options_.stall_timeout.value_or(kFullWait.count()));
  }

  [[nodiscard]] bool neverStarts() const {
    const Seconds cap =
        known_.faults.empty() ? kWaitsUntilIdle * kFullWait : 3 * Seconds(known_.start_seconds) + 2 * kFullWait;
    return !startedAt_ && time() > cap;
  }

  /// Records that show neither progress nor a wait leave open whether the job moves, in calls that are not recorded,
  /// or works, or stands still outside NCCL. A look from outside tells.
  std::optional<FinishedRun> lookAtQuietJob() {
    const Seconds quiet = time() - activeAt_;
    if (!startedAt_ || failedAt_ || quiet < (pastUsersTime() ? stall_ : idleCap()) || time() - lookedAt_ < stall_)
      return std::nullopt;
    RunReading reading = readRun(members_.gather(OrderKind::Inspect), {});
    const std::vector<ProcessSample>& samples = reading.report.evidence.calls->samples;
    const bool moves = !samples.empty() && std::ranges::all_of(samples, &ProcessSample::moved);
    if (moves && pastUsersTime() && !reading.trial.incident) return finished(std::move(reading), true);
    if (std::ranges::any_of(samples, isBusy)) {
      activeAt_ = time();
    } else if (quiet >= idleCap()) {
      reading.trial = {.outcome = Outcome::NotApplicable,
                       .note = fmt::format("it stood still outside NCCL for {:.0f} s", quiet.count())};
      return finished(std::move(reading));
    }
    members_.postponeAlarm();
    lookedAt_ = time();
    return std::nullopt;
  }

  [[nodiscard]] FinishedRun finished(RunReading reading, bool cutShort = false) const {
    reading.trial.seconds = time().count();
    return {std::move(reading), length(), startedAt_.value_or(time()).count(), cutShort};
  }

  Members& members_;
  const BisectOptions& options_;
  const CommandFacts& known_;
  Seconds stall_;
  Seconds started_{0};
  RunState sum_;
  int running_ = 0;
  Seconds longWait_{0};  ///< The length of a long wait that is under way, or that ended in a failure.
  // These count from the start of the run.
  std::optional<Seconds> startedAt_;  ///< When it began to create a communicator.
  Seconds activeAt_{0};
  Seconds lookedAt_{0};
  std::optional<Seconds> firstCallAt_;
  Seconds progressAt_{0};
  std::optional<Seconds> markAt_;
  std::optional<Seconds> failedAt_;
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
