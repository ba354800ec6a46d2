#include "repro/analysis.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "base/utc.hpp"
#include "diagnosis/diagnosis.hpp"
#include "diagnosis/policy/jobs.hpp"
#include "diagnosis/policy/policy.hpp"
#include "evidence/trial_logs.hpp"
#include "knowledge/causes.hpp"
#include "repro/actions.hpp"
#include "repro/live/job_facts.hpp"

namespace ncclprobe::repro {
namespace {

Report judgeJobs(std::vector<evidence::JobEvidence> jobs, const std::vector<std::string>& skipped,
                 const std::vector<std::string>& unread) {
  // Nothing tells to which of several jobs an unread input belongs.
  if (jobs.size() > 1 && !unread.empty()) jobs.push_back({.name = "the inputs that were not read"});
  jobs.back().logs.skipped = skipped;
  jobs.back().logs.unread = unread;
  std::vector<diagnosis::JudgedJob> judged;
  judged.reserve(jobs.size());
  for (evidence::JobEvidence& job : jobs) {
    judged.push_back(
        {job.name, job.restarted, makeReport({.logs = std::move(job.logs), .calls = std::move(job.calls)}, false)});
  }
  Report report = diagnosis::combineJobs(std::move(judged));
  if (report.evidence.logs) report.evidence.logs->skipped = skipped;
  return report;
}

}  // namespace

Report makeReport(Evidence evidence, bool simulated) {
  Report report{.version = NCCLPROBE_VERSION,
                .created = formatUtc(std::time(nullptr)),
                .simulated = simulated,
                .complete = !evidence.early_end,
                .verdict = diagnosis::diagnose(evidence)};
  report.evidence = std::move(evidence);
  addJobFacts(report);
  report.verdict.actions = makeActions(report);
  evidence::quoteLogs(report.evidence);
  return report;
}

Report analyzeInputs(evidence::Inputs inputs) {
  // The first report gives the evidence and the advice, so one that has failed goes first.
  const auto hasFailed = [](const Report& saved) { return saved.verdict.status == Status::Failed; };
  std::stable_partition(inputs.reports.begin(), inputs.reports.end(), hasFailed);
  const bool hasText = inputs.jobs.front().logs.texts > 0 || inputs.jobs.front().calls;
  Report ofLogs = judgeJobs(std::move(inputs.jobs), inputs.skipped, inputs.unread);
  if (inputs.reports.empty() || !inputs.unread.empty() || (hasText && ofLogs.verdict.status != Status::Untested)) {
    inputs.reports.push_back(std::move(ofLogs));
  } else {
    std::ranges::copy_if(ofLogs.verdict.findings, std::back_inserter(inputs.reports.front().verdict.findings),
                         [](const Finding& finding) { return knowledge::isAbout(finding, "input-left-out"); });
  }
  const auto faults = [](const Report& one) {
    return std::ranges::count_if(one.verdict.findings,
                                 [](const Finding& finding) { return finding.severity != Severity::Info; });
  };
  const auto faultsOfFirst = faults(inputs.reports.front());
  Report report = diagnosis::combineReports(std::move(inputs.reports));
  // The evidence is that of the first report, whose rest may hold the parts that the others blame.
  report.verdict.actions = faults(report) == faultsOfFirst ? makeActions(report) : settingActions(report);
  std::vector<Attachment>& attachments = report.evidence.attachments;
  if ((attachments.empty() || report.evidence.calls) && !report.redacted)
    std::ranges::move(inputs.excerpts, std::back_inserter(attachments));
  evidence::quoteLogs(report.evidence);
  return report;
}

Report openReport(const std::string& path, const std::string& ifNone) {
  evidence::Inputs inputs = evidence::readInputs({path});
  if (!inputs.unread.empty()) throw Error(ErrorKind::Input, "cannot read " + join(inputs.unread, "; "));
  if (inputs.reports.empty()) throw Error(ErrorKind::Input, path + " " + ifNone);
  return diagnosis::combineReports(std::move(inputs.reports));
}

}  // namespace ncclprobe::repro
