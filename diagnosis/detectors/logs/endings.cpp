// How a job ended, and who failed first. None of this needs a signature for the error itself.
#include <fmt/core.h>

#include "base/text.hpp"
#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/calls/watchdog_ranks.hpp"
#include "diagnosis/detectors/logs/reading.hpp"
#include "diagnosis/next_commands.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace logs {
namespace {

/// "rank 3 on gpu07", as far as either is known.
std::string subjectOf(const Sighting& seen) {
  const std::string who = seen.ranks.empty() ? "a process" : describeRanks(seen.ranks);
  return seen.hosts.empty() ? who : who + " on " + describeList(seen.hosts);
}

Candidate about(const LogFacts& logs, const Sighting& seen, std::string title) {
  Candidate finding{
      .title = std::move(title), .evidence = {describe(seen.first)}, .ranks = seen.ranks, .hosts = seen.hosts};
  finding.basis = Basis::LogMessage;
  finding.earlier_faults = faultsBefore(logs, seen.first);
  if (const auto& first = logs.timeline.first_to_fail; first && first->ranks != seen.ranks)
    finding.evidence.push_back(fmt::format("torchrun saw {} fail first", subjectOf(*first)));
  return finding;
}

Candidates applicationError(const LogFacts& logs) {
  const JobEvent* error = ownException(logs);
  if (error == nullptr) return {};
  const std::string what = error->message.empty() ? error->name : error->name + ": " + error->message;
  Candidate finding = about(logs, error->seen, "");
  if (!error->place.empty()) finding.evidence.insert(finding.evidence.begin() + 1, "raised at " + error->place);
  if (finding.earlier_faults > 0 || error->secondary) {
    finding.title = fmt::format("{} raised {}", subjectOf(error->seen), what);
    finding.confidence = Confidence::Suspect;
    finding.fix = "this may only follow from another process's failure; analyze the output of all ranks together";
    finding.settle = kRunWithLog;
    finding.yields = Yields::ToAnyFault;
  } else {
    finding.title =
        fmt::format("{} raised an error of its own, and NCCL is not the cause: {}", subjectOf(error->seen), what);
  }
  return {finding};
}

struct SignalAdvice {
  std::string_view name;
  const char* happened;
  const char* fix;
};

constexpr auto kSignalAdvice = std::to_array<SignalAdvice>({
    {"oom-killer", "was killed because its host or container ran out of memory (OOM)",
     "give the job more RAM (Slurm's --mem, the pod's memory limit), or use fewer data loader workers"},
    {"SIGKILL", "was killed by SIGKILL",
     "most often the host ran out of memory: look for the OOM killer in dmesg -T there, and check the job's memory "
     "limit"},
    {"SIGBUS", "crashed with SIGBUS",
     "most often /dev/shm is full (docker run --shm-size, or --ipc=host); or else a mapped file was changed"},
    {"SIGSEGV", "crashed with SIGSEGV, a segmentation fault",
     "run with PYTHONFAULTHANDLER=1 to see where; libraries built for another PyTorch or CUDA are a common cause"},
    {"SIGILL", "crashed with SIGILL",
     "a library may be built for another CPU; run with PYTHONFAULTHANDLER=1 to see which"},
    {"SIGFPE", "crashed with SIGFPE", "run with PYTHONFAULTHANDLER=1 to see where"},
    {"SIGABRT", "crashed with SIGABRT", "read what that process printed just before it aborted"},
});

/// A process aborts, or is killed, in answer to other errors. Only a crash that follows none of them is a cause.
bool crashIsFallout(const LogFacts& logs, const JobEvent& crash) {
  const Sighting* fault = firstFault(logs);
  const JobEvent* error = ownException(logs);
  if (crash.name == "SIGABRT")
    return fault != nullptr || error != nullptr ||
           hasAny(logs, {"timeout", "store-timeout", "failure", "fallout", "interrupted"});
  if (crash.name == "oom-killer") return false;
  if (fault != nullptr && fault != find(logs, "connect-refused") &&
      (fault != find(logs, "unknown-warning") || has(logs, "error-returned")))
    return true;
  // A peer's death gives NCCL a system error, but hardly one of CUDA.
  const Sighting* failure = find(logs, "failure");
  if (failure != nullptr && has(logs, "cuda-call-failed") && standsBefore(*failure, crash.seen)) return true;
  const Sighting* earlier = earliest(logs, {"timeout", "interrupted"});
  return (earlier != nullptr && standsBefore(*earlier, crash.seen)) ||
         (error != nullptr && !error->secondary && standsBefore(error->seen, crash.seen));
}

Candidates crashed(const LogFacts& logs) {
  const JobEvent* first = nullptr;
  const auto place = [](const JobEvent& event) {
    return std::ranges::find(kSignalAdvice, event.name, &SignalAdvice::name);
  };
  for (const JobEvent& event : logs.timeline.events) {
    if (event.sign != "crash" || crashIsFallout(logs, event)) continue;
    // Of several lines about a death, one that names a signal is preferred, and the OOM killer's most of all.
    if (first == nullptr || event.name == "oom-killer" ||
        (place(*first) >= kSignalAdvice.end() - 1 && place(event) < place(*first)))
      first = &event;
  }
  if (first == nullptr) return {};
  Sighting seen = first->seen;
  for (const JobEvent& event : logs.timeline.events) {
    if (first->name != "oom-killer" || event.name != "SIGKILL" || !seen.ranks.empty()) continue;
    seen.ranks = event.seen.ranks;
    seen.hosts = event.seen.hosts;
  }
  const auto* const advice = place(*first);
  const bool known = advice != kSignalAdvice.end();
  Candidate finding = about(logs, seen, subjectOf(seen) + " " + (known ? advice->happened : "crashed or was killed"));
  if (known) finding.fix = advice->fix;
  finding.yields = Yields::ToObservedFault;
  // No warning leads to the OOM killer, so only an error that a process died of can come before it.
  if (first->name == "oom-killer" && std::ranges::none_of(logs.timeline.events, &JobEvent::explained) &&
      ownException(logs) == nullptr) {
    finding.yields = Yields::Never;
    finding.earlier_faults = finding.place = 0;
  }
  return {finding};
}

Candidates lostPeer(const LogFacts& logs) {
  const Sighting* fault = firstFault(logs);
  if ((fault != nullptr && fault != find(logs, "connect-refused")) || stallOf(logs)) return {};
  const bool remote =
      has(logs, "fallout") && find(logs, "fallout")->first.text.find("network error") != std::string::npos;
  Candidates findings = suspect(logs, {"fallout", "connect-refused"}, Odds::Fair,
                                remote ? "a peer went away or the network failed, and this input does not show why"
                                       : "a peer went away, and this input does not show why");
  const std::vector<int> silent = silentRanks(logs);
  for (Candidate& finding : findings) {
    finding.ranks = silent;
    if (!silent.empty()) finding.title += "; no error comes from " + describeRanks(silent);
    if (const Sighting* seen = find(logs, "fallout"); seen != nullptr && (!seen->hosts.empty() || !seen->ranks.empty()))
      finding.evidence.push_back(subjectOf(*seen) + " noticed it");
    if (showsFailure(logs) || !(logs.timeline.finish || has(logs, "closed"))) continue;
    if (lostPeerWithError(logs)) {
      finding.title = "a process went away after the last step";
      finding.fix = "check that the job's last checkpoint and its results were saved";
    } else {
      finding.severity = Severity::Info;
      finding.title = "NCCL lost its peers after the last step, as it does when ranks exit one by one";
    }
  }
  return yielding(findings, Yields::ToAnyFault);
}

Candidates exited(const LogFacts& logs) {
  const auto& events = logs.timeline.events;
  auto exit =
      std::ranges::find_if(events, [](const JobEvent& event) { return event.sign == "exited" && !event.name.empty(); });
  if (exit == events.end()) exit = std::ranges::find(events, "exited", &JobEvent::sign);
  if (exit == events.end()) return {};
  const Sighting& seen = logs.timeline.first_to_fail ? *logs.timeline.first_to_fail : exit->seen;
  Candidate finding = about(logs, seen,
                            fmt::format("{} {}, and this input does not show why", subjectOf(seen),
                                        exit->name.empty() ? "failed" : "exited with code " + exit->name));
  finding.evidence = {describe(exit->seen.first)};
  finding.fix = "analyze that process's standard error too; its last lines should say why";
  finding.settle = kRunWithLog;
  finding.yields = Yields::ToAnyWarning;
  return {finding};
}

Candidates rankCrashed(const LogFacts& logs) {
  Candidates findings = crashed(logs);
  return findings.empty() ? lostPeer(logs) : findings;
}

Candidates sharedMemoryFull(const LogFacts& logs) {
  const auto crash = std::ranges::find(logs.timeline.events, "SIGBUS", &JobEvent::name);
  if (crash == logs.timeline.events.end() || crashIsFallout(logs, *crash)) return {};
  return {{.confidence = Confidence::Suspect,
           .title = "/dev/shm may be too small, which is the usual reason for SIGBUS",
           .evidence = {describe(crash->seen.first)},
           .settle = kProbeHost,
           .explains = "rank-crashed"_cause}};
}

struct OutsideEnd {
  std::string_view name;
  const char* by;
  bool may_answer_hang;  ///< People do this to a job that has stopped.
  const char* fix = "";
};

/// The first row that a log shows is named, because later rows are ways in which earlier ones end a job.
constexpr auto kOutsideEnds = std::to_array<OutsideEnd>({
    {"time-limit", "the scheduler's time limit", false, "raise the job's time limit, or resume it from a checkpoint"},
    {"node-failure", "the scheduler, because a node failed", true,
     "have the node checked; sinfo -R or its events say why it failed"},
    {"preemption", "preemption", false, "resume the job from a checkpoint"},
    {"requeue", "the scheduler, which requeued it", false, "resume the job from a checkpoint"},
    {"eviction", "the eviction of its pod", false, "kubectl describe pod says what the node was short of"},
    {"hang-up", "SIGHUP, as when its terminal is closed", false,
     "start it in tmux or with setsid; nohup does not protect torchrun"},
    {"ctrl-c", "Ctrl-C", true},
    {"cancellation", "a cancellation through the scheduler", true},
    {"sigterm", "SIGTERM", true},
    {"signal", "a signal", true},
});

/// `clear` says that the job is known to have worked until then.
std::string describeProgress(const Timeline& timeline, bool clear) {
  if (silenceBeforeEnd(timeline) != Silence::Short) {
    return fmt::format(
        "; its last step was {:.0f} minutes earlier, unless the job and the scheduler log in different time zones",
        timeline.seconds_to_end.value_or(0) / 60);
  }
  if (timeline.finish) return ", after its work was done";
  if (timeline.steps == 0) return "; the input shows no steps, so the job may have been working or hung";
  if (!clear) return "; the input does not show whether it was still making steps";
  if (timeline.seconds_to_end) return ", while it was making steps";
  return ", after it had made steps; without time stamps, a hang after the last step would look the same";
}

Candidates endedFromOutside(const LogFacts& logs) {
  const Timeline& timeline = logs.timeline;
  for (const OutsideEnd& end : kOutsideEnds) {
    const auto event = std::ranges::find(timeline.events, end.name, &JobEvent::name);
    if (event == timeline.events.end()) continue;
    Candidate finding =
        note(fmt::format("the job was ended from outside, by {}", end.by), {describe(event->seen.first)});
    finding.fix = end.fix;
    finding.basis = Basis::LogMessage;
    // After a failure, it is the launcher that sends the signal.
    if (showsFailure(logs)) return stallOf(logs) && !end.name.starts_with("sig") ? Candidates{finding} : Candidates{};
    if (timeline.last_step) finding.evidence.push_back("the last step is " + describe(*timeline.last_step));
    const bool wasRunning = timeline.steps > 0 && (timeline.seconds_to_end || !end.may_answer_hang);
    const bool clear = (wasRunning || timeline.finish) && silenceBeforeEnd(timeline) != Silence::Unclear;
    finding.title += describeProgress(timeline, clear);
    if (clear && end.name != "node-failure") return {finding};
    finding.severity = Severity::Warning;
    finding.untested = true;
    finding.settle = probeCommandFor(logs);
    return {finding};
  }
  return {};
}

/// Such an error after the finish line may have cost the job its results. Aborts and segfaults at exit are common.
bool mayHaveCostResults(const JobEvent& event, const std::vector<JobEvent>& all) {
  if (event.sign == "crash") return event.name == "oom-killer" || event.name == "SIGKILL";
  if (event.sign != "timeout" && (event.sign != "exception" || event.secondary)) return false;
  const auto isEnd = [](const JobEvent& other) { return other.sign == "exited" || other.sign == "crash"; };
  return (event.sign == "exception" && event.fatal) || std::ranges::any_of(all, isEnd);
}

Candidate noteOfEvents(const std::string& title, const JobEvent& first, const std::vector<JobEvent>& events) {
  constexpr size_t kMostQuoted = 3;
  Candidate finding = note(fmt::format("{}, first at {}:{}", title, first.seen.first.file, first.seen.first.line),
                           {describe(first.seen.first)});
  for (const JobEvent& event : events) {
    const std::string line = describe(event.seen.first);
    if (finding.evidence.size() < kMostQuoted && std::ranges::count(finding.evidence, line) == 0)
      finding.evidence.push_back(line);
  }
  return finding;
}

Candidates errorsOutlived(const LogFacts& logs) {
  const Timeline& timeline = logs.timeline;
  Candidates notes;
  if (const std::vector<JobEvent>& late = timeline.after_finish; !late.empty()) {
    const char* end = timeline.finish ? "had finished" : "was ended";
    const auto grave = std::ranges::find_if(late, [&](const JobEvent& one) { return mayHaveCostResults(one, late); });
    Candidate& finding = notes.emplace_back(noteOfEvents(fmt::format("errors came after the job {}", end),
                                                         grave == late.end() ? late.front() : *grave, late));
    if (grave != late.end()) {
      finding.severity = Severity::Warning;
      finding.title = fmt::format("after the job {}, {} {}", end, subjectOf(grave->seen),
                                  grave->sign == "timeout" ? "timed out"
                                  : grave->sign == "crash" ? "was killed"
                                                           : "raised " + grave->name);
      finding.fix = "check that its last checkpoint and its results were saved";
    }
  }
  const Sighting* failure = firstError(logs);
  if (!timeline.outlived.empty() && (failure == nullptr || !standsBefore(*failure, timeline.outlived.front().seen)))
    notes.push_back(noteOfEvents("the job went on after an error", timeline.outlived.front(), timeline.outlived));
  return notes;
}

}  // namespace
}  // namespace logs

Detectors endingDetectors() {
  return {logs::inAnalysis("application-error", logs::applicationError),
          logs::inAnalysis("rank-crashed", logs::rankCrashed),
          logs::inAnalysis("rank-crashed", logs::exited),
          logs::inAnalysis("shm-too-small", logs::sharedMemoryFull),
          logs::inAnalysis("ended-from-outside", logs::endedFromOutside),
          logs::inAnalysis("error-outlived", logs::errorsOutlived)};
}

}  // namespace ncclprobe::diagnosis
