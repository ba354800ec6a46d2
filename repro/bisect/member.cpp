#include "repro/bisect/member.hpp"

#include <cstring>

#include "base/console.hpp"
#include "repro/bisect/watched_run.hpp"
#include "repro/workers/protocol.hpp"

namespace ncclprobe::repro {
namespace {

class Member {
 public:
  Member(const BisectSetup& setup, MemberRouter& router) : setup_(setup), router_(router) {}

  Dismissal serve(StopSignals& signals, ExitTimer& exitTimer) {
    constexpr Seconds kWaitForVerdict{10};
    Notice hello{.kind = NoticeKind::Hello,
                 .text = thisHost(),
                 .settings = reportableSettings(setup_.environment),
                 .identity = {.process = setup_.process}};
    for (const Library& library : setup_.libraries) hello.libraries.push_back(library.path);
    router_.notify(hello);
    AwakeClock clock;
    for (Seconds leaveAt = kMemberSilence; !dismissal_.heard && clock.tick() < leaveAt;) {
      waitForInput({router_.commands().descriptor(), signals.descriptor()}, Seconds(0.02));
      if (const int signal = signals.take(); signal != 0 && !std::exchange(signalled_, true)) {
        router_.notify({.kind = NoticeKind::Signalled, .text = strsignal(signal)});
        leaveAt = clock.tick() + kWaitForVerdict;
        if (run_) run_->stop();
      }
      try {
        for (const launch::Message& message : router_.commands().takeAll()) {
          if (!signalled_) leaveAt = clock.tick() + kMemberSilence;
          obey(decode<Order>(message.bytes));
        }
        report();
      } catch (const std::exception& error) {
        router_.notify({.kind = NoticeKind::Unable, .text = error.what()});
      }
      exitTimer.setExitCode(dismissal_.exit_code);
    }
    if (!dismissal_.heard && !signalled_) complain("contact with the first host is lost, so the search ends here");
    return dismissal_;
  }

 private:
  void obey(const Order& order) {
    switch (order.kind) {
      case OrderKind::Exit:
      case OrderKind::Ping:
        dismissal_ = {order.exit_code, order.verdict, order.kind == OrderKind::Exit};
        break;
      case OrderKind::Start:
        if (!signalled_) run_.emplace(setup_, order);
        break;
      case OrderKind::Collect:
      case OrderKind::Inspect:
        if (!run_) break;
        router_.notify({.kind = NoticeKind::Records,
                        .records = run_->collect(order.kind == OrderKind::Inspect, router_.world().rank == 0)});
        break;
      case OrderKind::Postpone:
        if (run_) run_->postponeAlarm();
        break;
      case OrderKind::Stop:
        if (run_) run_->stop();
        stoppedAt_ = now();
        break;
    }
  }

  void report() {
    const std::optional<RunState> state = run_ ? std::optional(run_->update()) : std::nullopt;
    if (stoppedAt_ && (!state || state->exit)) {
      run_.reset();
      stoppedAt_.reset();
      router_.notify({.kind = NoticeKind::Stopped});
    } else if (stoppedAt_ && since(*stoppedAt_) > kJobEndingCap) {
      stoppedAt_.reset();
      router_.notify({.kind = NoticeKind::Unkillable});
    } else if (since(reportedAt_) > heartbeatPeriod(router_.world().size)) {
      reportedAt_ = now();
      router_.notify({.state = state});
    }
  }

  const BisectSetup& setup_;
  MemberRouter& router_;
  std::optional<WatchedRun> run_;
  Dismissal dismissal_{.exit_code = exitCode(Status::Untested)};
  std::optional<Instant> stoppedAt_;
  Instant reportedAt_ = now();
  bool signalled_ = false;
};

}  // namespace

Dismissal serveOrders(const BisectSetup& setup, MemberRouter& router, StopSignals& signals, ExitTimer& exitTimer) {
  return Member(setup, router).serve(signals, exitTimer);
}

}  // namespace ncclprobe::repro
