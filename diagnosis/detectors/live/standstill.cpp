// Why a running job stands still. Waits are followed to their root, so that nobody is blamed for waiting.
#include <fmt/core.h>

#include <functional>

#include "base/text.hpp"
#include "diagnosis/detectors/live/wait_graph.hpp"
#include "diagnosis/next_commands.hpp"
#include "diagnosis/setting_differences.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis::live {
namespace {

using Answer = std::optional<Candidate>;

constexpr size_t kMostWaitLines = 4;
/// A rank that has been away for less than this may only be late.
constexpr double kLongAbsence = 10;

std::string attachForLonger(const SampledJob& job) {
  return fmt::format("ncclprobe attach --stall-timeout 60{}{}    # looks again, for a minute",
                     job.attach_target.empty() ? "" : " ", job.attach_target);
}

/// Tells whether its GPU has done a part of an unfinished network operation, and so runs a kernel of NCCL's.
bool hasBegunCall(const ProcessSample& sample) {
  return std::ranges::any_of(sample.communicators, [](const CommunicatorSample& own) {
    return std::ranges::any_of(own.operations, [&](const NetworkOperation& one) {
      return (one.send ? one.sender : one.receiver) == own.rank && (one.send ? one.transmitted : one.done) > 0;
    });
  });
}

class Standstill {
 public:
  explicit Standstill(const SampledJob& job) : job_(job), graph_(job) {}

  [[nodiscard]] Answer judge() const {
    for (const auto step :
         {&Standstill::notRunning, &Standstill::mismatch, &Standstill::ncclError, &Standstill::links,
          &Standstill::pause, &Standstill::absent, &Standstill::stuckKernel, &Standstill::inAnotherCall,
          &Standstill::circle, &Standstill::unread, &Standstill::withheldSend, &Standstill::inNccl}) {
      if (Answer answer = (this->*step)()) return answer;
    }
    return nobodyWaits();
  }

 private:
  [[nodiscard]] std::string at(size_t process) const {
    return job_[process].place.empty() ? "" : " at " + job_[process].place;
  }

  /// Adds the waits, those for the culprits first, and where the first culprit is.
  [[nodiscard]] Candidate explained(Candidate finding, const Processes& culprits) const {
    std::vector<const Wait*> waits;
    for (const Wait& wait : graph_.waits()) waits.push_back(&wait);
    const auto rest = std::stable_partition(waits.begin(), waits.end(), [&](const Wait* wait) {
      return !culprits.empty() && std::ranges::count(wait->awaited, culprits.front()) > 0;
    });
    std::vector<std::string> lines;
    for (size_t index = 0; index < std::min(waits.size(), kMostWaitLines); ++index) lines.push_back(waits[index]->text);
    if (lines.empty() && !graph_.blocked().empty()) lines.push_back(describeBlocked(graph_.blocked()));
    const std::vector<std::string> state =
        culprits.empty() ? std::vector<std::string>() : job_.describeState(culprits.front());
    const bool leads = !lines.empty() && (rest != waits.begin() || waits.empty());
    lines.insert(lines.begin() + (leads ? 1 : 0), state.begin(), state.end());
    finding.evidence.insert(finding.evidence.end(), lines.begin(), lines.end());
    job_.blame(finding, culprits);
    return finding;
  }

  [[nodiscard]] std::string describeBlocked(const Processes& some) const {
    const ProcessSample& first = job_[some.front()];
    const std::string what = !first.collective.empty()           ? "in " + first.collective
                             : first.doing == Doing::WaitsForGpu ? "for the GPU"
                                                                 : "in NCCL";
    return fmt::format("{} {}{}", job_.withVerb(some, "waits", "wait"), what, at(some.front()));
  }

