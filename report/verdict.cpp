#include "report/verdict.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <map>

#include "base/text.hpp"
#include "model/wording.hpp"
#include "report/layout.hpp"
#include "report/report_files.hpp"

namespace ncclprobe::report {
namespace {

constexpr size_t kMostEvidenceLines = 4;
constexpr size_t kMostCalls = 3;
constexpr size_t kMostOtherFindings = 4;
constexpr size_t kMostNotesIfHealthy = 12;
constexpr size_t kMostFurtherFixes = 2;
constexpr size_t kLongestCommand = 600;

std::string lead(const std::string& label) { return fmt::format("  {:<16}", label); }

std::string row(const std::string& label, std::string_view text, size_t mostLines = 2) {
  return hanging(lead(label), text, mostLines);
}

/// A command is never wrapped, so that it can be pasted.
std::string commandRow(const std::string& label, const std::string& command) {
  return lead(label) + printable(command) + "\n";
}

/// What the user preloads already stays.
std::string preloadCommand(const std::string& library) {
  return exportCommand({{"LD_PRELOAD", library}}) + "${LD_PRELOAD:+:$LD_PRELOAD}";
}

std::string workaroundRows(const Workaround& workaround) {
  const Change& change = workaround.change;
  std::string rows;
  const auto label = [&] { return rows.empty() ? "Run now" : ""; };
  if (!change.settings.empty()) rows += commandRow(label(), exportCommand(change.settings));
  if (!change.per_host.empty()) rows += row(label(), describe(Change{.per_host = change.per_host}));
  if (change.nccl_lib) rows += commandRow(label(), preloadCommand(*change.nccl_lib));
  return rows + row("", "(" + describeProof(workaround) + ")", 3);
}

std::string listRows(const std::string& label, std::span<const std::string> texts) {
  std::string rows;
  for (const std::string& text : texts) rows += row(rows.empty() ? label : "", text);
  return rows;
}

std::string describeHealthy(const Report& report) {
  const Evidence& evidence = report.evidence;
  if (evidence.command)
    return "the command did not fail in " +
           counted(std::ranges::count(evidence.trials, Outcome::Pass, &Trial::outcome), "run");
  std::vector<std::string> passed;
  for (Stage stage : evidence.allStages()) {
    if (evidence.outcomeOf(stage) == Outcome::Pass) passed.push_back(name(stage));
  }
  if (passed.empty() && evidence.logs && evidence.logs->timeline.finish && report.jobs.empty()) {
    return fmt::format("{}, and nothing in this input points to a fault",
                       evidence.logs->signs.contains("test-passed") ? "the test passed" : "the job finished");
  }
  if (passed.empty() && evidence.job && !evidence.job->summary.empty()) return evidence.job->summary;
  if (passed.empty()) return "nothing in this input points to a fault";
  return fmt::format("{} passed on {}", describeList(passed), counted(evidence.ranks.size(), "rank"));
}

std::string jobsRow(const std::vector<JobSummary>& jobs) {
  std::map<std::string, int> counts;
  for (const JobSummary& job : jobs) ++counts[job.restarted ? "restarted" : name(job.status)];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [what, count] : counts) parts.push_back(fmt::format("{} {}", count, what));
  return jobs.empty() ? "" : row("Jobs", "judged separately: " + join(parts, ", "));
}

std::string titleRow(const std::string& label, const Finding& finding) {
  return row(label, fmt::format("{} [{}]", finding.title, finding.id));
}

/// Further errors come with their fix, because mending the first alone will not help. Warnings and notes each have room
/// of their own, so that neither crowds out the other.
std::string otherFindingRows(const Verdict& verdict, const Finding* leading) {
  std::string rows;
  std::map<Severity, size_t> seen;
  std::vector<std::string> rest;
  const size_t mostNotes = verdict.status == Status::Healthy ? kMostNotesIfHealthy : kMostOtherFindings;
  for (const Finding& finding : verdict.findings) {
    if (&finding == leading) continue;
    const bool note = finding.severity == Severity::Info;
    const size_t number = ++seen[finding.severity];
    if (number > (note ? mostNotes : kMostOtherFindings)) {
      if (std::ranges::count(rest, finding.id) == 0) rest.push_back(finding.id);
      continue;
    }
    rows += titleRow(note ? "Note" : fmt::format("Also ({})", name(finding.confidence)), finding);
    if (isFurtherFault(finding, leading) && number <= kMostFurtherFixes) rows += row("  Fix", finding.fix);
  }
  return rest.empty() ? rows : rows + row("", fmt::format("--json has more: {}", describeList(rest, 8)));
}

}  // namespace

