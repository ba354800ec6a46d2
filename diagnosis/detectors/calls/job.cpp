#include "diagnosis/detectors/calls/job.hpp"

#include <fmt/core.h>

#include <map>
#include <set>

#include "base/text.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis::calls {
namespace {

int rankInJob(const ProcessCalls& record) {
  const auto largest = std::ranges::max_element(record.memberships, {}, &Membership::size);
  return record.rank.value_or(largest == record.memberships.end() ? -1 : largest->rank);
}

using Numbers = std::unordered_map<std::string_view, size_t>;

std::optional<MemberIndex> addMember(Job& job, Numbers& numbers, size_t process, const Membership& membership) {
  if (membership.id.empty() || membership.rank < 0) return std::nullopt;
  const auto [number, added] = numbers.try_emplace(membership.id, job.communicators.size());
  if (added) job.communicators.push_back({.id = membership.id});
  Communicator& communicator = job.communicators[number->second];
  if (!communicator.by_rank.try_emplace(membership.rank, communicator.members.size()).second) return std::nullopt;
  communicator.size = std::max({communicator.size, membership.size, membership.rank + 1});
  if (!membership.ranks.empty()) communicator.job_ranks = &membership.ranks;
  communicator.members.push_back({.process = process,
                                  .rank = job.processes[process].rank,
                                  .membership = &membership,
                                  .current = membership.from_start && membership.to_end});
  return MemberIndex{number->second, communicator.members.size() - 1};
}

void add(Job& job, Numbers& numbers, const ProcessCalls& record) {
  const size_t index = job.processes.size();
  Process& process = job.processes.emplace_back(Process{&record, rankInJob(record)});
  if (process.rank >= 0) job.by_rank.try_emplace(process.rank, index);
  for (const Membership& membership : record.memberships)
    process.memberships.push_back(addMember(job, numbers, index, membership));
  for (const Call& call : record.calls) {
    const auto at = process.memberIndexOf(call.communicator);
    if (!at) continue;
    Member& member = job.communicators[at->communicator].members[at->member];
    if (isTransfer(call.function)) {
      member.transfers.push_back(&call);
    } else if (call.sequence > (member.collectives.empty() ? 0 : member.collectives.back()->sequence)) {
      member.collectives.push_back(&call);
    }
  }
}

/// A record that lacks a collective which another member has finished was written earlier than that one's.
void markOutdated(Communicator& communicator) {
  // A broadcast's root can finish a few calls that its peers have not made.
  constexpr uint64_t kMostAhead = 8;
  uint64_t finished = 0;
  for (const Member& member : communicator.members) {
    const uint64_t completed = member.membership->from_start ? member.membership->completed.value_or(0) : 0;
    finished = std::max(finished, completed - std::min(completed, kMostAhead));
    for (const Call* call : member.collectives) {
      if (member.membership->from_start && call->state == CallState::Completed && synchronizes(*call))
        finished = std::max(finished, call->sequence);
    }
  }
  for (Member& member : communicator.members) member.current &= member.membership->issued >= finished;
}

void complete(const Job& job, Communicator& communicator, int worldSize) {
  if (job.source == CallSource::FlightRecorder) markOutdated(communicator);
  communicator.numbered_as_job = communicator.size >= worldSize;
  for (Member& member : communicator.members) {
    // One process may drive several ranks.
    if (communicator.size >= worldSize && communicator.members.size() > job.processes.size())
      member.rank = member.membership->rank;
    communicator.numbered_as_job &= member.rank == member.membership->rank;
    if (member.current) communicator.least_issued = std::min(communicator.least_issued, member.membership->issued);
  }
}

Job joinRecords(const JobCalls& calls, CallSource source) {
  Job job{.source = source, .partial = calls.partial};
  Numbers numbers;
  for (const ProcessCalls& record : calls.processes) {
    if (record.source == source) add(job, numbers, record);
    // The recorder and the profiler share a job's processes between them; the other sources each see all.
    job.partial |= record.source != source && std::max(record.source, source) == CallSource::Profiler;
  }
  int worldSize = 0;
  for (const Process& process : job.processes) worldSize = std::max(worldSize, process.rank + 1);
  for (const Communicator& communicator : job.communicators) worldSize = std::max(worldSize, communicator.size);
  for (Communicator& communicator : job.communicators) complete(job, communicator, worldSize);
  return job;
}

}  // namespace