  [[nodiscard]] Answer notRunning() const {
    const auto in = [&](ProcessState state) {
      return job_.where([&](size_t one) { return job_[one].state == state; });
    };
    const Processes stopped = in(ProcessState::Stopped);
    if (stopped.size() == job_.processes.size()) {
      return undecided("rank-frozen", "all the processes that were read are stopped, as when a job is suspended",
                       stopped);
    }
    if (!stopped.empty())
      return explained(
          {.id = "rank-frozen"_cause,
           .title = job_.withVerb(stopped, "is", "are") + " stopped, by a signal, a debugger or a frozen cgroup"},
          stopped);
    const Processes gone = in(ProcessState::Gone);
    const Processes lost = gone.empty() ? in(ProcessState::Silent) : gone;
    if (lost.empty()) return std::nullopt;
    const CauseId cause = gone.empty() ? "rank-frozen"_cause : "rank-crashed"_cause;
    const std::string title =
        gone.empty()
            ? job_.withVerb(lost, "does", "do") + " not answer NCCL's RAS: frozen, gone, or cut off from the network"
            : job_.withVerb(lost, "is", "are") + " gone, and the others have stopped making progress";
    // The ranks of a healthy job end at different times, so a missing rank is a fault only if another waits.
    const auto idle = [&](size_t one) { return workOf(job_, one).empty(); };
    if (std::ranges::any_of(graph_.blocked(), idle) || !failed().empty())
      return explained({.id = cause, .title = title}, lost);
    const Processes unclear =
        job_.where([&](size_t one) { return job_.isStill(one) && !job_[one].doing && idle(one); });
    if (unclear.empty() || !job_.where(std::not_fn(idle)).empty()) return std::nullopt;
    // A thread that waits for its GPU spins.
    const bool spins = std::ranges::any_of(unclear, [&](size_t one) { return usesCpu(job_[one]); });
    return spins || job_.long_enough ? explained(withDoubt({.id = cause, .title = title}, false), lost)
                                     : undecided(cause, title, lost);
  }

  [[nodiscard]] Processes failed() const {
    return job_.where([&](size_t one) {
      return job_.isStill(one) && std::ranges::any_of(job_[one].communicators, &CommunicatorSample::error);
    });
  }

  /// After an error a rank's counters are frozen, and look like those of a stuck link.
  [[nodiscard]] Answer ncclError() const {
    constexpr std::array kResults{"",
                                  "ncclUnhandledCudaError",
                                  "ncclSystemError",
                                  "ncclInternalError",
                                  "ncclInvalidArgument",
                                  "ncclInvalidUsage",
                                  "ncclRemoteError"};
    const Processes some = failed();
    if (some.empty()) return std::nullopt;
    const int code = std::ranges::max(job_[some.front()].communicators, {}, &CommunicatorSample::error).error;
    Candidate finding{
        .id = "nccl-error"_cause,
        .title = fmt::format("NCCL has failed on {} with {}, and the job has not ended", job_.nameOf(some),
                             code > 0 && code < std::ssize(kResults) ? kResults.at(code) : "an unknown error"),
        .fix = "read the first NCCL WARN in the output of those ranks; the cause may lie in one of their peers",
        .settle = kAnalyzeOutput};
    if (const Answer links = stuckLinks(job_)) finding.evidence = links->evidence;
    return explained(finding, {});
  }

  [[nodiscard]] Answer mismatch() const { return differentCalls(job_); }
  [[nodiscard]] Answer links() const { return stuckLinks(job_); }

  [[nodiscard]] Answer pause() const {
    if (graph_.blocked().empty()) return std::nullopt;
    Processes ends = graph_.roots();
    if (ends.empty()) ends = graph_.blocked();
    const auto works = [&](size_t one) { return !workOf(job_, one).empty(); };
    if (!std::ranges::all_of(ends, works)) return std::nullopt;
    const std::string title = fmt::format("{}, and {} {}{}", job_.withVerb(graph_.blocked(), "waits", "wait"),
                                          job_.nameOf({ends.front()}), workOf(job_, ends.front()), at(ends.front()));
    const auto progresses = [&](size_t one) { return job_[one].moved || usesFiles(job_[one]); };
    return std::ranges::all_of(ends, progresses)
               ? paused(title)
               : undecided("job-paused", title + ": a kernel is slow, or endless", {});
  }

  [[nodiscard]] Candidate paused(const std::string& title) const {
    Candidate finding = explained(note(title), {});
    finding.id = "job-paused"_cause;
    finding.fix = "attach again later, if the job should have gone on by then";
    return finding;
  }

  /// Makes a finding that is neither an alarm nor a pass.
  [[nodiscard]] Candidate undecided(CauseId cause, const std::string& title, const Processes& some) const {
    return explained({.id = cause,
                      .severity = Severity::Warning,
                      .confidence = Confidence::Suspect,
                      .title = title,
                      .fix = "attach again, for longer than the job's slowest step takes",
                      .settle = attachForLonger(job_),
                      .untested = true},
                     some);
  }

