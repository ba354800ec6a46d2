// Ranks whose own record of finished calls has stopped, while their peers went on with them.
#include <fmt/core.h>

#include <set>

#include "diagnosis/detectors/calls/waits.hpp"

namespace ncclprobe::diagnosis::calls {
namespace {

/// The last collective that this member cannot have finished without all others, or 0.
uint64_t lastFinishedTogether(const Member& member, uint64_t completed) {
  uint64_t last = 0;
  for (const Call* call : member.collectives) {
    if (call->sequence <= completed && synchronizes(*call)) last = call->sequence;
  }
  return last;
}

bool anyOutdated(const Job& job) {
  const auto outdated = [](const Member& member) {
    return member.membership->from_start && member.membership->to_end && !member.current;
  };
  return std::ranges::any_of(job.communicators,
                             [&](const Communicator& one) { return std::ranges::any_of(one.members, outdated); });
}

}  // namespace

// A broken link can leave one collective unfinished on some ranks only. But then no peer finishes a later one.
std::optional<Candidate> leftBehind(const StalledJob& stall, bool timedOut) {
  const Job& job = stall.job;
  const auto completed = [](const Member& member) {
    return member.current ? member.membership->completed.value_or(0) : 0;
  };
  std::set<size_t> behind;
  Candidate finding{.id = "rank-behind"_cause, .basis = Basis::CallRecords};
  for (const Communicator& communicator : job.communicators) {
    const Member& leader = *std::ranges::max_element(communicator.members, {}, completed);
    for (const Member& member : communicator.members) {
      const auto first = std::ranges::find_if(member.collectives, &Call::outstanding);
      if (!member.current || first == member.collectives.end()) continue;
      if (lastFinishedTogether(member, completed(leader)) <= (*first)->sequence) continue;
      constexpr size_t kMostShown = 4;
      if (!behind.insert(member.process).second || behind.size() > kMostShown) continue;
      finding.evidence.push_back(fmt::format(
          "rank {} shows collective {}{} [{}] as unfinished, but rank {} has finished collective {}", member.rank,
          (*first)->sequence, job.where(communicator), withNote(**first), leader.rank, completed(leader)));
    }
  }
  // In a job that is running, a dump that was merely taken earlier looks the same.
  if (behind.empty() || (!timedOut && (2 * behind.size() > job.processes.size() || anyOutdated(job))))
    return std::nullopt;
  const std::vector<size_t> processes(behind.begin(), behind.end());
  finding.title =
      job.nameOf(processes) + " fell behind: calls that the other ranks finished long ago are unfinished there";
  job.blame(finding, processes);
  return finding;
}

}  // namespace ncclprobe::diagnosis::calls
