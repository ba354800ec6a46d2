#include <fmt/core.h>

#include "base/text.hpp"
#include "diagnosis/detector.hpp"
#include "diagnosis/detectors/calls/job.hpp"
#include "diagnosis/detectors/live/sampled_job.hpp"
#include "diagnosis/next_commands.hpp"

namespace ncclprobe::diagnosis {
namespace {

/// An error that these detectors find in the records is the failure itself, and not only an explanation of one.
template <Candidates (*Detect)(const Evidence&)>
Candidates asOutcome(const Evidence& evidence) {
  Candidates found = Detect(evidence);
  for (Candidate& candidate : found) candidate.is_outcome = candidate.severity == Severity::Error;
  return found;
}

Candidates pauses(const Evidence& evidence) {
  if (!evidence.calls) return {};
  size_t most = 0;
  double longest = 0;
  for (const ProcessCalls& process : evidence.calls->processes) {
    most = std::max(most, process.pauses.size());
    for (const Pause& pause : process.pauses) longest = std::max(longest, pause.seconds);
  }
  if (most == 0) return {};
  return {note(fmt::format("the job went on after {} of {}{:.1f} s", counted(most, "pause"), most > 1 ? "up to " : "",
                           longest))};
}

Candidates unseen(const Evidence& evidence) {
  if (!evidence.calls) return {};
  const JobCalls& job = *evidence.calls;
  Candidate finding = note("");
  std::vector<std::string>& gaps = finding.evidence;
  const auto any = [&](auto test) { return std::ranges::any_of(job.processes, test); };
  const bool hasText = evidence.logs && evidence.logs->texts > 0;
  if (job.attached && job.samples.empty()) {
    finding = warning("");
    finding.untested = true;
    finding.fix = "run this on a host of the job, as its user or as root, and inside its container if it has one";
    gaps.emplace_back("no running process that uses NCCL was found");
  } else if (!job.attached && !job.alarmed && !job.sawNccl() && !hasText) {
    finding.severity = Severity::Warning;
    finding.untested = true;
    finding.fix = "check that the command uses NCCL, and that it passes its environment on to its processes";
    gaps.emplace_back("no NCCL call was seen at all");
  }
  if (any([](const ProcessCalls& one) { return one.captured_calls > 0; }))
    gaps.emplace_back("calls were captured in CUDA graphs, whose replays are not seen");
  if (any([](const ProcessCalls& one) { return one.source == CallSource::Profiler; }))
    gaps.emplace_back("calls were seen through NCCL's profiler interface, which hides their operators");
  gaps.insert(gaps.end(), job.unseen.begin(), job.unseen.end());
  if (job.attached) std::ranges::move(live::unseenInSamples(evidence), std::back_inserter(gaps));
  if (gaps.empty()) return {};
  constexpr size_t kMostInTitle = 2;
  const auto rest = gaps.begin() + std::min<ptrdiff_t>(std::ssize(gaps), kMostInTitle);
  finding.title = join({gaps.begin(), rest}, "; ");
  gaps.erase(gaps.begin(), rest);
  return {finding};
}

/// The records may show nothing wrong although the command has failed.
Candidates failedCommand(const Evidence& evidence) {
  if (!evidence.calls || !evidence.calls->sawNccl() || !evidence.calls->exit || !evidence.calls->exit->failed())
    return {};
  const std::string end = describe(*evidence.calls->exit);
  if (evidence.calls->interrupted) {
    Candidate finding = warning("the job was told to end before it had finished", {"the command ended with " + end});
    finding.id = "ended-from-outside"_cause;
    finding.untested = true;
    finding.yields = Yields::ToAnyError;
    return {finding};
  }
  return {{.confidence = Confidence::Suspect,
           .title = fmt::format("the command ended with {}, and its NCCL calls do not show why", end),
           .fix = "read the job's own output, starting from its first error",
           .evidence = {"no rank was seen to fail, or to wait for another"},
           .settle = kAnalyzeOutput,
           .ruled_out_by = {"rank-crashed"},
           .yields = Yields::ToAnyError,
           .is_outcome = true,
           .basis = Basis::Outcome}};
}

}  // namespace

Detectors callDetectors() {
  return {{"collective-mismatch", asOutcome<calls::mismatch>},
          {"collective-mismatch", asOutcome<calls::transferMismatch>},
          {"nccl-hang", asOutcome<calls::hang>},
          {"send-unmatched", asOutcome<calls::leftoverTransfers>},
          {"rank-crashed", asOutcome<calls::badEnds>},
          {"application-error", failedCommand},
          {"rank-late", calls::lateRank},
          {"job-paused", pauses},
          {"calls-unseen", unseen}};
}

}  // namespace ncclprobe::diagnosis