  [[nodiscard]] std::string missedCall(size_t process) const {
    const auto wait = std::ranges::find_if(graph_.waits(), [&](const Wait& one) {
      return !one.call.empty() && std::ranges::count(one.awaited, process) > 0;
    });
    return wait == graph_.waits().end() ? "" : wait->call;
  }

  [[nodiscard]] Processes idleRoots(bool (*test)(const ProcessSample&)) const {
    Processes found = graph_.roots();
    std::erase_if(found, [&](size_t one) { return !workOf(job_, one).empty() || !test(job_[one]); });
    return found;
  }

  [[nodiscard]] Candidate withDoubt(Candidate finding, bool sure) const {
    if (!sure) finding.confidence = Confidence::Suspect;
    if (job_.long_enough) return finding;
    if (finding.caveat.empty())
      finding.caveat = fmt::format(
          "the job stood still for only {:.0f} s; if one of its steps can take longer, this may not be a hang",
          job_.seconds);
    if (finding.settle.empty()) finding.settle = attachForLonger(job_);
    return finding;
  }

  [[nodiscard]] Answer absent() const {
    const Processes away =
        idleRoots([](const ProcessSample& one) { return one.doing.value_or(Doing::Other) == Doing::Other; });
    if (away.empty()) return std::nullopt;
    const ProcessSample& first = job_[away.front()];
    const std::string call = missedCall(away.front());
    // It has made the call, and what its main thread does since then says nothing about its GPU.
    if (call.empty() && graph_.isAwaited(away.front())) return std::nullopt;
    std::string title = call.empty() ? fmt::format("{} elsewhere while {}", job_.withVerb(away, "is", "are"),
                                                   job_.withVerb(graph_.blocked(), "waits", "wait"))
                                     : fmt::format("{} not arrived at {}", job_.withVerb(away, "has", "have"), call);
    if (!first.place.empty()) title += "; it is" + at(away.front());
    const std::string excuse = first.slow_work  ? ", in a checkpoint or a compiler"
                               : usesCpu(first) ? ", and is busy on the CPU"
                               : first.remote   ? ", on a host that was not read"
                                                : "";
    if (!job_.long_enough && !excuse.empty())
      return undecided("rank-absent", title + excuse + ", so it may only be slow", away);
    const bool sure = first.doing && (!call.empty() || away.size() <= graph_.blocked().size()) &&
                      (job_.long_enough || std::max(job_.seconds, first.asleep_seconds) >= kLongAbsence);
    Candidate finding{.id = "rank-absent"_cause, .title = title};
    if (!first.doing) finding.caveat = "its stacks were not read, so it may itself be waiting, or only be slow";
    return explained(withDoubt(finding, sure), away);
  }

  [[nodiscard]] Candidate kernelOf(const Processes& stuck) const {
    const std::string place = at(stuck.front());
    return {.id = "kernel-stuck"_cause,
            .title = fmt::format("the others wait for {}, whose own GPU work does not end{}", job_.nameOf(stuck),
                                 place.empty() ? "" : "; it is" + place)};
  }

  /// Finds the one rank whose GPU has not produced the data for its oldest send. The ranks of a pipeline post their
  /// receives far ahead, so each seems to wait for the next. But no peer holds back the start of a send, and NCCL lists
  /// the operations roughly in the order of their calls.
  [[nodiscard]] Answer withheldSend() const {
    const auto beginsWithSend = [](const CommunicatorSample& own) {
      const NetworkOperation& first = own.operations.front();
      return first.function == Function::Send && first.transmitted == 0 && !first.ready;
    };
    const Processes stuck = job_.where([&](size_t one) {
      std::vector<CommunicatorSample> busy = job_[one].communicators;
      std::erase_if(busy, [](const CommunicatorSample& own) { return own.operations.empty(); });
      return graph_.isAwaited(one) && job_.isStill(one) && !busy.empty() && std::ranges::all_of(busy, beginsWithSend);
    });
    if (stuck.size() != 1) return std::nullopt;
    return explained(withDoubt(kernelOf(stuck), false), stuck);
  }

