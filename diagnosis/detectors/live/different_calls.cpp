// Ranks that stand still in calls that do not belong together.
#include <fmt/core.h>

#include "base/text.hpp"
#include "diagnosis/detectors/live/sampled_job.hpp"

namespace ncclprobe::diagnosis::live {
namespace {

/// The processes that did each thing.
using Variants = std::map<std::string, Processes>;

/// The smaller side is blamed, if there is one.
std::optional<Candidate> disagreement(const SampledJob& job, const std::string& lead, const Variants& variants) {
  constexpr size_t kMostInTitle = 2;
  if (variants.size() < 2) return std::nullopt;
  std::vector<std::pair<std::string, Processes>> sides(variants.begin(), variants.end());
  std::ranges::stable_sort(sides, {}, [](const auto& side) { return side.second.size(); });
  Candidate finding{.id = "collective-mismatch"_cause};
  Processes blamed;
  std::vector<std::string> parts;
  for (const auto& [what, processes] : sides) {
    parts.push_back(fmt::format("{} {}", job.nameOf(processes), what));
    if (processes.size() < sides.back().second.size() || sides.front().second.size() == sides.back().second.size())
      blamed.insert(blamed.end(), processes.begin(), processes.end());
  }
  finding.title = fmt::format("{}: {}", lead, join({parts.begin(), parts.begin() + kMostInTitle}, ", but "));
  finding.evidence = job.describeState(blamed.front());
  finding.evidence.insert(finding.evidence.end(), parts.begin() + kMostInTitle, parts.end());
  job.blame(finding, blamed);
  return finding;
}

std::vector<Member> stillMembers(const SampledJob& job, const Communicator& communicator) {
  std::vector<Member> members;
  for (const auto& [rank, member] : communicator.members) {
    if (job.isStill(member.process) && !member.own->starting) members.push_back(member);
  }
  return members;
}

/// Only the ranks that have launched equally many are compared, since calls are numbered back from the last.
std::optional<Candidate> differentLastCalls(const SampledJob& job, const Communicator& communicator) {
  std::map<std::pair<uint64_t, uint64_t>, Variants> calls;
  for (const Member& member : stillMembers(job, communicator)) {
    for (const Call& call : member.own->calls) {
      if (call.sequence > 0)
        calls[{call.sequence, member.own->allLaunched()}]["called " + describe(call)].push_back(member.process);
    }
  }
  for (const auto& [key, variants] : calls) {
    if (auto found = disagreement(
            job, fmt::format("the ranks differ in collective {}{}", key.first, job.within(communicator)), variants))
      return found;
  }
  return std::nullopt;
}

/// A rank that is only behind has launched no more of any kind than the one that leads.
std::optional<Candidate> differentCounts(const SampledJob& job, const Communicator& communicator) {
  const std::vector<Member> members = stillMembers(job, communicator);
  if (members.empty()) return std::nullopt;
  const auto& most =
      std::ranges::max(members, {}, [](const Member& one) { return one.own->allLaunched(); }).own->launched;
  Variants variants;
  bool conflict = false;
  for (const Member& member : members) {
    std::vector<std::string> counts;
    for (const auto& [kind, count] : member.own->launched) {
      conflict |= !most.contains(kind) || count > most.at(kind);
      counts.push_back(counted(count, kind));
    }
    variants["launched " + (counts.empty() ? "none" : join(counts, " and "))].push_back(member.process);
  }
  return conflict ? disagreement(job, "the ranks made different collectives" + job.within(communicator), variants)
                  : std::nullopt;
}

std::optional<Candidate> differentTransfers(const SampledJob& job, const Communicator& communicator) {
  std::vector<Connection> odd = connectionsOf(job, communicator);
  std::erase_if(odd, [](const Connection& one) {
    return one.send == nullptr || one.receive == nullptr || one.sender == nullptr || one.receiver == nullptr ||
           one.send->base != one.receive->base ||
           (one.send->steps == one.receive->steps && one.send->protocol == one.receive->protocol);
  });
  if (odd.empty()) return std::nullopt;
  const auto& [send, receive, sender, receiver] = odd.front();
  Processes blamed;
  for (const Member* end : {sender, receiver}) {
    if (std::ranges::all_of(odd, [&](const Connection& one) { return one.sender == end || one.receiver == end; }))
      blamed.push_back(end->process);
  }
  const auto shape = [](const NetworkOperation& one) {
    return fmt::format("{} with protocol {}", counted(one.steps, "step"),
                       one.protocol == 0   ? "LL"
                       : one.protocol == 1 ? "LL128"
                                           : "Simple");
  };
  Candidate finding{
      .id = "collective-mismatch"_cause,
      .title = fmt::format("{} sends something other than {} expects: their calls or their NCCL settings differ",
                           job.nameOf({sender->process}), job.nameOf({receiver->process})),
      .evidence = {fmt::format("the send{} has {}, but the receive has {}", job.within(communicator), shape(*send),
                               shape(*receive))}};
  job.blame(finding, blamed);
  return finding;
}

}  // namespace

std::optional<Candidate> differentCalls(const SampledJob& job) {
  for (auto find : {differentLastCalls, differentCounts, differentTransfers}) {
    for (const Communicator& communicator : job.communicators) {
      if (auto found = find(job, communicator)) return found;
    }
  }
  return std::nullopt;
}

}  // namespace ncclprobe::diagnosis::live
