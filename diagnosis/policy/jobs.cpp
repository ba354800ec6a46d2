#include "diagnosis/policy/jobs.hpp"

#include <algorithm>

#include "diagnosis/policy/policy.hpp"
#include "knowledge/causes.hpp"

namespace ncclprobe::diagnosis {
namespace {

bool showsNothing(const JudgedJob& job) {
  const std::vector<Finding>& findings = job.report.verdict.findings;
  return !findings.empty() && knowledge::isAbout(findings.front(), "nothing-recognised");
}

/// The logs of one job's hosts can look like several jobs. A cause then says more than the failures that it led to.
auto precedence(const JudgedJob& job) {
  const Verdict& verdict = job.report.verdict;
  const Finding* lead = verdict.findings.empty() ? nullptr : &verdict.findings.front();
  const auto cause = lead == nullptr ? std::nullopt : knowledge::CauseId::find(lead->id);
  return std::tuple(job.restarted, -gravityOf(verdict.status),
                    lead == nullptr || lead->confidence == Confidence::Suspect, !cause || (*cause)->symptom);
}

void demoteToNote(Verdict& verdict) {
  std::erase_if(verdict.findings, [](const Finding& finding) { return finding.severity == Severity::Info; });
  verdict.findings.resize(std::min<size_t>(verdict.findings.size(), 1));
  verdict.status = Status::Healthy;
  for (Finding& finding : verdict.findings) {
    finding.severity = Severity::Info;
    finding.untested = false;
    finding.title = "before a restart: " + finding.title;
  }
}

}  // namespace

Report combineJobs(std::vector<JudgedJob> jobs) {
  uint64_t lines = 0;
  for (const JudgedJob& job : jobs) lines += job.report.evidence.logs ? job.report.evidence.logs->lines : 0;
  // An attempt counts after all if the next one shows nothing.
  for (size_t job = jobs.size(); job-- > 1;) jobs[job - 1].restarted &= jobs[job].restarted || !showsNothing(jobs[job]);
  if (std::ranges::all_of(jobs, showsNothing)) jobs.resize(1);
  std::vector<Finding> silent;
  for (const JudgedJob& job : jobs) {
    if (jobs.size() == 1 || !showsNothing(job) || !silent.empty()) continue;
    Finding& note = silent.emplace_back(job.report.verdict.findings.front());
    note.severity = Severity::Info;
    note.untested = false;
    note.title = "the input shows neither the work nor the end of what starts at " + job.name;
  }
  if (jobs.size() > 1) std::erase_if(jobs, showsNothing);
  std::vector<JobSummary> summaries;
  for (JudgedJob& job : jobs) {
    if (jobs.size() == 1) break;
    summaries.push_back({job.name, job.report.verdict.status, job.restarted});
    if (job.report.evidence.logs) summaries.back().hosts = job.report.evidence.logs->hosts;
    if (job.restarted) demoteToNote(job.report.verdict);
    for (Finding& finding : job.report.verdict.findings)
      finding.evidence.push_back("in the job that starts at " + job.name);
  }
  std::ranges::stable_sort(jobs, {}, precedence);
  std::vector<Report> reports;
  reports.reserve(jobs.size());
  for (JudgedJob& job : jobs) reports.push_back(std::move(job.report));
  Report combined = combineReports(std::move(reports));
  combined.jobs = std::move(summaries);
  std::ranges::move(silent, std::back_inserter(combined.verdict.findings));
  if (combined.evidence.logs) combined.evidence.logs->lines = lines;
  return combined;
}

}  // namespace ncclprobe::diagnosis