  [[nodiscard]] Answer stuckKernel() const {
    const Processes stuck = idleRoots([](const ProcessSample& one) { return one.doing <= Doing::WaitsForGpu; });
    if (stuck.empty()) return std::nullopt;
    const bool alone = std::ranges::none_of(stuck, [&](size_t one) { return sharesHost(job_[one]); });
    const bool behind = std::ranges::all_of(stuck, [&](size_t one) { return !missedCall(one).empty(); });
    if (!alone && !behind) return insideHosts(stuck);
    Processes inCall = stuck;
    std::erase_if(inCall, [&](size_t one) { return !hasBegunCall(job_[one]); });
    if (!inCall.empty()) return insideHosts(inCall);
    Candidate finding = kernelOf(stuck);
    if (!alone)
      finding.caveat =
          "NCCL's transfers inside a host cannot be seen from outside, so it may be waiting in one of those";
    return explained(withDoubt(finding, alone), stuck);
  }

  [[nodiscard]] Candidate insideHosts(const Processes& some) const {
    Candidate finding = explained({.id = "nccl-hang"_cause}, some);
    finding.ranks.clear();
    finding.title =
        fmt::format("the job hangs inside {}: its ranks have made the call, and are not waiting for the network",
                    describeList(finding.hosts));
    finding.fix = "suspect the transport between its GPUs, and test it once the job has ended";
    finding.caveat =
        "a kernel of the job's own that never ends looks the same from outside; ncclprobe watch tells them apart";
    finding.settle = job_.hosts.size() == 1 ? kProbeHost : kProbeJob;
    return withDoubt(finding, false);
  }

  [[nodiscard]] Answer inAnotherCall() const {
    const Processes others = idleRoots([](const ProcessSample& one) { return one.doing >= Doing::InNccl; });
    if (others.empty()) return std::nullopt;
    const std::string call = missedCall(others.front());
    if (call.empty()) return std::nullopt;
    const std::string title = fmt::format("{} not arrived at {}: {}", job_.withVerb(others, "has", "have"), call,
                                          describeBlocked({others.front()}));
    return explained(withDoubt({.id = "rank-absent"_cause, .title = title}, false), others);
  }

  [[nodiscard]] Answer unread() const {
    const bool lacksRanks =
        std::ranges::any_of(job_.communicators,
                            [&](const Communicator& one) {
                              return std::ssize(one.members) < one.size ||
                                     std::ranges::any_of(
                                         one.members, [&](auto& member) { return job_[member.second.process].remote; });
                            }) ||
        std::ranges::any_of(job_.processes, [&](auto* one) { return one->world_size > std::ssize(job_.processes); });
    if (!lacksRanks || graph_.blocked().empty()) return std::nullopt;
    Candidate finding = undecided(
        "nccl-hang", describeBlocked(graph_.blocked()) + ", and the cause may be on a rank that was not read", {});
    finding.fix = "attach on all hosts of the job at once: under its launcher, or with --job";
    finding.settle = kAnalyzeFolders;
    return finding;
  }

  [[nodiscard]] Answer circle() const {
    const Processes& all = graph_.circle();
    if (all.empty()) return std::nullopt;
    Processes fewest = all;
    for (const Wait& wait : graph_.waits()) {
      const bool counts = !wait.call.empty() && !wait.awaited.empty() && wait.waiters.size() > wait.awaited.size();
      if (counts && wait.awaited.size() < fewest.size() && std::ranges::binary_search(all, wait.awaited.front()))
        fewest = wait.awaited;
    }
    return explained(
        {.id = "deadlock"_cause,
         .title = fmt::format("deadlock: {} each wait for a call that another of them has not made", job_.nameOf(all))},
        fewest);
  }

  [[nodiscard]] Answer inNccl() const {
    if (graph_.blocked().empty()) return std::nullopt;
    // A stack looks the same whether a call lasts, or is made again and again.
    if (job_.communicators.empty())
      return undecided(
          "nccl-hang",
          describeBlocked(graph_.blocked()) + ", and without NCCL's counters nothing shows whether that is a hang", {});
    const auto starts = [&](size_t one) { return job_[one].createsCommunicator(); };
    if (!job_.long_enough && std::ranges::all_of(graph_.blocked(), starts))
      return undecided(
          "nccl-hang",
          job_.withVerb(graph_.blocked(), "is", "are") + " creating a communicator, which can take a while", {});
    const auto inside = [&](size_t one) {
      const ProcessSample& own = job_[one];
      return own.memory_read && !own.communicators.empty() && sharesHost(job_[one]) && !own.createsCommunicator();
    };
    if (graph_.waits().empty() && std::ranges::all_of(graph_.blocked(), inside)) return insideHosts(graph_.blocked());
    Candidate finding{.id = "nccl-hang"_cause,
                      .title = describeBlocked(graph_.blocked()) + ", and no rank or link stands out",
                      .fix = "run the job under ncclprobe watch, which sees each call begin and end",
                      .settle = kWatchJob};
    return explained(withDoubt(finding, false), {});
  }

