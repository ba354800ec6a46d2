#include "repro/bisect/run_reading.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>

#include "diagnosis/diagnosis.hpp"
#include "evidence/log_scanner.hpp"
#include "evidence/recording.hpp"
#include "knowledge/causes.hpp"
#include "repro/analysis.hpp"
#include "schema/watcher_notes.hpp"

namespace ncclprobe::repro {
namespace {

constexpr size_t kMostMembersLogged = 8;

std::vector<evidence::OwnRecording> recordingsOf(const std::vector<RunRecords>& members) {
  std::vector<evidence::OwnRecording> recordings;
  for (const RunRecords& member : members) {
    evidence::OwnRecording own{std::to_string(recordings.size()), parseNotes(member.notes)};
    for (const std::string& record : member.records) own.records.emplace(own.records.size() + 1, record);
    recordings.push_back(std::move(own));
  }
  return recordings;
}

/// The output of a job that stands still says nothing, and may be full of warnings that it has survived.
std::optional<LogFacts> logsOfFailure(const std::vector<RunRecords>& members, const JobCalls& job) {
  if (!job.exit || !job.exit->failed()) return std::nullopt;
  evidence::LogScanner scanner;
  for (size_t member = 0; member < members.size(); ++member) {
    scanner.read(fmt::format("task-{}.out", member), members[member].output);
    scanner.read(fmt::format("task-{}.nccl.log", member), members[member].nccl_log);
  }
  return scanner.finish();
}

void addNcclLogs(Trial& trial, const std::vector<RunRecords>& members,
                 const std::vector<evidence::OwnRecording>& recordings, const Evidence& evidence) {
  std::map<std::pair<std::string, int>, int> ranks;
  for (const ProcessCalls& process : evidence.calls->processes)
    ranks[{process.host, process.pid}] =
        process.rank.value_or(process.memberships.empty() ? 0 : process.memberships[0].rank);
  std::map<int, evidence::LogDigest> digests;
  for (size_t member = 0; member < members.size(); ++member) {
    const WatcherNotes& notes = recordings[member].notes;
    int rank = 0;
    for (int record = 1; const evidence::LogDigest& digest : members[member].digests) {
      const auto process = std::ranges::find(notes.processes, record++, &ProcessNotes::record);
      if (process != notes.processes.end()) rank = std::max(0, ranks[{notes.host, process->pid}]);
      evidence::LogDigest& sum = digests[rank];
      sum.transports.insert(digest.transports.begin(), digest.transports.end());
      sum.networks.insert(digest.networks.begin(), digest.networks.end());
      sum.warnings.insert(sum.warnings.end(), digest.warnings.begin(), digest.warnings.end());
    }
  }
  for (const auto& [rank, digest] : digests) trial.spec.ranks.push_back(rank);
  evidence::addDigests(trial, [&](int rank) { return digests.at(rank); });
}

size_t countUnseenRanks(const JobCalls& job) {
  std::map<std::string, std::pair<int, int>> sizeAndSeen;
  for (const ProcessCalls& process : job.processes) {
    for (const Membership& membership : process.memberships) {
      if (membership.id.empty() || membership.creation != Creation::Returned) continue;
      sizeAndSeen[membership.id].first = membership.size;
    }
  }
  const auto inCreation = [](const Membership& one) { return one.id.empty(); };
  for (const ProcessCalls& process : job.processes) {
    if (std::ranges::any_of(process.memberships, inCreation)) return 0;  // That may be any of them.
    for (const Membership& membership : process.memberships) ++sizeAndSeen[membership.id].second;
  }
  int most = 0;
  for (const auto& [id, counts] : sizeAndSeen) most = std::max(most, counts.first - counts.second);
  return most;
}

bool anyProcess(const JobCalls& job, bool (*test)(const ProcessCalls&)) {
  return std::ranges::any_of(job.processes, test);
}

bool neverCreated(const ProcessCalls& process) {
  return std::ranges::any_of(process.memberships,
                             [](const Membership& one) { return one.creation != Creation::Returned; });
}

/// A fault of memory may lie in NCCL or in a plugin. Any other death is the job's, unless NCCL complained.
bool faulted(const ProcessCalls& process) {
  return process.exit && (process.exit->signal == SIGSEGV || process.exit->signal == SIGBUS);
}

bool isOwnFault(const Finding& leading, const Trial& trial, const JobCalls& job) {
  if (leading.scope == Scope::Application || knowledge::isAbout(leading, "rank-frozen")) return true;
  const auto ofItsOwn = [](const RankLine& line) { return !knowledge::shows(line.signs, {"fallout"}); };
  return knowledge::isAbout(leading, "rank-crashed") && std::ranges::none_of(trial.warnings, ofItsOwn) &&
         !anyProcess(job, faulted);
}

std::string transportOfStall(const Finding& leading, const Trial& trial) {
  if (knowledge::isAbout(leading, "link-stuck")) return trial.uses("NET/Socket") ? "" : "in-ib";
  const bool insideHost = !trial.uses("NET/") || !leading.hosts.empty();
  if (!knowledge::isAbout(leading, "nccl-hang") || !insideHost) return "";
  return trial.uses("P2P/") ? "in-p2p" : trial.uses("SHM/") ? "in-shm" : "";
}

/// A scheduler, a person or the kernel sends these, and the job's own errors do not.
bool endedFromOutside(const JobCalls& job) {
  const int signal = job.exit.value_or(ExitStatus{}).signal;
  return signal == SIGTERM || signal == SIGKILL || signal == SIGINT || signal == SIGHUP || signal == SIGUSR1 ||
         signal == SIGUSR2;
}

void addFailure(RunReading& reading, Seconds waited) {
  const JobCalls& job = *reading.report.evidence.calls;
  const Finding& leading = reading.report.verdict.findings.front();
  Trial& trial = reading.trial;
  trial.outcome = waited > Seconds(0) ? Outcome::Hang : anyProcess(job, faulted) ? Outcome::Crash : Outcome::Error;
  const Step at{.activity = anyProcess(job, neverCreated) ? Activity::Init : Activity::Collective,
                .phase = Phase::Enqueued};
  trial.incident = {.stage = Stage::Command,
                    .outcome = trial.outcome,
                    .at = at,
                    .groups = {{.step = at, .message = leading.title, .ranks = trial.spec.ranks}},
                    .waited_seconds = waited.count()};
  reading.own_fault = isOwnFault(leading, trial, job);
  reading.stalled_in = transportOfStall(leading, trial);
}

}  // namespace

RunReading readRun(const std::vector<RunRecords>& members, Seconds waited) {
  const std::vector<evidence::OwnRecording> recordings = recordingsOf(members);
  Evidence evidence;
  const JobCalls& job = evidence.calls.emplace(evidence::mergeRecordings(recordings));
  evidence.logs = logsOfFailure(members, job);
  RunReading reading{.unseen_ranks = countUnseenRanks(job)};
  addNcclLogs(reading.trial, members, recordings, evidence);
  reading.report = makeReport(std::move(evidence), false);
  const JobCalls& seen = *reading.report.evidence.calls;
  if (reading.report.verdict.status == Status::Failed && (waited > Seconds(0) || !endedFromOutside(seen))) {
    addFailure(reading, waited);
  } else if (!seen.sawNccl()) {
    reading.trial = {.outcome = Outcome::NotApplicable, .note = "it made no NCCL call"};
  } else if (seen.exit && seen.exit->failed()) {
    reading.trial = {.outcome = Outcome::NotApplicable, .note = "it ended with " + describe(*seen.exit)};
  }

  for (size_t member = 0; member < members.size(); ++member) {
    std::set<std::string> hosts;
    for (const ProcessSample& sample : recordings[member].notes.samples) {
      if (!sample.remote) hosts.insert(sample.host);
    }
    if (hosts.empty()) hosts.insert(recordings[member].notes.host);
    reading.hosts.emplace_back(hosts.begin(), hosts.end());
    const bool failed = recordings[member].notes.exit.value_or(ExitStatus{}).failed();
    if (reading.logs.size() >= 2 * kMostMembersLogged * (failed ? 2 : 1)) continue;
    reading.logs.push_back({fmt::format("task-{}.out", member), members[member].output});
    reading.logs.push_back({fmt::format("task-{}.nccl.log", member), members[member].nccl_log});
  }
  return reading;
}

}  // namespace ncclprobe::repro
