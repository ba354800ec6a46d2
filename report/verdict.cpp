#include "report/verdict.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <map>
#include <set>

#include "base/text.hpp"
#include "model/wording.hpp"
#include "report/layout.hpp"
#include "report/report_files.hpp"
#include "report/rows.hpp"

namespace ncclprobe::report {
namespace {

constexpr size_t kScreenLines = 23;
constexpr size_t kEvidenceLines = 2;
constexpr size_t kMostFixLines = 12;  // Any fix of ours is whole in these, even at 40 columns.
constexpr size_t kMostCalls = 3;
constexpr size_t kFurtherFaultsAlwaysShown = 2;
constexpr size_t kMostNotesIfFailed = 2;
constexpr size_t kMostNotes = 12;
constexpr size_t kLongestCommand = 600;

std::string describeHealthy(const Report& report) {
  const Evidence& evidence = report.evidence;
  if (evidence.command)
    return "the command did not fail in " +
           counted(std::ranges::count(evidence.trials, Outcome::Pass, &Trial::outcome), "run");
  std::vector<std::string> passed;
  for (Stage stage : evidence.allStages()) {
    if (evidence.outcomeOf(stage) == Outcome::Pass)
      passed.push_back(stage == Stage::Collective && evidence.replay ? "replay" : name(stage));
  }
  if (passed.empty() && evidence.logs && evidence.logs->timeline.finish && report.jobs.empty()) {
    return fmt::format("{}, and nothing in this input points to a fault",
                       evidence.logs->signs.contains("test-passed") ? "the test passed" : "the job finished");
  }
  if (passed.empty() && evidence.job && !evidence.job->summary.empty()) return evidence.job->summary;
  if (passed.empty()) return "nothing in this input points to a fault";
  return fmt::format("{} passed on {}", describeList(passed, passed.size()), counted(evidence.ranks.size(), "rank"));
}

std::string headlineWith(const Report& report, std::string_view suspect) {
  const Finding* leading = leadingFinding(report.verdict);
  std::vector<std::string> marks;
  if (report.simulated) marks.emplace_back("simulated");
  if (leading != nullptr && !leading->untested)
    marks.emplace_back(leading->confidence == Confidence::Suspect ? suspect : name(leading->confidence));
  return fmt::format("{}{}: {}", boost::to_upper_copy(name(report.verdict.status)),
                     marks.empty() ? "" : " (" + join(marks, ", ") + ")",
                     leading != nullptr ? leading->title : describeHealthy(report));
}

std::string paintedHeadline(const Report& report, const Screen& screen) {
  const std::string text = hanging("", headline(report), screen.verbose ? SIZE_MAX : 4, screen.width);
  const size_t status = name(report.verdict.status).size();
  return screen.paint(inkOf(report.verdict.status), text.substr(0, status)) +
         screen.paint(Ink::Bold, text.substr(status));
}

/// A quoted line starts with "PATH:LINE:". The end of a path is enough to tell the ranks' logs apart.
std::string withShortPath(const std::string& line) {
  constexpr size_t kLongestPath = 32;
  const size_t end = line.find_first_of(": ");
  if (end == std::string::npos || line[end] != ':' || end <= kLongestPath) return line;
  const size_t slash = std::min(line.find('/', end - kLongestPath), line.rfind('/', end));
  return slash < end && slash > 3 ? "..." + line.substr(slash) : line;
}

void addWhy(Rows& rows, const Finding& finding, bool verbose) {
  std::vector<std::string> lines;
  if (finding.cause) lines.push_back(fmt::format("{} ({})", finding.cause->text, describe(finding.cause->confidence)));
  const size_t most = lines.size() + kEvidenceLines;
  for (const std::string& line : finding.evidence) {
    const bool hexValues = contains(line, "(0x");
    if (verbose || (lines.size() < most && !hexValues && line != finding.title))
      lines.push_back(verbose ? line : withShortPath(line));
  }
  for (const std::string& line : lines) rows.add(&line == lines.data() ? "Why" : "", line);
}

void addReproducer(Rows& rows, const Reproducer& reproducer, bool verbose) {
  const std::vector<std::string>& calls = reproducer.calls;
  for (const std::string& call : firstOf(calls, kMostCalls)) rows.add(&call == calls.data() ? "Fails at" : "", call, 2);
  if (calls.size() > kMostCalls) rows.add("", fmt::format("and {} more", calls.size() - kMostCalls));
  if (!verbose) return;
  if (reproducer.command.size() > kLongestCommand) {
    rows.add("Reproduce", fmt::format("run the report's {}", kReproduceFile));
  } else {
    rows.addCommand("Reproduce", reproducer.command);
  }
  if (!reproducer.where.empty()) rows.add("", reproducer.where);
}

void addJobs(Rows& rows, const std::vector<JobSummary>& jobs) {
  std::map<std::string, int> counts;
  for (const JobSummary& job : jobs) ++counts[job.restarted ? "restarted" : name(job.status)];
  const auto parts = describeEach(counts, [](const auto& one) { return fmt::format("{} {}", one.second, one.first); });
  if (!jobs.empty()) rows.add("Jobs", "judged separately: " + join(parts, ", "));
}

/// Whether it is an error beside the leading one, with a fix of its own. A rival explanation or a suspect is not.
bool isFurtherFault(const Finding& finding, const Finding* leading) {
  if (leading == nullptr || finding.severity != Severity::Error || isSamePart(finding, *leading)) return false;
  return finding.explains.empty() && finding.confidence != Confidence::Suspect && finding.fix != leading->fix;
}

/// Shows as many as fit in `room` lines, and names the rest. Further faults come with their fix, because mending the
/// first alone will not help. A pass always shows its notes, since they say what it did not cover.
void addOtherFindings(Rows& rows, const Verdict& verdict, size_t room, bool verbose) {
  const Finding* leading = leadingFinding(verdict);
  const auto lines = [](const Rows& some) { return static_cast<size_t>(std::ranges::count(some.text(), '\n')); };
  size_t faults = 0;
  size_t notes = 0;
  std::vector<std::string> rest;
  for (const Finding& finding : verdict.findings) {
    // The leading finding's cause has been shown under "Why".
    const bool isCause = leading != nullptr && isCauseOf(finding, *leading);
    if (&finding == leading || (isCause && !verbose)) continue;
    const bool note = finding.severity == Severity::Info;
    const bool fault = isFurtherFault(finding, leading);
    Rows more = rows;
    more.add(note ? "Note" : "Also",
             fmt::format("{}{} [{}]", finding.title,
                         note || finding.untested ? "" : " (" + describe(finding.confidence) + ")", finding.id));
    if (fault) more.add("  Fix", finding.fix, kMostFixLines);
    if (!finding.source.empty()) more.addVerbatim("  From", finding.source);
    const bool tooManyNotes = note && ++notes > (verdict.status == Status::Failed ? kMostNotesIfFailed : kMostNotes);
    const bool fits = lines(more) <= room || verdict.status == Status::Healthy;
    if (verbose || (fault && ++faults <= kFurtherFaultsAlwaysShown) || (fits && !tooManyNotes)) {
      rows = std::move(more);
    } else if (std::ranges::count(rest, finding.id) == 0) {
      rest.push_back(finding.id);
    }
  }
  if (!rest.empty()) rows.add("", "--verbose has more: " + describeList(rest, 8));
}

}  // namespace

const Finding* leadingFinding(const Verdict& verdict) {
  if (verdict.status == Status::Healthy) return nullptr;
  const auto found = std::ranges::find_if(verdict.findings, [&](const Finding& finding) {
    return finding.untested == (verdict.status == Status::Untested);
  });
  return found == verdict.findings.end() ? nullptr : &*found;
}

bool isSamePart(const Finding& one, const Finding& other) {
  if (!one.nics.empty() || !other.nics.empty()) return one.nics == other.nics;
  const auto gpusOf = [](const Finding& finding) {
    std::set<int> ranks;
    if (finding.scope != Scope::Gpu && finding.scope != Scope::Link) return ranks;
    ranks.insert(finding.ranks.begin(), finding.ranks.end());
    for (const Link& link : finding.links) {
      if (finding.ranks.empty()) ranks.insert(link.begin(), link.end());
    }
    return ranks;
  };
  return !gpusOf(one).empty() && gpusOf(one) == gpusOf(other);
}

bool isCauseOf(const Finding& finding, const Finding& symptom) {
  return symptom.cause && symptom.cause->text == finding.title && symptom.fix == finding.fix;
}

std::string locationRow(const std::string& location, const Screen& screen) {
  Rows rows(screen);
  for (const std::string& line : split(location, '\n')) rows.addVerbatim(rows.text().empty() ? "Report" : "", line);
  return rows.text();
}

std::string headline(const Report& report) { return headlineWith(report, "cause only suspected"); }

std::string statusLine(const Report& report) { return headlineWith(report, name(Confidence::Suspect)); }

std::string verdictText(const Report& report, const std::string& location, const Screen& screen) {
  constexpr size_t kLinesAtTheEnd = 4;
  const Verdict& verdict = report.verdict;
  const Finding* leading = leadingFinding(verdict);
  const std::string top = paintedHeadline(report, screen);
  Rows rows(screen);
  for (const Action& action : verdict.actions) {
    const bool best = &action == verdict.actions.data();
    rows.addAction(best ? "Run now" : "Or", action, best);
  }
  if (leading != nullptr) {
    if (!leading->settle.empty()) rows.addCommand("Next", leading->settle);
    rows.add("Fix", leading->fix, kMostFixLines);
    // A workaround carries the caveat itself.
    if (!verdict.workaround && !leading->caveat.empty()) rows.add("But", leading->caveat);
    if (!leading->nodes.empty())
      rows.add(leading->nodes.size() > 1 ? "Nodes" : "Node", describeList(leading->nodes, 8));
    addWhy(rows, *leading, screen.verbose);
    if (!leading->source.empty()) rows.addVerbatim("From", leading->source);
  }
  if (verdict.reproducer) addReproducer(rows, *verdict.reproducer, screen.verbose);
  addJobs(rows, report.jobs);
  addOtherFindings(rows, verdict,
                   kScreenLines - kLinesAtTheEnd - std::min<size_t>(std::ranges::count(top, '\n'), kLinesAtTheEnd),
                   screen.verbose);
  if (leading != nullptr) rows.addCommand("More", "ncclprobe explain " + shellQuote(leading->id));
  return top + rows.text() + locationRow(location, screen);
}

}  // namespace ncclprobe::report
