// Why a running job stands still. Waits are followed to their root, so that nobody is blamed for waiting.
#include <fmt/core.h>

#include <set>
#include <utility>

#include "base/text.hpp"
#include "diagnosis/detectors/live/sampled_job.hpp"
#include "diagnosis/detectors/logs/reading.hpp"

namespace ncclprobe::diagnosis::live {
namespace {

using Answer = std::optional<Candidate>;

constexpr size_t kMostWaitLines = 4;
/// A rank that has been away for less than this may only be late.
constexpr double kLongAbsence = 10;
constexpr const char* kLookLonger = "ncclprobe attach --stall-timeout 60";

bool usesFiles(const ProcessSample& sample) {
  constexpr double kBytesPerSecond = 100e3;
  return sample.seconds > 0 && static_cast<double>(sample.file_bytes) / sample.seconds >= kBytesPerSecond;
}

class Standstill {
 public:
  explicit Standstill(const SampledJob& job)
      : job_(job), waits_(waitsIn(job)), waiting_(job.processes.size()), awaited_(waiting_) {
    for (const Wait& wait : waits_) {
      for (const size_t process : wait.waiters) waiting_[process] = true;
      for (const size_t process : wait.awaited) awaited_[process] = true;
    }
    for (const Communicator& communicator : job.communicators) addWaitsWithinHosts(communicator);
    blocked_ = job.where([&](size_t one) { return job.isStill(one) && (waiting_[one] || showsWait(one)); });
  }

  [[nodiscard]] Answer judge() const {
    for (const auto step :
         {&Standstill::notRunning, &Standstill::mismatch, &Standstill::ncclError, &Standstill::links,
          &Standstill::pause, &Standstill::absent, &Standstill::stuckKernel, &Standstill::inAnotherCall,
          &Standstill::unread, &Standstill::circle, &Standstill::withheldSend, &Standstill::inNccl}) {
      if (Answer answer = (this->*step)()) return answer;
    }
    return nobodyWaits();
  }

  [[nodiscard]] bool waitsForFiles() const {
    const Processes ends = roots();
    return !ends.empty() &&
           std::ranges::all_of(ends, [&](size_t one) { return usesFiles(job_[one]) && !showsWait(one); });
  }

 private:
  [[nodiscard]] bool showsWait(size_t process) const {
    return job_[process].doing > Doing::Other ||
           std::ranges::any_of(job_[process].communicators, &CommunicatorSample::starting);
  }

  /// Transfers inside a host leave no trace. A rank may wait for the network through another rank of its host.
  void addWaitsWithinHosts(const Communicator& communicator) {
    std::set<std::pair<int, uint64_t>> held;
    const auto place = [](const Member& member) { return std::pair(member.own->node, member.own->allLaunched()); };
    for (const auto& [rank, member] : communicator.members) {
      if (waiting_[member.process] && !member.own->operations.empty()) held.insert(place(member));
    }
    for (const auto& [rank, member] : communicator.members) {
      if (job_.isStill(member.process) && showsWait(member.process) && held.contains(place(member)))
        waiting_[member.process] = true;
    }
  }

  /// Gives those that hold the others up and wait for nobody. Where nothing shows who is awaited, stacks alone tell.
  [[nodiscard]] Processes roots() const {
    const Processes free =
        job_.where([&](size_t one) { return !waiting_[one] && job_[one].state == ProcessState::Running; });
    const auto among = [&](auto test) {
      Processes found;
      std::ranges::copy_if(free, std::back_inserter(found), test);
      return found;
    };
    const auto isOutside = [&](size_t one) { return job_[one].moved || job_[one].doing == Doing::Other; };
    Processes found = among([&](size_t one) { return awaited_[one] && !showsWait(one); });
    if (found.empty())
      found = among([&](size_t one) { return awaited_[one] && (job_[one].moved || ownsItsWait(one)); });
    if (found.empty() && !blocked_.empty())
      found = among([&](size_t one) { return isOutside(one) && (waits_.empty() || sharesHost(one)); });
    return found.empty() ? among([&](size_t one) { return awaited_[one]; }) : found;
  }

  [[nodiscard]] bool sharesHost(size_t process) const {
    return job_[process].communicators.empty() ||
           std::ranges::any_of(job_[process].communicators,
                               [](const CommunicatorSample& own) { return own.node_ranks != 1; });
  }
  /// Everything that NCCL does for a rank that is alone on its host shows in the network operations.
  [[nodiscard]] bool ownsItsWait(size_t process) const {
    return job_[process].doing == Doing::WaitsForGpu && !sharesHost(process);
  }