const Finding* leadingFinding(const Verdict& verdict) {
  if (verdict.status == Status::Healthy) return nullptr;
  const auto found = std::ranges::find_if(verdict.findings, [&](const Finding& finding) {
    return finding.untested == (verdict.status == Status::Untested);
  });
  return found == verdict.findings.end() ? nullptr : &*found;
}

bool isFurtherFault(const Finding& finding, const Finding* leading) {
  if (leading == nullptr || &finding == leading || finding.severity != Severity::Error) return false;
  return finding.explains.empty() && finding.confidence != Confidence::Suspect && finding.fix != leading->fix;
}

std::string describeProof(const Workaround& workaround) {
  std::string how = name(workaround.confidence);
  if (!workaround.transports.empty()) how += "; runs via " + describeList(workaround.transports);
  if (workaround.busbw > 0) how += fmt::format(", at {} bus bandwidth", formatRate(workaround.busbw.value_or(0)));
  return workaround.cost.empty() ? how : how + "; " + workaround.cost;
}

std::string workaroundText(const Change& change) {
  std::vector<std::string> lines;
  if (!change.settings.empty()) lines.push_back(exportCommand(change.settings));
  if (!change.per_host.empty()) lines.push_back(describe(Change{.per_host = change.per_host}));
  if (change.nccl_lib) lines.push_back(preloadCommand(*change.nccl_lib));
  return join(lines, "\n");
}

std::string locationLine(const std::string& location) { return commandRow("Report", location); }

std::string headline(const Report& report) {
  const Finding* leading = leadingFinding(report.verdict);
  std::vector<std::string> marks;
  if (report.simulated) marks.emplace_back("simulated");
  if (leading != nullptr && !leading->untested) marks.push_back(name(leading->confidence));
  return fmt::format("{}{}: {}", boost::to_upper_copy(name(report.verdict.status)),
                     marks.empty() ? "" : " (" + join(marks, ", ") + ")",
                     leading != nullptr ? leading->title : describeHealthy(report));
}

std::string verdictText(const Report& report, const std::string& location) {
  const Verdict& verdict = report.verdict;
  const Finding* leading = leadingFinding(verdict);
  std::string text = hanging("", headline(report), 3);
  if (leading != nullptr) {
    text += listRows("Evidence", firstOf(leading->evidence, kMostEvidenceLines));
    if (!leading->nodes.empty())
      text += row(leading->nodes.size() > 1 ? "Nodes" : "Node", describeList(leading->nodes, 8));
    if (leading->cause) text += row(fmt::format("Cause ({})", name(leading->cause->confidence)), leading->cause->text);
  }
  if (verdict.workaround) {
    text += workaroundRows(*verdict.workaround);
    for (const std::string& caveat : verdict.workaround->caveats) text += row("But", caveat);
  } else if (leading != nullptr && !leading->caveat.empty()) {
    text += row("Mind", leading->caveat);
  }
  if (leading != nullptr) text += row("Fix", fmt::format("{} [{}]", leading->fix, leading->id), 3);
  if (leading != nullptr && !leading->settle.empty()) text += commandRow("To settle it", leading->settle);
  if (verdict.reproducer) {
    const std::vector<std::string>& calls = verdict.reproducer->calls;
    text += listRows("Failing calls", firstOf(calls, kMostCalls));
    if (calls.size() > kMostCalls) text += row("", fmt::format("and {} more", calls.size() - kMostCalls));
    const std::string& command = verdict.reproducer->command;
    text += commandRow("Reproduce",
                       command.size() > kLongestCommand ? fmt::format("run the report's {}", kScriptFile) : command);
    if (!verdict.reproducer->where.empty()) text += row("", verdict.reproducer->where);
  }
  text += jobsRow(report.jobs);
  text += otherFindingRows(verdict, leading);
  if (!location.empty()) text += locationLine(location);
  return text;
}

}  // namespace ncclprobe::report
