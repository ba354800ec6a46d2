#include "repro/live/job_facts.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "diagnosis/diagnosis.hpp"
#include "evidence/live/stack_reading.hpp"
#include "repro/replay/source.hpp"
#include "schema/script.hpp"

namespace ncclprobe::repro {
namespace {

RankFacts rankFactsOf(const ProcessSample& sample, int rank, const HostFacts* host) {
  RankFacts facts{.rank = rank, .host = sample.host, .settings = sample.settings};
  facts.identity.nccl_version = sample.nccl_version;
  facts.identity.nccl_path = sample.nccl_path;
  if (!sample.communicators.empty()) facts.identity.pci = sample.communicators.front().pci;
  if (const GpuFacts* gpu = host == nullptr ? nullptr : host->findGpu(facts.identity.pci)) {
    facts.identity.gpu_name = gpu->name;
    facts.identity.gpu_uuid = gpu->uuid;
  }
  return facts;
}

/// Ranks are alike if their main threads are at one Python line, in one kind of wait. Spinning threads differ in their
/// innermost frames, so native frames count only where nothing else tells.
void addJobStack(std::map<std::vector<std::string>, StackGroup>& groups, const ProcessSample& sample, int rank) {
  if (!sample.native_stack || sample.native_stack->threads.empty()) return;
  ProcessDump dump = *sample.native_stack;
  const ThreadDump main = dump.threads.front();
  std::vector<std::string> key = sample.python_stack;
  const size_t skipped = evidence::callerOfBlockingCall(main).value_or(0);
  if (key.empty()) key.assign(main.frames.begin() + static_cast<ptrdiff_t>(skipped), main.frames.end());
  key.push_back(name(sample.doing.value_or(Doing::Other)) + name(sample.state));
  if (!sample.python_stack.empty())
    dump.threads.insert(dump.threads.begin(), {main.tid, "Python", main.state, "", sample.python_stack});
  groups.try_emplace(key, StackGroup{.process = std::move(dump)}).first->second.ranks.push_back(rank);
}

void addSampledRanks(Evidence& evidence, const JobCalls& job) {
  constexpr size_t kMostGroups = 48;
  const auto jobs = groupByJob(job.samples);
  if (jobs.empty()) return;
  const auto& samples = jobs.front();
  const std::vector<int> ranks = jobRanks(samples);
  std::map<std::string, const HostFacts*> hosts;
  for (const HostSample& host : job.hosts) hosts.try_emplace(host.facts.name, &host.facts);
  for (const auto& [name, host] : hosts) evidence.hosts.push_back(*host);
  std::map<int, const ProcessSample*> byRank;
  for (size_t index = 0; index < samples.size(); ++index) byRank.try_emplace(ranks[index], samples[index]);
  byRank.erase(-1);
  std::map<std::vector<std::string>, StackGroup> groups;
  std::map<std::string, int> onHost;
  for (const auto& [rank, sample] : byRank) {
    evidence.ranks.push_back(rankFactsOf(*sample, rank, hosts[sample->host]));
    evidence.ranks.back().local_rank = onHost[sample->host]++;
    addJobStack(groups, *sample, rank);
  }
  for (auto& [key, group] : groups) evidence.stacks.push_back(std::move(group));
  std::ranges::stable_sort(evidence.stacks, {}, [](const StackGroup& group) { return group.ranks.size(); });
  evidence.stacks.resize(std::min(evidence.stacks.size(), kMostGroups));
}

/// A job that ended at once has records, but no samples.
void addRecordedRanks(std::vector<RankFacts>& ranks, const JobActivity& job) {
  for (const RankActivity& one : job.ranks) {
    if (one.rank >= 0 && findRank(ranks, one.rank) == nullptr) ranks.push_back({one.rank, one.host});
  }
}

}  // namespace

void addJobFacts(Report& report) {
  Evidence& evidence = report.evidence;
  if (!evidence.calls || !(evidence.job = diagnosis::describeJob(evidence, report.verdict))) return;
  const JobCalls& job = *evidence.calls;
  addSampledRanks(evidence, job);
  if (evidence.ranks.empty()) addRecordedRanks(evidence.ranks, *evidence.job);
  if (const std::string answer = job.rasAnswer(); !answer.empty()) evidence.attachments.push_back({"ras.txt", answer});
  if (report.verdict.status != Status::Failed) return;
  try {
    const Script script = cutJob(job).script;
    if (!script.calls.empty()) evidence.attachments.push_back({kScriptFile, scriptText(script)});
  } catch (const Error&) {
    return;  // `replay` says why, if it is given the folder.
  }
}

}  // namespace ncclprobe::repro