  /// A kernel that only spins leaves the GPU's memory idle. Other jobs on that GPU would make the figure meaningless.
  [[nodiscard]] bool gpuWorks(size_t process) const {
    const ProcessSample& own = job_[process];
    const auto host = job_.hosts.find(own.host);
    if (job_.long_enough || host == job_.hosts.end() || !host->second->last || own.communicators.empty()) return false;
    const std::string& pci = own.communicators.front().pci;
    const auto users = std::ranges::count_if(job_.processes, [&](const ProcessSample* one) {
      return one->host == own.host && !one->communicators.empty() && one->communicators.front().pci == pci;
    });
    return std::ranges::any_of(host->second->last->gpus, [&](const GpuActivity& gpu) {
      return gpu.pci == pci && gpu.memory_percent > 0 && gpu.processes <= users;
    });
  }

  /// Says what useful work the process does, or nothing.
  [[nodiscard]] std::string workOf(size_t process) const {
    const ProcessSample& own = job_[process];
    if (own.moved) return "is making progress";
    if (usesFiles(own) && !showsWait(process))
      return fmt::format("has read or written {} in {:.0f} s", formatSize(own.file_bytes), own.seconds);
    return own.doing != Doing::Other && gpuWorks(process) ? "has a GPU that is computing" : "";
  }

  [[nodiscard]] std::string at(size_t process) const {
    return job_[process].place.empty() ? "" : " at " + job_[process].place;
  }

  /// Adds the waits, those for the culprits first, and where the first culprit is.
  [[nodiscard]] Candidate explained(Candidate finding, const Processes& culprits) const {
    std::vector<const Wait*> waits;
    for (const Wait& wait : waits_) waits.push_back(&wait);
    const auto rest = std::stable_partition(waits.begin(), waits.end(), [&](const Wait* wait) {
      return !culprits.empty() && std::ranges::count(wait->awaited, culprits.front()) > 0;
    });
    std::vector<std::string> lines;
    for (size_t index = 0; index < std::min(waits.size(), kMostWaitLines); ++index) lines.push_back(waits[index]->text);
    if (lines.empty() && !blocked_.empty()) lines.push_back(describeBlocked(blocked_));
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
    // The ranks of a healthy job end at different times.
    const bool missed = std::ranges::any_of(blocked_, [&](size_t one) { return workOf(one).empty(); }) ||
                        !failed().empty() ||
                        !job_.where([&](size_t one) { return job_.isStill(one) && !job_[one].doing; }).empty();
    if (const Processes gone = in(ProcessState::Gone); !gone.empty() && missed)
      return explained(
          {.id = "rank-crashed"_cause,
           .title = job_.withVerb(gone, "is", "are") + " gone, and the others have stopped making progress"},
          gone);
    const Processes silent = in(ProcessState::Silent);
    if (silent.empty() || !missed) return std::nullopt;
    return explained({.id = "rank-frozen"_cause,
                      .title = job_.withVerb(silent, "does", "do") +
                               " not answer NCCL's RAS: frozen, gone, or cut off from the network"},
                     silent);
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
        .settle = "ncclprobe analyze LOG    # the job's output"};
    if (const Answer links = stuckLinks(job_)) finding.evidence = links->evidence;
    return explained(finding, {});
  }

  [[nodiscard]] Answer mismatch() const { return differentCalls(job_); }
  [[nodiscard]] Answer links() const { return stuckLinks(job_); }

