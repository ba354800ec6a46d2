#include "diagnosis/detectors/calls/watchdog_ranks.hpp"

#include <fmt/core.h>

#include <set>

#include "diagnosis/next_commands.hpp"
#include "knowledge/sign.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis::logs {
namespace {

using RankSet = std::set<int>;

template <typename Test>
RankSet ranksThatReport(const LogFacts& logs, Test test) {
  RankSet ranks;
  for (const WatchdogReport& report : logs.watchdogs) {
    if (test(report)) ranks.insert(report.seen.ranks.begin(), report.seen.ranks.end());
  }
  return ranks;
}

template <typename Test>
const WatchdogReport* earliestReport(const LogFacts& logs, Test test) {
  const WatchdogReport* first = nullptr;
  for (const WatchdogReport& report : logs.watchdogs) {
    if (test(report) && (first == nullptr || report.seen.first.order < first->seen.first.order)) first = &report;
  }
  return first;
}

bool waitsInCall(const WatchdogReport& report) { return !report.idle && !report.seen.ranks.empty(); }
bool mayBeDefaultGroup(const WatchdogReport& report) { return report.group.empty() && report.numbered_as_job; }

std::vector<int> ranksOutside(const std::vector<int>& ranks, const RankSet& others) {
  RankSet rest(ranks.begin(), ranks.end());
  std::erase_if(rest, [&](int rank) { return others.contains(rank); });
  return {rest.begin(), rest.end()};
}

int worldSizeOf(const LogFacts& logs) {
  return std::max(logs.world_size, logs.ranks.empty() ? 0 : logs.ranks.back() + 1);
}

/// Drops the ranks that may be silent only because the log of their host is not here.
std::vector<int> onShownHosts(const LogFacts& logs, std::vector<int> silent, const RankSet& spoke) {
  if (logs.nodes > 0 && std::ssize(logs.hosts) >= logs.nodes) return silent;
  const int size = worldSizeOf(logs);
  const int perHost = logs.nodes > 0 && size % logs.nodes == 0 ? size / logs.nodes : 0;
  std::erase_if(silent, [&](int rank) {
    const auto quiet = [&](int other) { return other >= 0 && other < size && !spoke.contains(other); };
    if (perHost == 0) return quiet(rank - 1) || quiet(rank + 1);
    const auto neighbour = spoke.lower_bound(rank - rank % perHost);
    return neighbour == spoke.end() || *neighbour / perHost != rank / perHost;
  });
  return silent;
}

Candidate absentRanks(const std::vector<int>& ranks, const std::string& what, Confidence confidence) {
  return {.confidence = confidence,
          .title = describeRanks(ranks) + " " + what,
          .ranks = ranks,
          .settle = confidence == Confidence::Suspect ? kWatchJob : "",
          .yields = confidence == Confidence::Suspect ? Yields::ToAnyFault : Yields::ToObservedFault};
}

Candidates namedByTorch(const LogFacts& logs, const RankSet& waiting) {
  std::vector<int> named;
  for (const WatchdogReport& report : logs.watchdogs)
    named.insert(named.end(), report.absent.begin(), report.absent.end());
  named = ranksOutside(named, waiting);
  if (named.empty()) return {};
  const WatchdogReport& first = *earliestReport(logs, [](const WatchdogReport& one) { return !one.absent.empty(); });
  const std::string call = !first.operation.empty() ? first.operation
                           : first.sequence < 0     ? "a collective"
                                                    : fmt::format("collective {}", first.sequence);
  Candidate finding = absentRanks(named, "never arrived at " + call + ", according to PyTorch", Confidence::Likely);
  finding.evidence = {describe(first.seen.first)};
  return {finding};
}

/// The last collective of the default group in which a rank waits; null if there is none.
const WatchdogReport* awaitedInDefaultGroup(const LogFacts& logs) {
  const WatchdogReport* last = nullptr;
  for (const WatchdogReport& one : logs.watchdogs) {
    if (one.timed_out && mayBeDefaultGroup(one) && !isPairwise(one) &&
        (last == nullptr || one.sequence > last->sequence))
      last = &one;
  }
  return last;
}

/// Blames the ranks that answer the alarm with nothing unfinished. They show only the default group's counts, so they
/// may still wait in another group whose timeout has not come.
Candidates idleRanks(const LogFacts& logs, const RankSet& waiting) {
  const WatchdogReport* awaited = awaitedInDefaultGroup(logs);
  const auto anyTimeout = [&](auto test) {
    return std::ranges::any_of(logs.watchdogs, [&](const WatchdogReport& one) { return one.timed_out && test(one); });
  };
  const bool subgroups = anyTimeout([](const WatchdogReport& one) { return !mayBeDefaultGroup(one); });
  const bool comparable = awaited != nullptr && !anyTimeout([](const WatchdogReport& one) {
                            return mayBeDefaultGroup(one) && isPairwise(one);
                          });
  const auto free = [&](const WatchdogReport& one) {
    return one.idle && (!comparable || one.last_enqueued < awaited->sequence) &&
           !ranksOutside(one.seen.ranks, waiting).empty();
  };
  const RankSet found = ranksThatReport(logs, free);
  const std::vector<int> idle = ranksOutside({found.begin(), found.end()}, waiting);
  if (idle.empty() || (idle.size() > waiting.size() && (!comparable || subgroups))) return {};

  const bool sure = anyTimeout(mayBeDefaultGroup) && (idle.size() == 1 || (comparable && !subgroups));
  const std::string what = comparable
                               ? fmt::format("never called collective {}, in which the others wait", awaited->sequence)
                               : fmt::format("{} no unfinished call, while the others wait",
                                             idle.size() == 1 ? "is absent: it shows" : "are absent: they show");
  Candidate finding = absentRanks(idle, what, sure ? Confidence::Likely : Confidence::Suspect);
  const WatchdogReport& status = *earliestReport(logs, free);
  finding.evidence = {describe((comparable ? awaited : earliestReport(logs, waitsInCall))->seen.first),
                      fmt::format("{}:{}: collective {} is the last that {} enqueued and completed",
                                  status.seen.first.file, status.seen.first.line, status.last_enqueued,
                                  describeRanks(ranksOutside(status.seen.ranks, waiting)))};
  if (!sure)
    finding.caveat = "PyTorch's counts cover only the default process group, so such a rank may be waiting in another";
  return {finding};
}

/// With TORCH_NCCL_ENABLE_TIMING, the counts show a rank whose GPU has not come to the call that its peers have begun.
Candidates neverStarted(const LogFacts& logs) {
  const WatchdogReport* begun = earliestReport(logs, [](const WatchdogReport& one) {
    return one.group_known && one.sequence >= 0 && one.last_started >= one.sequence;
  });
  if (begun == nullptr) return {};
  const auto elsewhere = [&](const WatchdogReport& one) {
    return one.timed_out && (one.group != begun->group || one.sequence != begun->sequence || isPairwise(one));
  };
  const auto notStarted = [&](const WatchdogReport& one) {
    return one.group == begun->group && one.sequence == begun->sequence && one.last_started >= 0 &&
           one.last_started < one.sequence;
  };
  const RankSet late = ranksThatReport(logs, notStarted);
  if (late.empty() || std::ranges::any_of(logs.watchdogs, elsewhere)) return {};
  Candidate finding = absentRanks(
      {late.begin(), late.end()},
      fmt::format("enqueued collective {}, but never reached it on the GPU: earlier work there does not end",
                  begun->sequence),
      Confidence::Likely);
  finding.evidence = {describe(earliestReport(logs, notStarted)->seen.first), describe(begun->seen.first)};
  return {finding};
}

}  // namespace

