// What a report shows of a user's job: each rank's state and last calls, and who waits for whom.
#include <fmt/core.h>

#include <set>
#include <span>

#include "base/text.hpp"
#include "diagnosis/detectors/calls/waits.hpp"
#include "diagnosis/detectors/live/sampled_job.hpp"
#include "diagnosis/diagnosis.hpp"

namespace ncclprobe::diagnosis {
namespace {

constexpr size_t kShownCalls = 12;
constexpr size_t kShownRanks = 64;
constexpr size_t kShownWaits = 64;

std::string stateOf(const ProcessSample& sample) {
  if (sample.state == ProcessState::Silent) return "does not answer";
  if (sample.state != ProcessState::Running) return name(sample.state);
  if (sample.moved) return "moving";
  if (!sample.doing) return "not moving";
  if (sample.doing == Doing::Other) return "outside NCCL";
  return sample.doing == Doing::WaitsForGpu ? "waits for its GPU"
                                            : "in " + (sample.collective.empty() ? "NCCL" : sample.collective);
}

RecentCall recentCall(const Call& call, const std::string& within) {
  const std::string number =
      call.sequence == 0 || isTransfer(call.function) ? "" : fmt::format("collective {}", call.sequence);
  return {name(call.function),
          describe(call) + (number.empty() && within.empty() ? "" : ", " + (number.empty() ? "call" : number) + within),
          call.state == CallState::Completed, call.outstanding()};
}

void addSamples(const live::SampledJob& job, JobActivity& activity) {
  for (size_t process = 0; process < job.processes.size(); ++process) {
    const ProcessSample& sample = job[process];
    activity.ranks.push_back({job.ranks[process], sample.host, sample.pid, stateOf(sample), sample.place});
  }
  for (auto one = job.communicators.rbegin(); one != job.communicators.rend(); ++one) {
    uint64_t least = UINT64_MAX;
    for (const auto& [rank, member] : one->members) least = std::min(least, member.own->allLaunched());
    for (const auto& [rank, member] : one->members) {
      for (Call call : member.own->calls) {
        if (call.sequence > least && job.isStill(member.process) && calls::synchronizes(call))
          call.state = CallState::Returned;
        activity.ranks[member.process].calls.push_back(recentCall(call, job.within(*one)));
      }
    }
  }
  for (const live::Wait& wait : live::waitsIn(job))
    activity.waits.push_back({job.ranksOf(wait.waiters), job.ranksOf(wait.awaited), wait.text});
}

/// Records know each call and its end, so they replace what the samples gave.
void addRecords(const calls::Job& job, JobActivity& activity) {
  std::map<std::pair<std::string, int>, size_t> known;
  for (size_t index = 0; index < activity.ranks.size(); ++index)
    known[{activity.ranks[index].host, activity.ranks[index].pid}] = index;
  for (const calls::Process& process : job.processes) {
    const ProcessCalls& record = *process.record;
    const auto [place, added] = known.try_emplace({record.host, record.pid}, activity.ranks.size());
    if (added) activity.ranks.push_back({.host = record.host, .pid = record.pid, .state = "running"});
    RankActivity& rank = activity.ranks[place->second];
    rank.rank = process.rank;
    if (calls::isGone(record)) rank.state = record.exit ? "ended with " + describe(*record.exit) : "gone";
    if (record.stalled && (rank.state == "moving" || rank.state == "running")) rank.state = "not moving";
    rank.calls.clear();
    // A rank may have run far ahead of the call that it waits in.
    const size_t oldest = std::ranges::find_if(record.calls, &Call::outstanding) - record.calls.begin();
    for (const Call& call : std::span(record.calls).first(std::min(record.calls.size(), oldest + kShownCalls / 3))) {
      const auto index = process.memberIndexOf(call.communicator);
      if (&call - record.calls.data() + kShownCalls >= oldest)
        rank.calls.push_back(recentCall(call, index ? job.where(job.communicators[index->communicator]) : ""));
    }
  }
  const calls::StalledJob stall = calls::stalledJobOf(job, true);
  std::vector<RankWait> waits;
  for (const calls::SyncPoint* point : stall.reached)
    waits.push_back({job.ranksOf(point->waiters), job.ranksOf(point->blockers()), stall.describeWait(*point)});
  if (std::ranges::any_of(waits, [](const RankWait& wait) { return !wait.awaited.empty(); })) activity.waits.clear();
  activity.waits.insert(activity.waits.begin(), waits.begin(), waits.end());
}

std::string summaryOf(const live::SampledJob& job, size_t jobs) {
  const size_t moved = job.where([&](size_t one) { return job[one].moved; }).size();
  if (moved < job.processes.size()) return "the job is at work, though not all of its ranks are moving";
  return fmt::format("the job is moving: {} made progress{}",
                     moved == 1 ? "its one process here" : fmt::format("all {} ranks that were read", moved),
                     jobs > 1 ? fmt::format(", in the largest of {} jobs", jobs) : "");
}

}  // namespace

std::optional<JobActivity> describeJob(const Evidence& evidence, const Verdict& verdict) {
  JobActivity activity;
  const std::vector<live::SampledJob> sampled = live::sampledJobsOf(evidence);
  if (!sampled.empty()) addSamples(sampled.front(), activity);
  if (!sampled.empty() && evidence.calls->attached) activity.summary = summaryOf(sampled.front(), sampled.size());
  for (const calls::Job& job : calls::jobsOf(evidence)) {
    if (job.source <= CallSource::Profiler) addRecords(job, activity);
  }
  if (activity.ranks.empty()) return std::nullopt;

  const std::vector<int> blamed = verdict.findings.empty() ? std::vector<int>() : verdict.findings.front().ranks;
  const std::set<int> culprits(blamed.begin(), blamed.end());
  std::ranges::sort(activity.ranks, {},
                    [&](const RankActivity& one) { return std::pair(!culprits.contains(one.rank), one.rank); });
  activity.ranks.resize(std::min(activity.ranks.size(), kShownRanks));
  std::ranges::sort(activity.ranks, {}, &RankActivity::rank);
  for (RankActivity& rank : activity.ranks)
    rank.calls.erase(rank.calls.begin(),
                     rank.calls.end() - static_cast<ptrdiff_t>(std::min(rank.calls.size(), kShownCalls)));
  activity.waits.resize(std::min(activity.waits.size(), kShownWaits));
  return activity;
}

}  // namespace ncclprobe::diagnosis
