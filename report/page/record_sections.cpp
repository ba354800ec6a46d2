// These sections list the trials, stacks and logs.
#include <algorithm>

#include "base/text.hpp"
#include "knowledge/sign.hpp"
#include "report/layout.hpp"
#include "report/page/sections.hpp"
#include "report/progress.hpp"

namespace ncclprobe::report {
namespace {

constexpr size_t kMostRounds = 200;
constexpr size_t kMostRowsOfRound = 4;
constexpr size_t kMostStackGroups = 12;
constexpr size_t kMostThreads = 24;
constexpr size_t kMostFrames = 48;
constexpr size_t kMostQuotes = 24;
constexpr size_t kMostLogs = 24;
constexpr size_t kLogBytes = 32 << 10;

std::string_view purposeText(Purpose purpose) {
  constexpr std::array kTexts{"as set up", "try a change",     "confirm",      "find the culprit",
                              "shrink",    "GPU still works?", "get the error"};
  return kTexts.at(static_cast<size_t>(purpose));
}

Html trialRow(const Report& report, const Trial& trial) {
  const bool passed = trial.outcome == Outcome::Pass;
  const bool bad = !passed && trial.outcome != Outcome::NotApplicable;
  const bool isWorkaround =
      passed && report.verdict.workaround && report.verdict.workaround->change == trial.spec.change;
  const std::vector<int>& ranks = trial.spec.ranks;
  const std::string rate = trial.busbw > 0 ? ", " + formatRate(trial.busbw.value_or(0)) : "";
  return Html(
      "<tr class='{}'><td class='tight'>{}</td><td class='tight'>{}</td><td>{}</td><td><code>{}</code></td>"
      "<td class='{}'>{}{}{}{}</td><td class='tight'>{:.1f} s</td></tr>",
      isWorkaround ? "cure" : "", &trial - report.evidence.trials.data() + 1, purposeText(trial.spec.purpose),
      ranks.size() == report.evidence.ranks.size() ? "all" : formatRanges(ranks, 3),
      shortened(describe(trial.spec.change), 300), bad ? "bad" : "",
      bad      ? "✕ "
      : passed ? "✓ "
               : "",
      describeOutcome(trial), rate, isWorkaround ? " (the workaround)" : "", trial.seconds);
}

/// A large round shows only the first few trials that did not pass, and counts the rest.
Html roundRows(const Report& report, std::span<const Trial> round) {
  Html rows;
  size_t shown = 0;
  std::map<Outcome, size_t> rest;
  for (const Trial& trial : round) {
    if (round.size() <= kMostRowsOfRound || (trial.outcome != Outcome::Pass && shown++ < kMostRowsOfRound)) {
      rows += trialRow(report, trial);
    } else {
      ++rest[trial.outcome];
    }
  }
  for (const auto& [outcome, count] : rest) {
    rows.add("<tr><td></td><td class='tight'>{}</td><td colspan='2'>{} in the same round</td><td>{}</td><td></td></tr>",
             purposeText(round.front().spec.purpose), counted(count, "group"),
             outcome == Outcome::Pass ? "✓ pass" : name(outcome));
  }
  return rows;
}

Html threadBlock(const ThreadDump& thread) {
  Html frames;
  for (const std::string& frame : firstOf(thread.frames, kMostFrames)) frames.add("\n  {}", shortened(frame, 120));
  return Html("<pre><b>thread {} “{}”, state {} {}</b>{}</pre>", thread.tid, thread.name, thread.state, thread.wchan,
              frames);
}

Html quotes(const LogFacts& logs) {
  std::vector<const Sighting*> sightings;
  for (knowledge::Sign sign : knowledge::Sign::all()) {
    if (sign.meaning() <= knowledge::Meaning::Event && knowledge::has(logs, sign))
      sightings.push_back(knowledge::find(logs, sign));
  }
  std::ranges::sort(sightings, {}, [](const Sighting* seen) { return seen->first.order; });
  Html html;
  for (const Sighting* seen : firstOf(sightings, kMostQuotes)) {
    html.add("<pre>{}{}</pre>", describe(seen->first),
             seen->count > 1 ? fmt::format("\n({} such lines)", seen->count) : "");
  }
  return html.empty() ? note("No line that was read reports a fault.") : Html("<h3>Lines that matter</h3>{}", html);
}

}  // namespace

Html trialsSection(const Report& report) {
  std::span<const Trial> trials = report.evidence.trials;
  if (trials.empty()) return note("No NCCL trial was run.");
  Html rows;
  for (size_t rounds = 0; !trials.empty() && rounds < kMostRounds; ++rounds) {
    const auto end = std::ranges::find_if(trials, [&](const Trial& trial) { return trial.round != trials[0].round; });
    rows += roundRows(report, {trials.begin(), end});
    trials = {end, trials.end()};
  }
  Html html(
      "<table><thead><tr><th>#</th><th>Purpose</th><th>Ranks</th><th>Change</th><th>Outcome</th><th>Time</th></tr>"
      "</thead>{}</table>",
      rows);
  if (!trials.empty()) html += note(fmt::format("evidence/steps.txt lists {} more.", trials.size()));
  const auto& command = report.evidence.command;
  return html += note(fmt::format("Each trial {}. Transports are read from NCCL's log.",
                                  command ? "is a run of " + shortened(command->line, 600) : "verifies its results"));
}

Html stacksSection(const Report& report) {
  std::vector<StackGroup> groups = report.evidence.stacks;
  if (groups.empty()) return note("No stacks were taken.");
  std::ranges::stable_sort(groups, {}, [](const StackGroup& group) { return group.ranks.size(); });
  Html html = note("Ranks whose threads stood at the same places are shown once, the smallest group first.");
  for (const StackGroup& group : firstOf(groups, kMostStackGroups)) {
    html.add("<h3>{}: {}{}</h3>", counted(group.ranks.size(), "rank"), formatRanges(group.ranks, 8),
             report.evidence.job ? "" : " in stage " + name(group.stage));
    if (!group.process.stack_error.empty()) html += note(group.process.stack_error);
    const auto threads = firstOf(group.process.threads, kMostThreads);
    if (threads.empty()) continue;
    html += threadBlock(threads.front());
    Html others;
    for (const ThreadDump& thread : threads.subspan(1)) others += threadBlock(thread);
    if (!others.empty())
      html.add("<details><summary>{}</summary>{}</details>", counted(threads.size() - 1, "other thread"), others);
  }
  if (groups.size() > kMostStackGroups)
    html += note(fmt::format("evidence/stacks.txt has all {} groups.", groups.size()));
  return html;
}

Html logsSection(const Report& report) {
  const Evidence& evidence = report.evidence;
  Html html = evidence.logs ? quotes(*evidence.logs) : Html();
  if (evidence.attachments.empty()) return html += note("No log was kept.");
  for (const Attachment& log : firstOf(evidence.attachments, kMostLogs)) {
    html.add("<details><summary><code>evidence/{}</code> <span class='note'>{}</span></summary><pre>{}</pre></details>",
             log.path, counted(std::ranges::count(log.content, '\n'), "line"), trimmedLog(log.content, kLogBytes));
  }
  return html += note(fmt::format("Here: {} of the {} in evidence/, up to {} of each. Closed ones are not printed.",
                                  std::min(kMostLogs, evidence.attachments.size()),
                                  counted(evidence.attachments.size(), "file"), formatSize(kLogBytes)));
}

}  // namespace ncclprobe::report
