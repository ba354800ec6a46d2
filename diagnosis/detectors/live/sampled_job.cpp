#include "diagnosis/detectors/live/sampled_job.hpp"

#include <fmt/core.h>

#include <set>

#include "diagnosis/detectors/calls/waits.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis::live {
namespace {

constexpr double kLongStandstill = 30;

SampledJob joinSamples(std::vector<const ProcessSample*> samples, const JobCalls& calls) {
  SampledJob job{.processes = std::move(samples), .attach_target = calls.attach_target};
  job.ranks = jobRanks(job.processes);
  std::map<std::string, Communicator> communicators;
  for (size_t process = 0; process < job.processes.size(); ++process) {
    if (job.isStill(process)) job.seconds = std::max(job.seconds, job[process].seconds);
    for (const CommunicatorSample& own : job[process].communicators) {
      Communicator& communicator = communicators.try_emplace(own.id, Communicator{own.id, own.size}).first->second;
      communicator.members.try_emplace(own.rank, Member{process, &own});
    }
  }
  for (auto& [id, communicator] : communicators) job.communicators.push_back(std::move(communicator));
  std::ranges::stable_sort(job.communicators, std::greater(), &Communicator::size);
  for (const HostSample& host : calls.hosts) job.hosts[host.facts.name] = &host;
  job.long_enough = !calls.attached || job.seconds >= kLongStandstill;  // `watch` has a deadline of its own.
  return job;
}

}  // namespace

const Member* Communicator::member(int rank) const {
  const auto found = members.find(rank);
  return found == members.end() ? nullptr : &found->second;
}

bool SampledJob::isStill(size_t process) const {
  const ProcessSample& sample = *processes[process];
  return !sample.moved && sample.state == ProcessState::Running;
}

std::vector<int> SampledJob::ranksOf(const Processes& some) const {
  std::vector<int> numbers;
  numbers.reserve(some.size());
  for (const size_t process : some) numbers.push_back(ranks[process]);
  return calls::sortedSet(std::move(numbers));
}

std::string SampledJob::nameOf(const Processes& some) const {
  const std::vector<int> numbers = ranksOf(some);
  if (!numbers.empty() || some.empty()) return describeRanks(numbers);
  const ProcessSample& first = *processes[some.front()];
  return calls::describeProcesses(some.size(), first.pid, first.host);
}

std::string SampledJob::withVerb(const Processes& some, std::string_view one, std::string_view several) const {
  return fmt::format("{} {}", nameOf(some), some.size() == 1 ? one : several);
}

std::string SampledJob::within(const Communicator& communicator) const {
  return communicators.size() == 1 ? "" : " of communicator " + communicator.id.substr(0, communicator.id.find(':'));
}

std::vector<std::string> SampledJob::describeState(size_t process) const {
  const ProcessSample& own = *processes[process];
  const std::string who = nameOf({process});
  std::vector<std::string> lines = calls::describeStacks(who, own.python_stack, own.native_stack);
  if (own.asleep_seconds >= 2 * own.seconds && own.asleep_seconds >= 1)
    lines.push_back(fmt::format("the main thread of {} has not run for {:.0f} s", who, own.asleep_seconds));
  if (own.pid != 0) lines.push_back(fmt::format("{} is process {} on {}", who, own.pid, own.host));
  return lines;
}

void SampledJob::blame(Candidate& finding, const Processes& some) const {
  std::set<std::string> names;
  for (const size_t process : some) names.insert(processes[process]->host);
  finding.hosts.assign(names.begin(), names.end());
  finding.ranks = ranksOf(some);
}

std::vector<SampledJob> sampledJobsOf(const Evidence& evidence) {
  std::vector<SampledJob> jobs;
  if (!evidence.calls) return jobs;
  for (auto& group : groupByJob(evidence.calls->samples))
    jobs.push_back(joinSamples(std::move(group), *evidence.calls));
  return jobs;
}

std::vector<std::string> unseenInSamples(const Evidence& evidence) {
  constexpr size_t kMostSentences = 8;
  std::vector<std::string> sentences;
  const auto add = [&](const std::string& sentence) {
    if (sentences.size() < kMostSentences && std::ranges::count(sentences, sentence) == 0)
      sentences.push_back(sentence);
  };
  for (const SampledJob& job : sampledJobsOf(evidence)) {
    const auto read =
        std::ssize(job.where([&](size_t one) { return !job[one].remote || job[one].state == ProcessState::Gone; }));
    int size = job.communicators.empty() ? 0 : job.communicators.front().size;
    const bool whole = !job.communicators.empty() && std::ssize(job.communicators.front().members) == size &&
                       std::ranges::none_of(job.processes, &ProcessSample::remote);
    for (const ProcessSample* sample : job.processes) size = std::max(size, sample->world_size);
    if (evidence.calls->attached && read < size && !(whole && size == job.communicators.front().size))
      add(fmt::format("this covers only {} of the job's {} ranks: run ncclprobe attach on each host, or give --job",
                      read, size));
    for (const ProcessSample* sample : job.processes) {
      if (evidence.calls->attached || !sample->moved) std::ranges::for_each(sample->unseen, add);
    }
  }
  return sentences;
}

}  // namespace ncclprobe::diagnosis::live
