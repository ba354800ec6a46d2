// Where the stacks of a job's processes show them waiting. A stack is one moment, and shows neither the group of a call
// nor its number, so it gives only suspects.
#include <fmt/core.h>

#include <set>

#include "base/text.hpp"
#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/logs/reading.hpp"
#include "diagnosis/next_commands.hpp"
#include "model/wording.hpp"

namespace ncclprobe::diagnosis {
namespace logs {
namespace {

using Stacks = std::vector<const ProcessStack*>;

template <typename Test>
Stacks stacksWhere(const LogFacts& logs, Test test) {
  Stacks stacks;
  for (const ProcessStack& stack : logs.stacks) {
    if (test(stack)) stacks.push_back(&stack);
  }
  return stacks;
}

/// The ranks of the stacks, or none if any is unknown.
std::vector<int> ranksOfStacks(const Stacks& stacks) {
  std::set<int> ranks;
  for (const ProcessStack* stack : stacks) ranks.insert(stack->rank);
  return ranks.contains(-1) ? std::vector<int>{} : std::vector<int>(ranks.begin(), ranks.end());
}

/// "rank 2 in all_reduce", "process 2301 in all_reduce", or "7 processes in barrier"
std::string describeStacks(const Stacks& stacks) {
  std::vector<std::string> functions;
  for (const ProcessStack* stack : stacks) {
    if (std::ranges::count(functions, stack->function) == 0) functions.push_back(stack->function);
  }
  const std::vector<int> ranks = ranksOfStacks(stacks);
  std::string who = stacks.size() == 1 ? "a process" : fmt::format("{} processes", stacks.size());
  if (stacks.size() == 1 && stacks.front()->pid > 0) who = fmt::format("process {}", stacks.front()->pid);
  return fmt::format("{} in {}", ranks.empty() ? who : describeRanks(ranks), describeList(functions, 2));
}

Candidate suspectFromStacks(CauseId cause, const std::string& lead, const std::vector<Stacks>& groups) {
  Candidate finding{.id = cause,
                    .confidence = Confidence::Suspect,
                    .settle = kWatchJob,
                    .yields = Yields::ToAnyFault,
                    .is_outcome = true,
                    .basis = Basis::RankCounts};
  std::vector<std::string> parts;
  for (const Stacks& group : groups) {
    parts.push_back(describeStacks(group));
    finding.evidence.push_back(describe(group.front()->quote));
  }
  finding.title = lead + ": " + join(parts, "; ");
  return finding;
}

/// The processes in each collective, the smallest group first.
std::vector<Stacks> byCollective(const LogFacts& logs) {
  std::map<std::string_view, Stacks> named;
  for (const ProcessStack& stack : logs.stacks) {
    if (stack.doing == Doing::InCollective) named[stack.collective].push_back(&stack);
  }
  std::vector<Stacks> groups;
  groups.reserve(named.size());
  for (auto& [collective, stacks] : named) groups.push_back(std::move(stacks));
  std::ranges::stable_sort(groups, {}, &Stacks::size);
  return groups;
}

Candidates judgeStacks(const LogFacts& logs) {
  const Stacks waiting = stacksWhere(logs, [](const ProcessStack& stack) { return stack.doing != Doing::Other; });
  if (waiting.empty()) return {};
  std::set<std::string_view> entries;
  for (const ProcessStack* stack : waiting) entries.insert(stack->entry);
  const Stacks outside = stacksWhere(logs, [&](const ProcessStack& stack) {
    return stack.doing == Doing::Other && !stack.entry.empty() && entries.contains(stack.entry);
  });
  Candidates findings;
  if (const std::vector<Stacks> groups = byCollective(logs); groups.size() > 1) {
    findings.push_back(suspectFromStacks("collective-mismatch", "the stacks show different collectives", groups));
    if (groups.size() == 2 && groups[0].size() < groups[1].size()) findings.back().ranks = ranksOfStacks(groups[0]);
  }
  if (!outside.empty()) {
    findings.push_back(suspectFromStacks("rank-absent", "not every process has reached the call in which others wait",
                                         {outside, waiting}));
    findings.back().fix = "find out why that process is there; take its stack again to see whether it moves";
    if (outside.size() <= waiting.size()) findings.back().ranks = ranksOfStacks(outside);
  }
  const bool inNccl = std::ranges::any_of(waiting, [](auto* stack) { return stack->doing >= Doing::InNccl; });
  if (findings.empty()) {
    findings.push_back(suspectFromStacks(
        "nccl-hang", inNccl ? "the job waits inside NCCL" : "the job waits for its GPUs, perhaps for NCCL", {waiting}));
    findings.back().fix =
        "dump the stacks of all ranks, and look for one that is elsewhere; if none is, run ncclprobe "
        "on these hosts";
  }
  // A job that runs well waits for its GPUs most of the time.
  for (Candidate& finding : findings) {
    finding.is_outcome = inNccl;
    finding.untested = !inNccl && !troubled(logs);
  }
  return findings;
}

/// Whether the job ran on after its stacks were taken, or they are only those of its end.
bool stacksMeanNothing(const LogFacts& logs) {
  const auto endsLater = [&](Sign sign) {
    const Quote& last = logs.stacks.back().quote;
    return has(logs, sign) && find(logs, sign)->first.file == last.file && find(logs, sign)->first.order > last.order;
  };
  return std::ranges::any_of(logs.stacks, &ProcessStack::moved) || endsLater("closed") || endsLater("test-passed") ||
         (std::ranges::all_of(logs.stacks, &ProcessStack::on_signal) && has(logs, "interrupted"));
}

Candidates waitingStacks(const LogFacts& logs) {
  return logs.stacks.empty() || stacksMeanNothing(logs) ? Candidates{} : judgeStacks(logs);
}

}  // namespace
}  // namespace logs

Detectors stackDetectors() { return {logs::inAnalysis("nccl-hang", logs::waitingStacks)}; }

}  // namespace ncclprobe::diagnosis
