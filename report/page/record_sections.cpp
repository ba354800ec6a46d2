// These sections list the stacks and logs.
#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "knowledge/sign.hpp"
#include "report/attachments.hpp"
#include "report/layout.hpp"
#include "report/page/sections.hpp"

namespace ncclprobe::report {
namespace {

constexpr size_t kMostStackGroups = 12;
constexpr size_t kMostThreads = 24;
constexpr size_t kMostFrames = 48;
constexpr size_t kMostQuotes = 24;
constexpr size_t kMostLogs = 48;
constexpr size_t kLogBytes = 32 << 10;

Html threadBlock(const ThreadDump& thread) {
  Html frames;
  for (const std::string& frame : firstOf(thread.frames, kMostFrames)) frames.add("\n  {}", shortened(frame, 120));
  return Html("<pre><b>thread {} “{}”, state {} {}</b>{}</pre>", thread.tid, thread.name, thread.state, thread.wchan,
              frames);
}

Html threadBlocks(const ProcessDump& process) {
  Html html = process.stack_error.empty() ? Html() : note(process.stack_error);
  const auto threads = firstOf(process.threads, kMostThreads);
  if (threads.empty()) return html;
  html += threadBlock(threads.front());
  Html others;
  for (const ThreadDump& thread : threads.subspan(1)) others += threadBlock(thread);
  if (!others.empty())
    html.add("<details><summary>{}</summary>{}</details>", counted(threads.size() - 1, "other thread"), others);
  return html;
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
  return html.empty() ? html : Html("<h3>Lines that matter</h3>{}", html);
}

}  // namespace

Html stacksSection(const Report& report) {
  std::vector<StackGroup> groups = report.evidence.stacks;
  if (groups.empty()) return {};
  std::ranges::stable_sort(groups, {}, [](const StackGroup& group) { return group.ranks.size(); });
  Html html = note("Ranks whose threads stood at the same places are shown once, the smallest group first.");
  for (const StackGroup& group : firstOf(groups, kMostStackGroups)) {
    const std::string title = fmt::format("{}: {}", counted(group.ranks.size(), "rank"), formatRanges(group.ranks, 8));
    if (report.evidence.job) {
      html.add("<h3>{}</h3>{}", title, threadBlocks(group.process));
    } else {
      html.add("<details><summary>{}, in stage {}</summary>{}</details>", title, name(group.stage),
               threadBlocks(group.process));
    }
  }
  if (groups.size() > kMostStackGroups)
    html += note(fmt::format("evidence/stacks.txt has all {} groups.", groups.size()));
  return html;
}

Html logsSection(const Report& report) {
  const Evidence& evidence = report.evidence;
  Html html = evidence.logs ? quotes(*evidence.logs) : Html();
  if (evidence.attachments.empty()) return html;
  std::string shownOrigin;
  for (const Attachment& log : firstOf(evidence.attachments, kMostLogs)) {
    if (const std::string origin = describeOrigin(report, log); origin != std::exchange(shownOrigin, origin))
      html.add("<h3>{}</h3>", origin.empty() ? "Other files" : origin);
    html.add("<details><summary><code>evidence/{}</code> <span class='note'>{}</span></summary><pre>{}</pre></details>",
             log.path, counted(std::ranges::count(log.content, '\n'), "line"), trimmedLog(log.content, kLogBytes));
  }
  if (evidence.attachments.size() > kMostLogs)
    html += note(fmt::format("evidence/ has {} more files.", evidence.attachments.size() - kMostLogs));
  return html += note(fmt::format("Up to {} of each file is here; evidence/ has the rest.", formatSize(kLogBytes)));
}

}  // namespace ncclprobe::report
