#include "repro/replay/source.hpp"

#include <algorithm>

#include "diagnosis/diagnosis.hpp"
#include "model/wording.hpp"
#include "repro/replay/excerpt.hpp"
#include "schema/script.hpp"

namespace ncclprobe::repro {

Cut cutJob(const JobCalls& job) {
  const auto groups = groupByJob(job.samples);
  if (!job.attached || groups.empty()) return cutScript(job);
  const auto& samples = groups.front();
  const std::vector<int> ranks = jobRanks(samples);
  JobCalls remembered;
  for (size_t index = 0; index < samples.size(); ++index) {
    ProcessCalls& process = remembered.processes.emplace_back(ProcessCalls{.rank = ranks[index]});
    // The order of calls across communicators is not known, so all ranks are given the same.
    std::vector<CommunicatorSample> communicators = samples[index]->communicators;
    std::ranges::sort(communicators, {}, &CommunicatorSample::id);
    for (const CommunicatorSample& own : communicators) {
      for (Call call : own.calls) {
        call.communicator = process.memberships.size();
        process.calls.push_back(std::move(call));
      }
      process.memberships.push_back({.id = own.id, .rank = own.rank, .size = own.size, .issued = own.allLaunched()});
    }
  }
  return cutScript(remembered);
}

ReplaySource sourceOf(const JobCalls& job) {
  Cut cut = cutJob(job);
  ReplaySource source{std::move(cut.script), {.left_out = std::move(cut.left_out)}};
  for (const Finding& finding : diagnosis::diagnose({.calls = job}).findings) {
    if (finding.severity != Severity::Error || finding.scope != Scope::Application ||
        finding.confidence == Confidence::Suspect)
      continue;
    // Not its evidence, which shows the job's stacks: this report is for a vendor.
    source.facts.faults.push_back({.id = finding.id,
                                   .confidence = finding.confidence,
                                   .scope = finding.scope,
                                   .title = "in the recording, " + finding.title,
                                   .fix = finding.fix,
                                   .evidence = {"this is the application's fault, and would fail on any hardware",
                                                "for the details, run ncclprobe analyze on the recording"},
                                   .ranks = finding.ranks});
  }
  if (source.script.calls.empty() && source.facts.faults.empty()) {
    const std::vector<std::string>& leftOut = source.facts.left_out;
    throw Error(ErrorKind::Input, leftOut.empty() ? "it holds no collective, send or receive"
                                                  : "it holds only " + join(leftOut, ", and "));
  }
  return source;
}

void installReplay(Evidence& evidence, const ReplaySource& source) {
  const bool inOrder = evidence.ranks.size() == source.script.order.size();
  std::vector<int> tested;
  std::vector<int> seats(evidence.ranks.back().rank + 1, -1);
  for (const RankFacts& rank : evidence.ranks) {
    seats[rank.rank] = inOrder ? static_cast<int>(tested.size()) : rank.rank;
    tested.push_back(rank.rank);
  }
  const auto script = std::make_shared<const Script>(excerpt(source.script, source.script.allCalls(), seats).script);
  if (script->calls.empty() && source.facts.faults.empty())
    throw Error(ErrorKind::Usage, "--ranks: no recorded call runs among " + describeRanks(tested));
  evidence.replay = source.facts;
  evidence.replay->calls = script->calls.size();
  Workload& workload = evidence.plan.value().workload;
  workload = workloadOf(script, script->allCalls());
  if (script->calls.empty()) {
    workload.script.reset();
  } else {
    attachScript(evidence, kScriptFile, {.ranks = tested, .workload = workload});
  }
}

void attachScript(Evidence& evidence, const std::string& file, const TrialSpec& spec) {
  evidence.attachments.push_back(
      {file, scriptText(excerpt(*spec.workload.script, spec.workload.calls, spec.ranks).script)});
}

}  // namespace ncclprobe::repro