bool isPairwise(const WatchdogReport& call) {
  return call.operation.empty() || call.operation == "SEND" || call.operation == "RECV" ||
         call.operation == "COALESCED";
}

std::vector<int> silentRanks(const LogFacts& logs) {
  const RankSet spoke = ranksThatReport(logs, [](const WatchdogReport&) { return true; });
  if (spoke.empty()) return {};
  std::vector<int> silent;
  for (int rank = 0; rank < worldSizeOf(logs); ++rank) {
    if (!spoke.contains(rank)) silent.push_back(rank);
  }
  // A subgroup's members are unknown. But one that numbers its ranks as the job does holds all the ranks below them.
  int members = 0;
  for (const WatchdogReport& report : logs.watchdogs) {
    if (!waitsInCall(report) || !report.numbered_as_job) continue;
    members = std::max(members, report.group_known && report.group.empty() ? INT_MAX : report.seen.ranks.back());
  }
  constexpr size_t kFewestWitnesses = 3;
  const bool oneGroup = std::ranges::all_of(logs.watchdogs, mayBeDefaultGroup);
  if (silent.size() > 1 || (spoke.size() < kFewestWitnesses && !oneGroup))
    std::erase_if(silent, [&](int rank) { return rank >= members; });
  silent = onShownHosts(logs, std::move(silent), spoke);
  return silent.size() <= spoke.size() ? silent : std::vector<int>{};
}

Candidates absentByWatchdogs(const LogFacts& logs) {
  if (!knowledge::has(logs, "timeout")) return {};
  const RankSet waiting = ranksThatReport(logs, waitsInCall);
  Candidates found = namedByTorch(logs, waiting);
  if (found.empty() && !waiting.empty()) found = idleRanks(logs, waiting);
  return found.empty() ? neverStarted(logs) : found;
}

}  // namespace ncclprobe::diagnosis::logs
