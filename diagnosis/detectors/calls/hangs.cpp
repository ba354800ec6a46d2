// Why a job stands still. Waits are followed to their root, so that nobody is blamed for waiting.
#include <fmt/core.h>

#include <set>

#include "diagnosis/detectors/calls/waits.hpp"
#include "diagnosis/detectors/live/sampled_job.hpp"
#include "diagnosis/detectors/logs/reading.hpp"
#include "diagnosis/next_commands.hpp"
#include "knowledge/sign.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis::calls {
namespace {

using Kind = SyncPoint::Kind;
using Answer = std::optional<Candidate>;

constexpr size_t kMostWaitsShown = 6;

void addWaits(const StalledJob& stall, const std::vector<const SyncPoint*>& points, Candidate& finding) {
  for (size_t index = 0; index < std::min(points.size(), kMostWaitsShown); ++index) {
    std::string line = stall.describeWait(*points[index]);
    if (std::ranges::count(finding.evidence, line) == 0) finding.evidence.push_back(std::move(line));
  }
}

Answer frozen(const StalledJob& stall) {
  std::vector<size_t> stopped;
  for (size_t process = 0; process < stall.job.processes.size(); ++process) {
    const std::optional<ProcessDump>& dump = stall.record(process).native_stack;
    if (dump && !dump->threads.empty() && dump->threads.front().state == "T") stopped.push_back(process);
  }
  if (stopped.empty() || stopped.size() == stall.job.processes.size()) return std::nullopt;
  Candidate finding{.id = "rank-frozen"_cause,
                    .title = stall.job.nameOf(stopped) + " was stopped by a signal, and the others wait",
                    .evidence = stall.describeState(stopped.front())};
  addWaits(stall, stall.reached, finding);
  stall.job.blame(finding, stopped);
  return finding;
}

/// Whether it waits for nobody: it makes no call, or only calls that all ranks have made.
bool isFree(const StalledJob& stall, size_t process) {
  const auto open = [&](size_t point) { return stall.waits.points[point].allArrived(); };
  return !stall.isStalled(process) && std::ranges::all_of(stall.waits.points_of[process], open);
}

std::string noPartner(const StalledJob& stall, const SyncPoint& point) {
  return fmt::format("{} waits in {}, but {} has made no matching {}", stall.job.nameOf(point.waiters),
                     stall.nameOf(point), stall.job.nameOf(point.missing),
                     point.call->function == Function::Send ? "receive" : "send");
}

Answer absent(const StalledJob& stall) {
  std::vector<bool> free(stall.job.processes.size());
  for (size_t process = 0; process < free.size(); ++process) free[process] = isFree(stall, process);
  std::set<size_t> roots;
  std::set<size_t> partners;
  std::vector<const SyncPoint*> points;
  for (const SyncPoint* point : stall.reached) {
    std::vector<size_t> own = point->missing;
    std::erase_if(own, [&](size_t process) { return !free[process]; });
    if (own.empty()) continue;
    roots.insert(own.begin(), own.end());
    partners.insert(point->waiters.begin(), point->waiters.end());
    points.push_back(point);
  }
  if (points.empty()) return std::nullopt;
  std::stable_partition(points.begin(), points.end(),
                        [](const SyncPoint* point) { return point->kind != Kind::Transfer; });
  const SyncPoint& point = *points.front();
  std::vector<size_t> here = point.missing;
  std::erase_if(here, [&](size_t process) { return !free[process]; });

  const bool unmatched = point.kind == Kind::Transfer && partners.size() == 1;
  Candidate finding{.id = unmatched ? "send-unmatched"_cause : "rank-absent"_cause,
                    .evidence = stall.describeState(here.front())};
  finding.title = point.kind == Kind::Transfer
                      ? noPartner(stall, point)
                      : fmt::format("{} never arrived at {}", stall.job.nameOf(here), stall.nameOf(point));
  if (roots.size() > here.size()) finding.title += fmt::format("; in all, {} ranks are absent", roots.size());
  finding.evidence.insert(finding.evidence.begin(), stall.describeWait(point));
  addWaits(stall, stall.reached, finding);
  if (stall.record(here.front()).captured_calls > 0) {
    finding.caveat = "it uses CUDA graphs, whose replays are not seen: it may be waiting in one";
    finding.confidence = Confidence::Suspect;
    finding.settle = "ncclprobe watch -- COMMAND    # run it again with CUDA graphs turned off";
  }
  stall.job.blame(finding, {roots.begin(), roots.end()});
  return finding;
}

/// A rank's oldest unfinished call is held back by work that is not NCCL's.
Answer stuckKernel(const StalledJob& stall) {
  std::vector<size_t> stuck;
  for (size_t process = 0; process < stall.job.processes.size(); ++process) {
    const std::vector<Call>& calls = stall.record(process).calls;
    const auto oldest = std::ranges::find_if(calls, &Call::outstanding);
    if (oldest != calls.end() && oldest->held_back && stall.isStalled(process)) stuck.push_back(process);
  }
  if (stuck.empty()) return std::nullopt;
  Candidate finding{.id = "kernel-stuck"_cause,
                    .title = fmt::format(
                        "{} has GPU work of its own that does not end, and that holds back {}", stall.job.nameOf(stuck),
                        stall.nameOf(stall.waits.points[stall.waits.points_of[stuck.front()].front()])),
                    .evidence = stall.describeState(stuck.front())};
  if (stuck.size() == stall.job.processes.size() || stall.record(stuck.front()).captured_calls > 0) {
    finding.confidence = Confidence::Suspect;
    finding.caveat = "that work may be communication that was not recorded, as in a CUDA graph or another library";
  }
  addWaits(stall, stall.reached, finding);
  stall.job.blame(finding, stuck);
  return finding;
}

/// Lists, for each sync point of a cycle, those of its waiters that hold up the one before it.
std::vector<std::vector<size_t>> sidesOf(const std::vector<const SyncPoint*>& cycle) {
  std::vector<std::vector<size_t>> sides;
  const SyncPoint* before = cycle.back();
  for (const SyncPoint* point : cycle) {
    const std::set<size_t> waiters(point->waiters.begin(), point->waiters.end());
    std::erase_if(sides.emplace_back(before->blockers()), [&](size_t process) { return !waiters.contains(process); });
    before = point;
  }
  return sides;
}

/// Calls in different streams may run side by side, whatever their order.
bool mayOverlap(const StalledJob& stall, const SyncPoint& point) {
  if (!point.missing.empty()) return false;
  std::set<uint64_t> streams;
  for (const Call& call : stall.record(point.queued.front()).calls) {
    if (call.outstanding()) streams.insert(call.stream);
  }
  return streams.size() > 1;
}

Answer waitCycle(const StalledJob& stall) {
  const std::vector<const SyncPoint*> cycle = stall.waits.cycleFrom(stall.stalled);
  if (cycle.empty()) return std::nullopt;
  std::vector<std::vector<size_t>> sides = sidesOf(cycle);
  std::vector<size_t> all;
  for (const std::vector<size_t>& side : sides) all.insert(all.end(), side.begin(), side.end());
  Candidate finding{.id = "deadlock"_cause};
  addWaits(stall, cycle, finding);

  const auto lacksPartner = [](const SyncPoint* point) {
    return point->kind == Kind::Transfer && !point->missing.empty();
  };
  const auto unmatched = std::ranges::find_if(cycle, lacksPartner);
  if (unmatched != cycle.end() && (cycle.size() <= 2 || !std::ranges::all_of(cycle, lacksPartner))) {
    finding.id = "send-unmatched"_cause;
    finding.title = noPartner(stall, **unmatched) + ", and waits elsewhere";
    stall.job.blame(finding, {(*unmatched)->waiters.front(), (*unmatched)->missing.front()});
    return finding;
  }
  if (cycle.size() == 2) {
    const size_t odd = sides[1].size() < sides[0].size() ? 1 : 0;
    finding.title = fmt::format("deadlock from the order of calls: {} began with {}, but {} with {}",
                                stall.job.nameOf(cycle[odd]->waiters), stall.nameOf(*cycle[odd]),
                                stall.job.nameOf(cycle[1 - odd]->waiters), stall.nameOf(*cycle[1 - odd]));
    if (sides[0].size() != sides[1].size() && !sides[odd].empty()) all = sides[odd];
  } else {
    finding.title = fmt::format("deadlock: {} wait for each other in a circle of {}", stall.job.nameOf(all),
                                counted(cycle.size(), "call"));
  }
  if (std::ranges::any_of(cycle, [&](const SyncPoint* point) { return mayOverlap(stall, *point); }))
    finding.caveat = "the calls are in different streams, so they block each other only if the GPU runs them in turn";
  stall.job.blame(finding, all);
  return finding;
}

Answer unrecorded(const StalledJob& stall) {
  const auto found = std::ranges::find_if(
      stall.reached, [](const SyncPoint* point) { return !point->unrecorded.empty() || point->unnamed > 0; });
  if (found == stall.reached.end()) return std::nullopt;
  const SyncPoint& point = **found;
  const size_t count = point.unrecorded.size() + point.unnamed;
  // Every process that enters init leaves a record, but dumps and logs get lost.
  const bool sure = point.kind == Kind::Init;
  if (!sure && count > stall.job.processes.size()) return std::nullopt;
  Candidate finding{.id = "rank-absent"_cause,
                    .confidence = sure ? Confidence::Likely : Confidence::Suspect,
                    .ranks = sortedSet(point.unrecorded)};
  const std::string who = point.unnamed > 0 ? counted(count, "rank") : describeRanks(finding.ranks);
  finding.title = sure ? fmt::format("{} never arrived at {}", who, stall.nameOf(point))
                       : fmt::format("{} left no record, and the others wait in {}", who, stall.nameOf(point));
  addWaits(stall, {&point}, finding);
  finding.evidence.push_back(
      sure ? "it may never have started, have ended, or be busy before that call; or its host was not recorded"
           : "it may have died, been busy or made another call; or its record was not given");
  finding.fix = "read that rank's own output, and dmesg on its host";
  if (!sure) finding.settle = kWatchJob;
  return finding;
}

/// Describes a hang in which no rank is missing, or in which the records do not tell.
Candidate inNccl(const StalledJob& stall, const std::string& recording) {
  const auto full = std::ranges::find_if(stall.reached, &SyncPoint::allArrived);
  const bool told = full != stall.reached.end() && std::ranges::none_of(stall.reached, &SyncPoint::unclear);
  const SyncPoint& point = told ? **full : *stall.reached.front();
  Candidate finding{.id = "nccl-hang"_cause, .confidence = Confidence::Suspect};
  addWaits(stall, {&point}, finding);
  addWaits(stall, stall.reached, finding);
  if (!told) {
    finding.title =
        "the job hangs in " + stall.nameOf(point) + ", and these records do not show whether all ranks called it";
    finding.fix = "gather the records of all ranks, taken at the same time";
    finding.settle = kAnalyzeFolders;
    return finding;
  }
  const int size = stall.job.communicators[point.communicator].size;
  const bool all = point.kind != Kind::Transfer && std::ssize(point.waiters) == size;
  const std::string called = point.kind == Kind::Transfer ? stall.nameOf(point) + " has its matching call"
                                                          : "all ranks have called " + stall.nameOf(point);
  finding.title = fmt::format("{}, but {}: suspect the {}", called,
                              all ? "none has finished it" : "it does not finish on " + stall.job.nameOf(point.waiters),
                              point.call == nullptr ? "network" : "transport");
  finding.fix = "the ranks' calls match, so test the paths between their GPUs; ncclprobe tries each transport";
  finding.settle = stall.job.launchLine("ncclprobe", "tests the job's GPUs and NCCL");
  if (!recording.empty() && point.call != nullptr && stall.job.source <= CallSource::Profiler)
    finding.settle =
        stall.job.launchLine("ncclprobe replay " + shellQuote(recording), "runs these calls without the program");
  finding.basis = Basis::CallRecords;
  return finding;
}

Answer culprit(const StalledJob& stall) {
  Answer verdict = diedFirst(stall);
  for (auto judge : {frozen, absent, stuckKernel, waitCycle, unrecorded}) {
    if (!verdict && !stall.stalled.empty()) verdict = judge(stall);
  }
  if (verdict) verdict->basis = Basis::CallRecords;
  return verdict;
}

Answer judgeRecording(const Evidence& evidence, const Job& job) {
  const StalledJob stall = stalledJobOf(job, true);
  const Answer verdict = culprit(stall);
  return verdict || stall.stalled.empty() ? verdict : inNccl(stall, evidence.calls->recording);
}

/// PyTorch dumps on a timeout or an error, but also on request, and a dump does not say when it was written.
Answer judgeDumps(const Evidence& evidence, const Job& job) {
  const StalledJob stall = stalledJobOf(job, false);
  if (stall.stalled.empty()) return std::nullopt;
  const bool timedOut = (evidence.logs && knowledge::has(*evidence.logs, "timeout")) ||
                        std::ranges::any_of(job.processes, [](const Process& one) { return one.record->stalled; });
  const Answer behind = leftBehind(stall, timedOut);
  Candidate finding = behind ? *behind : culprit(stall).value_or(inNccl(stall, ""));
  if (timedOut) return finding;
  if (finding.id == "nccl-hang"_cause && std::ranges::any_of(stall.reached, &SyncPoint::unclear)) {
    finding.severity = Severity::Info;
    finding.title = "calls were unfinished, but the dumps show no timeout and were taken at different times";
  }
  finding.confidence = Confidence::Suspect;
  finding.caveat = "the dumps show no timeout: if the job was still running when they were taken, this is not a fault";
  if (finding.settle.empty()) finding.settle = "ncclprobe analyze DUMPS LOG    # reads the job's output with the dumps";
  return finding;
}

/// A killed process loses the end of its output, so a log that is behind is only ever a suspicion.
Answer judgeLogs(const Evidence& evidence, const Job& job) {
  const StalledJob stall = stalledJobOf(job, false);
  Answer verdict = absent(stall);
  // A process with several GPUs seems to wait for itself if its log stops inside a group.
  if (!verdict && stall.waits.cycleFrom(stall.stalled).size() > 1) verdict = waitCycle(stall);
  if (!verdict || !evidence.logs) return std::nullopt;
  for (const WatchdogReport& report : evidence.logs->watchdogs) {
    const auto blamed = [&](int rank) { return std::ranges::binary_search(verdict->ranks, rank); };
    if (report.timed_out && verdict->id == "rank-absent"_cause && std::ranges::any_of(report.seen.ranks, blamed))
      return std::nullopt;
  }
  verdict->confidence = Confidence::Suspect;
  verdict->settle = kWatchJob;
  verdict->basis = Basis::CallRecords;
  if (!logs::stallOf(*evidence.logs) && !logs::has(*evidence.logs, "interrupted")) {
    verdict->severity = Severity::Info;
    verdict->title = "if the job hung and the log is complete: " + verdict->title;
  }
  return verdict;
}

Answer judgeRecords(const Evidence& evidence) {
  for (const Job& job : jobsOf(evidence)) {
    Answer verdict = job.source == CallSource::CollLines        ? judgeLogs(evidence, job)
                     : job.source == CallSource::FlightRecorder ? judgeDumps(evidence, job)
                                                                : judgeRecording(evidence, job);
    if (verdict) return verdict;
    if (job.source == CallSource::Recorder && !job.partial) break;  // It saw more than any dump or log.
  }
  return std::nullopt;
}

/// Whether the samples' finding should replace the records'. Records show the calls better, but only samples show the
/// links and the state of the processes.
bool saysMore(const Candidate& sampled, const Candidate& recorded) {
  const bool sameRanks = sampled.ranks == recorded.ranks;
  if (sampled.severity != Severity::Error) return false;
  if (sampled.id == "link-stuck"_cause || sampled.id == "rank-frozen"_cause)
    return recorded.id != "rank-crashed"_cause && !(sampled.id == recorded.id && sameRanks);
  if (sampled.id == "kernel-stuck"_cause && sameRanks)
    return recorded.id == "rank-absent"_cause || recorded.id == "send-unmatched"_cause;
  return recorded.id == "nccl-hang"_cause && sampled.id != "nccl-hang"_cause &&
         sampled.confidence != Confidence::Suspect;
}

bool leadsWithUnexplainedHang(const Candidates& found) {
  return !found.empty() && found.front().id == "nccl-hang"_cause;
}

/// The samples decide, unless Flight Recorder's dumps explain a hang that they cannot.
Candidates judgeAttached(const Evidence& evidence, const Answer& recorded) {
  Candidates found = live::standstills(evidence);
  if (recorded && recorded->id != "nccl-hang"_cause && leadsWithUnexplainedHang(found) &&
      found.front().severity == Severity::Error)
    found.front() = *recorded;
  return found;
}

/// The records decide, unless the samples say more.
Candidates judgeWatched(const Evidence& evidence, Answer recorded) {
  // `watch` looks before its deadline too. What it saw then explains a hang, but does not make one.
  if (!recorded && !evidence.calls->alarmed) return {};
  Candidates found = live::standstills(evidence);
  std::erase_if(found, [](const Candidate& one) { return one.untested; });
  if (recorded && recorded->id == "nccl-hang"_cause && leadsWithUnexplainedHang(found) &&
      !found.front().hosts.empty()) {
    recorded->hosts = found.front().hosts;
    recorded->evidence.insert(recorded->evidence.begin(), found.front().title);
  }
  if (recorded && (found.empty() || !saysMore(found.front(), *recorded))) found = {*recorded};
  if (leadsWithUnexplainedHang(found))
    std::ranges::move(live::unseenInSamples(evidence), std::back_inserter(found.front().evidence));
  return found;
}

}  // namespace

