// How the logs show a job that stopped without an error.
#include <fmt/core.h>

#include <cmath>

#include "diagnosis/detectors/logs/reading.hpp"

namespace ncclprobe::diagnosis::logs {
namespace {

uint64_t countOf(const LogFacts& logs, Sign sign) { return has(logs, sign) ? find(logs, sign)->count : 0; }

std::optional<Stall> stallOfTest(const LogFacts& logs) {
  const char* doubt = has(logs, "interrupted") ? "(it was interrupted)" : "(a hang, or a cut-off paste)";
  if (countOf(logs, "test-started") > countOf(logs, "test-passed") && !has(logs, "wrong-results")) {
    return Stall{false,
                 fmt::format("the test's output stops {} {}",
                             has(logs, "test-row") ? "partway" : "before its first result", doubt),
                 find(logs, "test-started")};
  }
  const bool noTable = has(logs, "test-header") && !hasAny(logs, {"test-row", "test-passed", "wrong-results"});
  if (has(logs, "test-started") ? countOf(logs, "test-options") > countOf(logs, "test-started") : noTable)
    return Stall{true, fmt::format("the test's output stops before its table {}", doubt), find(logs, "test-header")};
  if (has(logs, "peer-test-started") && !has(logs, "peer-test-passed") && !has(logs, "peer-data-wrong")) {
    return Stall{false, fmt::format("the peer copy test's output stops {}", doubt), find(logs, "peer-test-started")};
  }
  return std::nullopt;
}

std::optional<Stall> stallBeforeEnd(const LogFacts& logs) {
  if (silenceBeforeEnd(logs.timeline) != Silence::Long) return std::nullopt;
  const double minutes = logs.timeline.seconds_to_end.value_or(0) / 60;
  return Stall{false, fmt::format("the job printed no step in the {:.0f} minutes before it was ended", minutes),
               find(logs, "interrupted")};
}

}  // namespace

Silence silenceBeforeEnd(const Timeline& timeline) {
  constexpr double kHour = 3600;
  constexpr double kLeastSilence = 900;
  constexpr double kLargestZoneOffset = 14 * kHour;
  constexpr double kStepsOfSilence = 20;
  const double silence = timeline.seconds_to_end.value_or(0);
  const double step = timeline.seconds_per_step;
  const bool saidFinished =
      timeline.finish && (!timeline.last_step || timeline.finish->order != timeline.last_step->order);
  if (saidFinished || silence < std::max(kLeastSilence, kStepsOfSilence * step)) return Silence::Short;
  if (silence > kLargestZoneOffset + kLeastSilence) return Silence::Long;
  constexpr double kClockSkew = 60;
  if (std::fmod(silence + kClockSkew, kHour / 2) <= 2 * (step + kClockSkew)) return Silence::TimeZone;
  return std::fmod(silence, kHour) < kLeastSilence ? Silence::Unclear : Silence::Long;
}

std::optional<Stall> stallOf(const LogFacts& logs) {
  if (hasKnownFault(logs)) return std::nullopt;
  if (const Sighting* timeout = find(logs, "timeout")) {
    // A peer that was lost before the timeout has caused it.
    const Sighting* first = earliest(logs, {"fallout", "timeout"});
    if (first != timeout && first->first.file == timeout->first.file) return std::nullopt;
    return Stall{false, "a collective timed out", timeout};
  }
  if (has(logs, "store-timeout"))
    return Stall{true, "the ranks did not all meet at the start", find(logs, "store-timeout")};
  if (hasAny(logs, {"failure", "crash", "exited", "exception", "error-returned"})) return std::nullopt;
  if (auto stall = stallBeforeEnd(logs)) return stall;
  if (hasAny(logs, {"test-header", "test-started"}) && lostPeerWithError(logs)) return std::nullopt;
  const std::optional<Quote>& step = logs.timeline.last_step;
  const Sighting* init = find(logs, "init-started");
  const bool stepped = step && (init == nullptr || step->file != init->first.file || precedes(init->first, *step));
  const bool joined = stepped || logs.timeline.finish ||
                      hasAny(logs, {"init-done", "connected", "test-row", "test-passed", "serving"}) ||
                      !logs.values(Trait::Transport).empty();
  if (!joined && (has(logs, "init-started") ||
                  (has(logs, "nccl-line") && has(logs, "interrupted") && !has(logs, "test-started")))) {
    return Stall{true, "the log stops during NCCL's init (a hang, or a cut-off paste)",
                 find(logs, has(logs, "init-started") ? Sign("init-started") : Sign("interrupted"))};
  }
  if (auto stall = stallOfTest(logs)) return stall;
  if (!has(logs, "nccl-line") || has(logs, "closed") || has(logs, "test-passed")) return std::nullopt;
  if (has(logs, "ras-running"))
    return Stall{false, "RAS says that the job is running, and its logs stop without an error",
                 find(logs, "ras-running")};
  return std::nullopt;
}

}  // namespace ncclprobe::diagnosis::logs
