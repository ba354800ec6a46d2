#include "repro/workers/deadlines.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"

namespace ncclprobe::repro {

Deadlines deadlinesFor(const Plan& plan, int ranks) {
  constexpr Seconds kShortestInit{4};  // With less, even a quick machine would seem to hang.
  const Seconds stall(plan.stall_timeout);
  const Seconds halfBudget(plan.budget / 2);
  const Seconds forRanks(0.05 * ranks);
  Deadlines deadlines{.stall = stall,
                      .contact = std::clamp(3 * stall, Seconds(8), Seconds(60)) + Seconds(0.01 * ranks)};
  if (!plan.stall_timeout_given) deadlines.longest_stall = halfBudget / 2;
  if (plan.init_timeout) {
    deadlines.init = Seconds(*plan.init_timeout);
    return deadlines;
  }
  // No step gets less than an enqueued operation that the user wants to wait long for.
  const Seconds least = plan.stall_timeout_given ? 2 * stall : Seconds(0);
  deadlines.init = std::max({std::min(kSlowestSoundInit + forRanks, halfBudget), kSlowestSoundInit, least});
  deadlines.first_init = std::max({std::min(2 * kSlowestSoundInit + forRanks, halfBudget), kShortestInit, least});
  return deadlines;
}

std::set<Link> linksThatPredictHang(const Plan& plan, const std::vector<LinkResult>& links) {
  // The ranks in a replay's log are those of several communicators.
  if (plan.stall_timeout_given || plan.allow_busy || plan.workload.script) return {};
  const auto lostSmallWrite = [&](const CopyResult& copy) {
    return copy.method == CopyMethod::KernelWrite && copy.bytes < plan.peer_bytes && copy.mismatch &&
           copy.mismatch->untouched;
  };
  std::set<Link> lost;
  for (const LinkResult& link : links) {
    if (!link.intermittent && std::ranges::any_of(link.wrong, lostSmallWrite)) lost.insert(link.link);
  }
  return lost;
}

Seconds RdmaRetries::wait() const {
  constexpr int kRetriesWhenSound = 2;
  return Seconds(seconds_each * (std::min(count, kRetriesWhenSound) + 0.5));
}

RdmaRetries rdmaRetriesOf(const RankFacts& rank) {
  const auto number = [&](const char* key, int otherwise) {
    return parseNumber<int>(rank.setting(key).value_or("")).value_or(otherwise);
  };
  const int version = rank.identity.nccl_version;
  const int exponent = number("NCCL_IB_TIMEOUT", version >= 22300 ? 20 : version >= 21400 ? 18 : 14);
  const int count = number("NCCL_IB_RETRY_CNT", 7);
  // Any other exponent means that a card waits forever.
  if (exponent < 1 || exponent > 31 || count < 1) return {};
  return {std::ldexp(4.096e-6, exponent), count};
}

}  // namespace ncclprobe::repro