bool waitsForFiles(const Evidence& evidence) {
  if (!evidence.calls || evidence.calls->attached) return false;
  const auto failed = [](const ProcessCalls& one) {
    return isGone(one) && one.exit.value_or(ExitStatus{.code = 1}).failed();
  };
  const std::vector<int> users = live::awaitedFileUsers(evidence);
  if (users.empty() || evidence.calls->exit || std::ranges::any_of(evidence.calls->processes, failed)) return false;
  const Answer recorded = judgeRecords(evidence);
  return !recorded || (!recorded->ranks.empty() && std::ranges::includes(users, recorded->ranks));
}

Candidates hang(const Evidence& evidence) {
  if (!evidence.calls) return {};
  const Answer recorded = waitsForFiles(evidence) ? std::nullopt : judgeRecords(evidence);
  Candidates found = evidence.calls->attached ? judgeAttached(evidence, recorded) : judgeWatched(evidence, recorded);
  for (Candidate& verdict : found) {
    // After a mismatch, a hang or a death is its consequence.
    verdict.ruled_out_by = {"collective-mismatch"};
    if (verdict.untested) verdict.yields = Yields::ToAnyError;
  }
  return found;
}

bool allRanksArrived(const Evidence& evidence) {
  return std::ranges::any_of(hang(evidence), [](const Candidate& found) {
    return found.id == "nccl-hang"_cause && found.basis == Basis::CallRecords;
  });
}

}  // namespace ncclprobe::diagnosis::calls
