// Who kept the others waiting, by PyTorch's watchdog and NCCL's RAS.
#include <fmt/core.h>

#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/calls/watchdog_ranks.hpp"
#include "diagnosis/detectors/logs/reading.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace logs {
namespace {

using enum Confidence;

bool shareRank(const WatchdogReport& one, const WatchdogReport& other) {
  return std::ranges::any_of(one.seen.ranks,
                             [&](int rank) { return std::ranges::binary_search(other.seen.ranks, rank); });
}

/// Sequence numbers count within a process group, which releases before 2.3 do not name.
bool inOneGroup(const WatchdogReport& one, const WatchdogReport& other) {
  if (one.group != other.group || one.seen.ranks.empty() || other.seen.ranks.empty() || shareRank(one, other))
    return false;
  return (one.group_known && other.group_known) || (one.numbered_as_job && other.numbered_as_job);
}

bool callsDiffer(const WatchdogReport& one, const WatchdogReport& other) {
  if (isPairwise(one) || isPairwise(other)) return false;
  if (one.operation != other.operation) return true;
  const bool sizesMayDiffer =
      contains(one.operation, "ALLTOALL") || one.operation == "GATHER" || one.operation == "SCATTER";
  return !sizesMayDiffer && one.elements_in != other.elements_in;
}

std::string describeCall(const WatchdogReport& call) {
  const std::string size = call.elements_in < 0 ? "" : " of " + counted(call.elements_in, "element");
  return fmt::format("{}{} on {}", call.operation, size, describeRanks(call.seen.ranks));
}

Candidates collectiveMismatch(const LogFacts& logs) {
  for (const WatchdogReport& one : logs.watchdogs) {
    for (const WatchdogReport& other : logs.watchdogs) {
      if (!one.timed_out || !other.timed_out || one.sequence != other.sequence || !callsDiffer(one, other)) continue;
      if (one.seen.ranks.size() > other.seen.ranks.size() || !inOneGroup(one, other)) continue;
      return {{.confidence = Likely,
               .title = fmt::format("ranks make different calls at collective {}: {}, {}", one.sequence,
                                    describeCall(one), describeCall(other)),
               .evidence = {describe(one.seen.first), describe(other.seen.first)},
               .ranks = one.seen.ranks.size() < other.seen.ranks.size() ? one.seen.ranks : std::vector<int>{}}};
    }
  }
  Candidates findings = blame(logs, {"calls-differ", "size-mismatch"}, Likely,
                              "ranks make different calls, or differ in size, algorithm or protocol");
  for (Candidate& finding : findings) finding.ruled_out_by = {"settings-differ"};
  return findings;
}

Candidates rankAbsent(const LogFacts& logs) {
  if (Candidates findings = absentByWatchdogs(logs); !findings.empty()) return findings;
  if (logs.behind) {
    return {{.confidence = Suspect,
             .title = (logs.behind->ranks.empty() ? "some ranks" : describeRanks(logs.behind->ranks)) +
                      " launched fewer collectives than the others, and may be absent",
             .evidence = {describe(logs.behind->first)},
             .ranks = logs.behind->ranks,
             .hosts = logs.behind->hosts,
             .settle = "ncclras -v    # asks RAS again: a rank that is still as far behind is absent",
             .yields = Yields::ToAnyFault,
             .basis = Basis::RankCounts}};
  }
  // A rank that has enqueued the call and was ended before its own timeout is not absent.
  const std::vector<int> silent = silentRanks(logs);
  if (silent.empty() || !has(logs, "timeout") || !stallOf(logs)) return {};
  const bool logged = std::ranges::includes(logs.ranks, silent);
  const bool likely =
      logged && silent.size() == 1 && std::ranges::all_of(logs.watchdogs, &WatchdogReport::numbered_as_job);
  // A launcher ends all ranks at the first timeout. That explains scattered silence better than several faults do.
  const bool scattered = silent.back() - silent.front() >= std::ssize(silent);
  return {
      {.confidence = likely ? Likely : Suspect,
       .title = fmt::format("{} did not time out with the others: absent from the collective{}", describeRanks(silent),
                            !logged     ? ", or from this input"
                            : scattered ? ", or ended before their own timeout"
                                        : ""),
       .evidence = {describe(find(logs, "timeout")->first)},
       .ranks = silent,
       .settle = probeCommandFor(logs),
       .yields = likely ? Yields::ToObservedFault : Yields::ToAnyFault,
       .basis = scattered ? Candidate().basis : Basis::RankCounts,
       .odds = scattered ? Odds::Low : Candidate().odds}};
}

Candidates rankUnresponsive(const LogFacts& logs) {
  const std::optional<Sighting>& lost = logs.unresponsive;
  if (!lost) return {};
  return {{.confidence = Likely,
           .title = "RAS reports " +
                    (lost->ranks.empty() ? "a process on " + describeList(lost->hosts) : describeRanks(lost->ranks)) +
                    " as unresponsive: stopped, dead or cut off",
           .evidence = {describe(lost->first)},
           .ranks = lost->ranks,
           .hosts = lost->hosts}};
}

}  // namespace
}  // namespace logs

Detectors watchdogDetectors() {
  return {logs::inAnalysis("rank-frozen", logs::rankUnresponsive),
          logs::inAnalysis("collective-mismatch", logs::collectiveMismatch),
          logs::inAnalysis("rank-absent", logs::rankAbsent)};
}

}  // namespace ncclprobe::diagnosis
