#include "report/small_report.hpp"

#include "base/error.hpp"
#include "report/layout.hpp"
#include "report/verdict.hpp"
#include "schema/report.hpp"

namespace ncclprobe::report {
namespace {

/// The ranks stay, because they tie a finding to Slurm's nodes.
void dropEvidence(Report& report) {
  const Evidence& all = report.evidence;
  report.evidence = {.plan = all.plan, .ranks = all.ranks, .stages = all.stages, .early_end = all.early_end};
  report.host_table.reset();
  report.omitted.emplace_back("most of the evidence, for lack of room on the disk");
}

void dropRanks(Report& report) {
  report.evidence = {.stages = report.evidence.stages};
  report.omitted.emplace_back("the plan and the ranks");
}

/// What is left fits one block of a disk.
void keepHeadline(Report& report) {
  constexpr size_t kTextBytes = 400;
  Verdict brief{.status = report.verdict.status};
  if (const Finding* leading = leadingFinding(report.verdict)) {
    brief.findings = {{.id = leading->id,
                       .severity = leading->severity,
                       .confidence = leading->confidence,
                       .scope = leading->scope,
                       .title = shortened(leading->title, kTextBytes),
                       .fix = shortened(leading->fix, kTextBytes),
                       .untested = leading->untested}};
  }
  report.verdict = brief;
  report.omitted.emplace_back("all of the verdict but the status and the leading finding's title and fix");
}

}  // namespace

void writeLargestForm(const Report& report, const std::function<void(std::string_view json)>& write) {
  Report form = report;
  for (const auto shrink : {dropEvidence, dropRanks, keepHeadline}) {
    try {
      return write(jsonText(form));
    } catch (const Error&) {
      shrink(form);
    }
  }
  write(jsonText(form));
}

}  // namespace ncclprobe::report