  [[nodiscard]] Answer nobodyWaits() const {
    const Processes still = job_.where([&](size_t one) { return job_.isStill(one); });
    const Processes working = job_.where([&](size_t one) { return !workOf(job_, one).empty(); });
    if (still.empty() && !working.empty()) return std::nullopt;
    if (still.empty()) return undecided("job-paused", "the job's processes ended while they were being read", {});
    // Any thread's reading counts as file traffic, so that alone does not show that the ranks are not waiting.
    const bool seen =
        std::ranges::all_of(still, [&](size_t one) { return job_[one].doing || !job_[one].python_stack.empty(); });
    if (!working.empty() && (seen || job_[working.front()].moved)) {
      return paused(fmt::format("{} showed no progress for {:.0f} s, and {} {}{}", job_.nameOf(still), job_.seconds,
                                job_.nameOf({working.front()}), workOf(job_, working.front()), at(working.front())));
    }
    Candidate finding = undecided(
        "job-paused",
        fmt::format(
            fmt::runtime(
                seen ? "no rank has called NCCL for {:.0f} s, and none waits for it"
                     : "no progress was seen in {:.0f} s, and without stacks nothing shows whether the ranks wait"),
            job_.seconds),
        {});
    finding.evidence = job_.describeState(still.front());
    return finding;
  }

  const SampledJob& job_;
  WaitGraph graph_;
};

void addSettingDifferences(const SampledJob& job, Candidate& finding) {
  std::vector<RankFacts> ranks;
  for (const size_t one : job.where([&](size_t process) { return job.ranks[process] >= 0 && !job[process].remote; }))
    ranks.push_back({job.ranks[one], job[one].host, 0, job[one].settings});
  for (const SettingDifference& difference :
       ranks.empty() ? std::vector<SettingDifference>() : differingSettings(ranks))
    finding.evidence.insert(finding.evidence.begin(), fmt::format("{} must be the same on all ranks, and differs on {}",
                                                                  difference.key, describeRanks(difference.odd_ranks)));
}

}  // namespace

Candidates standstills(const Evidence& evidence) {
  Candidates found;
  const std::vector<SampledJob> jobs = sampledJobsOf(evidence);
  for (const SampledJob& job : jobs) {
    // A program that only has NCCL loaded, such as a notebook, says nothing about the jobs beside it.
    const auto isRank = [](const ProcessSample* one) {
      return one->rank >= 0 || !one->communicators.empty() || one->doing >= Doing::InNccl;
    };
    const auto hasRanks = [&](const SampledJob& one) { return std::ranges::any_of(one.processes, isRank); };
    if (!hasRanks(job) && std::ranges::any_of(jobs, hasRanks)) continue;
    Answer answer = Standstill(job).judge();
    if (!answer) continue;
    if (jobs.size() > 1)
      answer->evidence.push_back(fmt::format("this is the job of process {} on {}, one of {} that were found",
                                             job[0].pid, job[0].host, jobs.size()));
    if (answer->id == "nccl-hang"_cause) addSettingDifferences(job, *answer);
    answer->basis = Basis::CallRecords;
    found.push_back(std::move(*answer));
  }
  return found;
}

std::vector<int> awaitedFileUsers(const Evidence& evidence) {
  const std::vector<SampledJob> jobs = sampledJobsOf(evidence);
  if (jobs.empty()) return {};
  const SampledJob& job = jobs.front();
  Processes users = WaitGraph(job).roots();
  std::erase_if(users, [&](size_t one) { return !usesFiles(job[one]) || showsWait(job[one]); });
  if (users.empty() || std::ranges::count(standstills(evidence), Severity::Error, &Candidate::severity) > 0) return {};
  return job.ranksOf(users);
}

}  // namespace ncclprobe::diagnosis::live