  [[nodiscard]] Answer pause() const {
    if (blocked_.empty()) return std::nullopt;
    Processes ends = roots();
    if (ends.empty()) ends = blocked_;
    const auto works = [&](size_t one) { return !workOf(one).empty(); };
    if (ends.empty() || !std::ranges::all_of(ends, works)) return std::nullopt;
    const std::string title = fmt::format("{}, and {} {}{}", job_.withVerb(blocked_, "waits", "wait"),
                                          job_.nameOf({ends.front()}), workOf(ends.front()), at(ends.front()));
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
                      .fix = "look again for longer than the job's slowest step takes",
                      .settle = kLookLonger,
                      .untested = true},
                     some);
  }

  [[nodiscard]] std::string missedCall(size_t process) const {
    const auto wait = std::ranges::find_if(
        waits_, [&](const Wait& one) { return !one.call.empty() && std::ranges::count(one.awaited, process) > 0; });
    return wait == waits_.end() ? "" : wait->call;
  }

  [[nodiscard]] Processes idleRoots(bool (*test)(const ProcessSample&)) const {
    Processes found = roots();
    std::erase_if(found, [&](size_t one) { return !workOf(one).empty() || !test(job_[one]); });
    return found;
  }

  [[nodiscard]] Candidate withDoubt(Candidate finding, bool sure) const {
    if (!sure) finding.confidence = Confidence::Suspect;
    if (job_.long_enough) return finding;
    if (finding.caveat.empty())
      finding.caveat = fmt::format("nothing moved for {:.0f} s; if a step of this job can take longer, look for longer",
                                   job_.seconds);
    if (finding.settle.empty()) finding.settle = kLookLonger;
    return finding;
  }

  [[nodiscard]] Answer absent() const {
    const Processes away =
        idleRoots([](const ProcessSample& one) { return one.doing.value_or(Doing::Other) == Doing::Other; });
    if (away.empty()) return std::nullopt;
    const ProcessSample& first = job_[away.front()];
    const std::string call = missedCall(away.front());
    // It has made the call, and what its main thread does since then says nothing about its GPU.
    if (call.empty() && awaited_[away.front()]) return std::nullopt;
    std::string title = call.empty() ? fmt::format("{} elsewhere while {}", job_.withVerb(away, "is", "are"),
                                                   job_.withVerb(blocked_, "waits", "wait"))
                                     : fmt::format("{} not arrived at {}", job_.withVerb(away, "has", "have"), call);
    if (!first.place.empty()) title += "; it is" + at(away.front());
    const bool computes = first.doing && first.cpu_seconds > first.seconds / 2;
    if (!job_.long_enough && (first.slow_work || computes)) {
      return undecided(
          "rank-absent",
          title + (first.slow_work ? ", in a checkpoint or a compiler" : ", and computes") + ", so it may only be slow",
          away);
    }
    const bool sure = first.doing && (!call.empty() || away.size() <= blocked_.size()) &&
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

  /// The ranks of a pipeline post their receives far ahead, so each seems to wait for the next. But a send needs
  /// nobody, and NCCL lists the operations roughly in the order of their calls.
  [[nodiscard]] Answer withheldSend() const {
    const auto beginsWithSend = [](const CommunicatorSample& own) {
      const NetworkOperation& first = own.operations.front();
      return first.function == Function::Send && first.transmitted == 0 && !first.ready;
    };
    const Processes stuck = job_.where([&](size_t one) {
      std::vector<CommunicatorSample> busy = job_[one].communicators;
      std::erase_if(busy, [](const CommunicatorSample& own) { return own.operations.empty(); });
      return awaited_[one] && job_.isStill(one) && !busy.empty() && std::ranges::all_of(busy, beginsWithSend);
    });
    if (stuck.size() != 1) return std::nullopt;
    return explained(withDoubt(kernelOf(stuck), false), stuck);
  }

  [[nodiscard]] Answer stuckKernel() const {
    const Processes stuck = idleRoots([](const ProcessSample& one) { return one.doing <= Doing::WaitsForGpu; });
    if (stuck.empty()) return std::nullopt;
    const bool alone = std::ranges::none_of(stuck, [&](size_t one) { return sharesHost(one); });
    const bool behind = std::ranges::all_of(stuck, [&](size_t one) { return !missedCall(one).empty(); });
    if (!alone && !behind) return insideHosts(stuck);
    Candidate finding = kernelOf(stuck);
    if (!alone)
      finding.caveat =
          "NCCL's transfers inside a host cannot be seen from outside, so it may be waiting in one of those";
    return explained(withDoubt(finding, alone), stuck);
  }

  [[nodiscard]] Candidate insideHosts(const Processes& some) const {
    Candidate finding = explained({.id = "nccl-hang"_cause}, some);
    finding.ranks.clear();
    finding.title = fmt::format(
        "the job hangs inside {}: its ranks have made the same calls, and none of them waits for the network",
        describeList(finding.hosts));
    finding.fix = "suspect the transport between its GPUs, and test it once the job has ended";
    finding.caveat =
        "a kernel of the job's own that never ends looks the same from outside; ncclprobe watch tells them apart";
    finding.settle = logs::kProbeJob;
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
    if (!lacksRanks || blocked_.empty()) return std::nullopt;
    Candidate finding =
        undecided("nccl-hang", describeBlocked(blocked_) + ", and the cause may be on a rank that was not read", {});
    finding.fix = "attach on all hosts of the job at once: under its launcher, or with --job";
    finding.settle = "ncclprobe analyze DIR...    # the folders of all hosts";
    return finding;
  }

  /// Those are left who wait for a call that another of them has not made.
  [[nodiscard]] Answer circle() const {
    std::set<size_t> inCircle(blocked_.begin(), blocked_.end());
    for (size_t before = 0; std::exchange(before, inCircle.size()) != inCircle.size();) {
      std::set<size_t> waiters;
      std::set<size_t> awaited;
      const auto isIn = [&](size_t one) { return inCircle.contains(one); };
      for (const Wait& wait : waits_) {
        if (wait.call.empty() || std::ranges::none_of(wait.waiters, isIn) || std::ranges::none_of(wait.awaited, isIn))
          continue;
        waiters.insert(wait.waiters.begin(), wait.waiters.end());
        awaited.insert(wait.awaited.begin(), wait.awaited.end());
      }
      std::erase_if(inCircle, [&](size_t one) { return !waiters.contains(one) || !awaited.contains(one); });
    }
    if (inCircle.empty()) return std::nullopt;
    const Processes all(inCircle.begin(), inCircle.end());
    Processes fewest = all;
    for (const Wait& wait : waits_) {
      const bool counts = !wait.call.empty() && wait.waiters.size() > wait.awaited.size();
      if (counts && wait.awaited.size() < fewest.size() && inCircle.contains(wait.awaited.front()))
        fewest = wait.awaited;
    }
    return explained(
        {.id = "deadlock"_cause,
         .title = fmt::format("deadlock: {} each wait for a call that another of them has not made", job_.nameOf(all))},
        fewest);
  }

  [[nodiscard]] Answer inNccl() const {
    if (blocked_.empty()) return std::nullopt;
    // A stack looks the same whether a call lasts, or is made again and again.
    if (job_.communicators.empty())
      return undecided("nccl-hang",
                       describeBlocked(blocked_) + ", and without NCCL's counters nothing shows whether that is a hang",
                       {});
    const auto inside = [&](size_t one) {
      const ProcessSample& own = job_[one];
      return own.memory_read && !own.communicators.empty() && sharesHost(one) &&
             std::ranges::none_of(own.communicators, &CommunicatorSample::starting);
    };
    if (waits_.empty() && std::ranges::all_of(blocked_, inside)) return insideHosts(blocked_);
    Candidate finding{.id = "nccl-hang"_cause,
                      .title = describeBlocked(blocked_) + ", and no rank or link stands out",
                      .fix = "run the job under ncclprobe watch, which sees each call begin and end",
                      .settle = "ncclprobe watch -- COMMAND"};
    return explained(withDoubt(finding, false), {});
  }

  [[nodiscard]] Answer nobodyWaits() const {
    const Processes still = job_.where([&](size_t one) { return job_.isStill(one); });
    const Processes working = job_.where([&](size_t one) { return !workOf(one).empty(); });
    if (still.empty() && !working.empty()) return std::nullopt;
    if (still.empty()) return undecided("job-paused", "the job's processes ended while they were being read", {});
    if (!working.empty()) {
      return paused(fmt::format("{} showed no progress for {:.0f} s, and {} {}{}", job_.nameOf(still), job_.seconds,
                                job_.nameOf({working.front()}), workOf(working.front()), at(working.front())));
    }
    const bool seen = std::ranges::all_of(still, [&](size_t one) { return job_[one].doing.has_value(); });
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
  std::vector<Wait> waits_;
  std::vector<bool> waiting_;  ///< These two say of each process whether it is on that side of any wait.
  std::vector<bool> awaited_;
  Processes blocked_;  ///< Those that wait, also if only their stacks show it.
};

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
    answer->basis = Basis::CallRecords;
    found.push_back(std::move(*answer));
  }
  return found;
}

bool waitsForFiles(const Evidence& evidence) {
  const std::vector<SampledJob> jobs = sampledJobsOf(evidence);
  return !jobs.empty() && Standstill(jobs.front()).waitsForFiles() &&
         std::ranges::count(standstills(evidence), Severity::Error, &Candidate::severity) == 0;
}

}  // namespace ncclprobe::diagnosis::live
