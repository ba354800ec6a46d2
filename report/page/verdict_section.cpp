// The card at the top of the page. Its labels are those of the terminal, in the same order.
#include <algorithm>

#include "model/wording.hpp"
#include "report/layout.hpp"
#include "report/page/sections.hpp"
#include "report/progress.hpp"
#include "report/report_files.hpp"
#include "report/summaries.hpp"
#include "report/verdict.hpp"

namespace ncclprobe::report {
namespace {

constexpr size_t kMostFindings = 24;
constexpr size_t kMostEvidenceLines = 12;
constexpr size_t kMostCommandBytes = 2000;

Html command(const std::string& text) {
  if (text.empty()) return {};
  const std::string line = shortened(text, kMostCommandBytes);
  const size_t comment = std::min(line.find("  # "), line.size());
  return Html("<pre class='command'>{}<span>{}</span></pre>", line.substr(0, comment), line.substr(comment));
}

Html paragraph(const std::string& text) { return text.empty() ? Html() : Html("<p>{}</p>", text); }

/// The row that says what to do first has the largest type under the headline.
Html leadRow(std::string_view label, const Html& value) {
  return Html("<tr class='lead'><th scope='row'>{}</th><td>{}</td></tr>", label, value);
}

Html actionRows(const std::vector<Action>& actions) {
  Html rows;
  for (const Action& action : actions) {
    Html what = paragraph(action.what);
    for (const std::string& line : action.commands) what += command(line);
    if (!action.result.empty()) what += note(action.result);
    rows += rows.empty() ? leadRow("Run now", what) : labelled("Or", what);
    Html caveats;
    for (const std::string& caveat : action.caveats) caveats += paragraph(caveat);
    rows += labelled("But", caveats);
  }
  return rows;
}

std::string culprits(const Finding& finding) {
  std::vector<std::string> parts;
  if (!finding.hosts.empty()) parts.push_back(describeList(finding.hosts, 8));
  if (!finding.nodes.empty()) parts.push_back("on " + describeList(finding.nodes, 8));
  if (!finding.ranks.empty()) parts.push_back(describeRanks(finding.ranks));
  if (!finding.links.empty()) parts.push_back(describeLinks(finding.links));
  if (!finding.nics.empty()) parts.push_back(describeList(describeEach(finding.nics, describeNic), 8));
  return join(parts, "; ");
}

Finding withEvidenceOfCause(Finding symptom, const Verdict& verdict) {
  for (const Finding& finding : verdict.findings) {
    if (isCauseOf(finding, symptom))
      symptom.evidence.insert(symptom.evidence.end(), finding.evidence.begin(), finding.evidence.end());
  }
  return symptom;
}

/// Writes findings one after another, and says nothing twice.
class FindingWriter {
 public:
  explicit FindingWriter(const std::vector<Action>& actions) {
    for (const Action& action : actions) said_.insert(action.caveats.begin(), action.caveats.end());
  }

  Html leadingRows(const Finding& finding, bool hasAction) {
    Html rows = hasAction ? Html() : labelled("But", once(finding.caveat));
    const Html next = command(once(finding.settle));
    const Html fix = paragraph(fixOf(finding));
    rows += hasAction || next.empty() ? labelled("Next", next) : leadRow("Next", next);
    rows += hasAction || !next.empty() || fix.empty() ? labelled("Fix", fix) : leadRow("Fix", fix);
    return rows += labelled("Why", why(finding));
  }

  Html alsoRow(const Finding& finding) {
    return labelled("Also", Html("<p><b>{}</b> <span class='note'>{} {}, {}</span></p>{}", finding.title,
                                 name(finding.confidence), name(finding.severity), finding.id, details(finding)));
  }

  Html noteLine(const Finding& finding) {
    return Html("<details><summary>{}</summary>{}{}</details>", finding.title, details(finding), note(finding.id));
  }

 private:
  std::string once(const std::string& text) { return said_.insert(text).second ? text : ""; }

  std::string fixOf(const Finding& finding) {
    if (std::ranges::any_of(fixed_, [&](const Finding& earlier) { return isSamePart(earlier, finding); })) return "";
    fixed_.push_back(finding);
    return once(finding.fix);
  }

  Html why(const Finding& finding) {
    Html html;
    if (finding.cause && !once(finding.cause->text).empty())
      html.add("<p>{} <span class='note'>({})</span></p>", finding.cause->text, name(finding.cause->confidence));
    Html lines;
    for (const std::string& line : firstOf(finding.evidence, kMostEvidenceLines)) {
      if (!once(line).empty()) lines.add("<li>{}</li>", line);
    }
    return lines.empty() ? html : Html("{}<ul>{}</ul>", html, lines);
  }