const Call* Member::collective(uint64_t sequence) const {
  const auto found = std::ranges::lower_bound(collectives, sequence, {}, &Call::sequence);
  return found != collectives.end() && (*found)->sequence == sequence ? *found : nullptr;
}

uint64_t Member::issued(Function function, int peer) const {
  const auto found = membership->transfers.find(peer);
  if (found == membership->transfers.end()) return 0;
  return function == Function::Send ? found->second.sends : found->second.receives;
}

const Member* Communicator::member(int rank) const {
  const auto found = by_rank.find(rank);
  return found == by_rank.end() ? nullptr : &members[found->second];
}

std::optional<int> Communicator::jobRank(int rank) const {
  if (const Member* known = member(rank)) return known->rank;
  if (rank < 0 || rank >= size) return std::nullopt;
  if (job_ranks != nullptr && rank < std::ssize(*job_ranks)) return (*job_ranks)[rank];
  return numbered_as_job ? std::optional(rank) : std::nullopt;
}

std::vector<int> Job::ranksOf(const std::vector<size_t>& some) const {
  std::vector<int> ranks;
  ranks.reserve(some.size());
  for (size_t process : some) ranks.push_back(processes[process].rank);
  return sortedSet(std::move(ranks));
}

std::string Job::nameOf(const std::vector<size_t>& some) const {
  const std::vector<int> ranks = ranksOf(some);
  if (!ranks.empty() || some.empty()) return describeRanks(ranks);
  const ProcessCalls& record = *processes[some.front()].record;
  return describeProcesses(some.size(), record.pid, record.host);
}

std::string Job::where(const Communicator& communicator) const {
  constexpr size_t kIdBytes = 40;
  if (communicators.size() == 1) return "";
  return fmt::format(" of {} {}", source == CallSource::FlightRecorder ? "process group" : "communicator",
                     communicator.id.substr(0, kIdBytes));
}

std::string Job::launchLine(const std::string& command, std::string_view purpose) const {
  constexpr int kMostRanksListed = 32;
  int size = 0;
  for (const Communicator& communicator : communicators) size = std::max(size, communicator.size);
  std::map<std::string, int> counts;
  std::vector<std::string> slots;
  for (int rank = 0; rank < size; ++rank) {
    const auto process = by_rank.find(rank);
    const std::string host = process == by_rank.end() ? "" : processes[process->second].record->host;
    if (host.empty()) {
      return fmt::format("mpirun -np {} -H HOST1:GPUS,HOST2:GPUS {}    # {}; one host needs no mpirun", size, command,
                         purpose);
    }
    if (++counts[host] == 1) slots.push_back(host);
  }
  if (slots.size() <= 1) return fmt::format("{}    # {}", command, purpose);
  for (std::string& slot : slots) slot += fmt::format(":{}", counts.at(slot));
  return fmt::format("mpirun -np {} -H {} {}    # {}", size,
                     size > kMostRanksListed ? "HOST1:GPUS,HOST2:GPUS" : shellQuote(join(slots, ",")), command,
                     purpose);
}

void Job::blame(Candidate& finding, const std::vector<size_t>& some) const {
  std::set<std::string> hosts;
  for (size_t process : some) hosts.insert(processes[process].record->host);
  hosts.erase("");
  finding.hosts.assign(hosts.begin(), hosts.end());
  finding.ranks = ranksOf(some);
}

std::vector<Job> jobsOf(const Evidence& evidence) {
  std::vector<Job> jobs;
  if (!evidence.calls) return jobs;
  for (CallSource source : allValues<CallSource>()) {
    if (Job job = joinRecords(*evidence.calls, source); !job.processes.empty()) jobs.push_back(std::move(job));
  }
  return jobs;
}

std::vector<int> sortedSet(std::vector<int> numbers) {
  std::erase_if(numbers, [](int number) { return number < 0; });
  std::ranges::sort(numbers);
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
  return numbers;
}

std::string describeProcesses(size_t count, int pid, const std::string& host) {
  return fmt::format("process {} on {}{}", pid, host, count > 1 ? " and others" : "");
}

std::string withNote(const Call& call) {
  return call.note.empty() || call.function == Function::Other ? describe(call) : describe(call) + ", " + call.note;
}

bool synchronizes(const Call& call) {
  return call.count != 0U && (call.function == Function::AllReduce || call.function == Function::AllGather ||
                              call.function == Function::ReduceScatter);
}

}  // namespace ncclprobe::diagnosis::calls
