#include "repro/bisect/members.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace ncclprobe::repro {

Members::Members(MemberRouter& router, Instant budgetEnd)
    : router_(router),
      budgetEnd_(budgetEnd),
      fallback_(exitCode(Status::Untested)),
      hosts_(router.world().size),
      heardAt_(hosts_.size()),
      states_(hosts_.size()) {}

std::vector<Notice> Members::awaitAll() { return awaitEach(NoticeKind::Hello); }

void Members::start(const std::vector<Order>& orders) {
  std::ranges::fill(states_, RunState{});
  for (int member = 0; member < std::ssize(orders); ++member) router_.send(member, orders[member]);
}

const std::vector<RunState>& Members::poll() {
  listen();
  return states_;
}

std::vector<RunRecords> Members::gather(OrderKind kind) {
  tellAll({.kind = kind});
  std::vector<RunRecords> all;
  for (Notice& notice : awaitEach(NoticeKind::Records)) all.push_back(std::move(notice.records).value_or(RunRecords{}));
  return all;
}

/// The states that are on their way still hold the alarm, so they are waited out.
void Members::postponeAlarm() {
  tellAll({.kind = OrderKind::Postpone});
  for (const Seconds until = time_ + 3 * heartbeatPeriod(router_.world().size); time_ < until;) listen();
}

void Members::stop() {
  tellAll({.kind = OrderKind::Stop});
  awaitEach(NoticeKind::Stopped);
}

void Members::setFallback(int exitCode) {
  fallback_ = exitCode;
  tellAll({.exit_code = exitCode});
}

void Members::dismiss(int exitCode, const std::string& verdict) {
  tellAll({.kind = OrderKind::Exit, .exit_code = exitCode, .verdict = verdict});
}

/// The first member is told last, because it ends the process that the coordinator runs in.
void Members::tellAll(const Order& order) {
  for (int member = router_.world().size - 1; member >= 0; --member) router_.send(member, order);
}

std::vector<Notice> Members::awaitEach(NoticeKind kind) {
  const auto answered = [&] {
    return std::ranges::count(answers_, kind, [](const auto& answer) { return answer.second.kind; });
  };
  while (answered() < std::ssize(hosts_)) listen();
  std::vector<Notice> all;
  for (auto& [member, notice] : std::exchange(answers_, {})) all.push_back(std::move(notice));
  return all;
}

void Members::listen() {
  waitForInput({router_.events().descriptor()}, Seconds(0.1));
  time_ = clock_.tick();
  for (const auto& [member, bytes] : router_.events().takeAll()) take(member, decode<Notice>(bytes));
  if (time_ - pingedAt_ > Seconds(1)) {
    pingedAt_ = time_;
    setFallback(fallback_);
  }
  if (const auto quietest = std::ranges::min_element(heardAt_); time_ - *quietest > kMemberSilence) {
    throw RunEnded({Interruption::ContactLost,
                    fmt::format("nothing was heard from {} for {:.0f} s",
                                nameOf(static_cast<int>(quietest - heardAt_.begin())), kMemberSilence.count())});
  }
  if (now() > budgetEnd_) throw RunEnded({Interruption::Budget, "the time budget ran out"});
}

void Members::take(int member, Notice notice) {
  heardAt_.at(member) = time_;
  switch (notice.kind) {
    case NoticeKind::State:
      if (notice.state) states_[member] = *notice.state;
      return;
    case NoticeKind::Signalled:
      throw RunEnded(
          {Interruption::Signal, fmt::format("ncclprobe got a signal ({}) on {}", notice.text, nameOf(member))});
    case NoticeKind::Unable:
      throw RunEnded({Interruption::InternalError, fmt::format("on {}: {}", nameOf(member), notice.text)});
    case NoticeKind::Unkillable:
      throw RunEnded({Interruption::InternalError, "SIGKILL did not end a process of the job on " + nameOf(member)});
    case NoticeKind::Hello:
      hosts_[member] = notice.text;
      [[fallthrough]];
    default:
      answers_[member] = std::move(notice);
  }
}

std::string Members::nameOf(int member) const {
  return hosts_[member].empty() ? fmt::format("task {}", member) : hosts_[member];
}

}  // namespace ncclprobe::repro