  Html details(const Finding& finding) {
    Html rows = labelled("But", once(finding.caveat));
    rows += labelled("Next", command(once(finding.settle)));
    rows += labelled("Fix", fixOf(finding));
    rows += labelled("Why", why(finding));
    return rows.empty() ? rows : Html("<table class='inner'>{}</table>", rows);
  }

  std::set<std::string> said_;
  std::vector<Finding> fixed_;
};

Html reproduceRow(const Reproducer& reproducer) {
  Html html =
      command(reproducer.command.size() > kMostCommandBytes ? fmt::format("./{}", kReproduceFile) : reproducer.command);
  if (!reproducer.where.empty()) html += note(reproducer.where);
  if (!reproducer.calls.empty()) html += note("The calls that fail: " + describeList(reproducer.calls, 16));
  if (!reproducer.nccl_tests.empty())
    html.add("<details><summary class='note'>Its equivalent in nccl-tests, which was not run</summary>{}</details>",
             command(reproducer.nccl_tests));
  return labelled("Reproduce", html);
}

/// Whoever gets the bundle lacks the job's recording, but has its last calls.
Html replayRow(const Evidence& evidence) {
  const auto replay = replayCommand(evidence);
  if (!replay) return {};
  return labelled(
      "Reproduce",
      command(*replay) +=
      note("In the report's folder or the unpacked bundle, this makes the job's last calls again. It was not run."));
}

/// Gives one line on what was tested, or on what was read.
std::string describeSubject(const Evidence& evidence) {
  if (!evidence.ranks.empty()) return describeSystem(evidence);
  if (!evidence.logs) return "";
  return fmt::format("Read from {} in {}; nothing was run.", counted(evidence.logs->lines, "line"),
                     counted(evidence.logs->texts, "file"));
}

Html stageChips(const Evidence& evidence) {
  if (!evidence.plan) return {};
  Html chips;
  for (Stage stage : evidence.allStages()) {
    const Outcome outcome = evidence.outcomeOf(stage).value_or(Outcome::NotApplicable);
    const std::string title = stage == Stage::Collective && evidence.replay ? "replay" : name(stage);
    if (outcome == Outcome::Pass) {
      chips.add("<span class='good'>✓ {}: pass</span>", title);
    } else if (outcome == Outcome::NotApplicable) {
      chips.add("<span>{}: not tested</span>", title);
    } else {
      chips.add("<span class='bad'>✕ {}: {}</span>", title, outcome == Outcome::Corrupt ? "wrong data" : name(outcome));
    }
  }
  return Html("<div class='chips'>{}</div>", chips);
}

}  // namespace

Html verdictSection(const Report& report) {
  const Verdict& verdict = report.verdict;
  const Finding* leading = leadingFinding(verdict);
  FindingWriter writer(verdict.actions);
  Html rows = actionRows(verdict.actions);
  if (leading != nullptr) rows += writer.leadingRows(withEvidenceOfCause(*leading, verdict), !verdict.actions.empty());
  Html notes;
  for (const Finding& finding : firstOf(verdict.findings, kMostFindings)) {
    if (&finding == leading || (leading != nullptr && isCauseOf(finding, *leading))) continue;
    if (finding.severity == Severity::Info) {
      notes += writer.noteLine(finding);
    } else {
      rows += writer.alsoRow(finding);
    }
  }
  if (verdict.findings.size() > kMostFindings) notes += note("report.json has further findings.");
  rows += labelled("Note", notes);
  rows += verdict.reproducer ? reproduceRow(*verdict.reproducer) : replayRow(report.evidence);

  Html foot = stageChips(report.evidence);
  if (const std::string subject = describeSubject(report.evidence); !subject.empty()) foot += note(subject);
  if (leading != nullptr) {
    const std::string named = culprits(*leading);
    foot.add("<p class='note'>{}More on this finding: <code>ncclprobe explain {}</code></p>",
             named.empty() ? "" : "Named: " + named + ". ", shellQuote(leading->id));
  }
  return Html("<div class='verdict {}'><h1>{}</h1><table class='facts'>{}</table><footer>{}</footer></div>",
              name(verdict.status), headline(report), rows, foot);
}

}  // namespace ncclprobe::report
