#include "report/tables.hpp"

#include <fmt/core.h>

#include <set>

#include "model/wording.hpp"
#include "report/layout.hpp"
#include "report/progress.hpp"
#include "report/report_files.hpp"

namespace ncclprobe::report {
namespace {

std::string matrix(const std::string& host, const LinkIndex& links, size_t mostRanks) {
  std::set<int> ranks;
  for (const auto& [link, result] : links) ranks.insert(link[0]);
  std::string text;
  if (ranks.size() <= mostRanks) {
    text = fmt::format("GB/s on {}, from the row's rank to the column's memory\n{:>5}", printable(host), "");
    for (int owner : ranks) text += fmt::format("{:>7}", owner);
    for (int initiator : ranks) {
      text += fmt::format("\n{:>5}", initiator);
      for (int owner : ranks) {
        const auto found = links.find({initiator, owner});
        text += fmt::format("{:>7}", found == links.end() ? "." : linkCell(*found->second));
      }
    }
    text += "\n";
  }
  const auto wrong = std::ranges::find_if(links, [](const auto& entry) { return !entry.second->wrong.empty(); });
  if (wrong == links.end()) return text;
  std::set<std::string> methods;
  for (const CopyResult& copy : wrong->second->wrong) methods.insert(name(copy.method));
  return text + fmt::format("{}->{}: first wrong offset {}, by {}\n", wrong->first[0], wrong->first[1],
                            wrong->second->wrong.front().mismatch.value_or(Mismatch{}).first_offset,
                            describeList({methods.begin(), methods.end()}));
}

std::string groupLines(const std::vector<RankGroup>& groups) {
  std::string text;
  for (const RankGroup& group : groups) {
    text += fmt::format("  {}: ranks {}: {} {}\n", name(group.role), formatRanges(group.ranks), describe(group.step),
                        printable(group.message));
  }
  return text;
}

/// Lists the last step of every rank, for each incident and trial.
std::string stepsText(const Evidence& evidence) {
  std::string text;
  for (const Incident& incident : evidence.incidents) {
    text += fmt::format("{}: {}\n{}", name(incident.stage), describeSymptom(incident), groupLines(incident.groups));
  }
  size_t number = 0;
  for (const Trial& trial : evidence.trials) {
    text += fmt::format("trial {}, {}, {}: {}\n", ++number, describeRanks(trial.spec.ranks),
                        printable(describe(trial.spec.change)), printable(describeOutcome(trial)));
    if (trial.incident && !evidence.command) text += groupLines(trial.incident->groups);
  }
  if (evidence.early_end) text += "when the run ended:\n" + groupLines(evidence.early_end->last_steps);
  return text;
}

std::string stacksText(const std::vector<StackGroup>& groups) {
  std::string text;
  for (const StackGroup& group : groups) {
    text += fmt::format("== {}: ranks {} (pid {} shown) {}\n", name(group.stage), formatRanges(group.ranks),
                        group.process.pid, printable(group.process.stack_error));
    for (const ThreadDump& thread : group.process.threads) {
      text +=
          printable(fmt::format("thread {} \"{}\", state {} {}", thread.tid, thread.name, thread.state, thread.wchan)) +
          "\n";
      for (const std::string& frame : thread.frames) text += "    " + printable(frame) + "\n";
    }
    text += "\n";
  }
  return text;
}

}  // namespace

std::string linkCell(const LinkResult& link) {
  if (link.outcome == Outcome::Corrupt) return "WRONG";
  if (link.outcome == Outcome::Hang) return "HANG";
  if (isFailure(link.outcome)) return "FAIL";
  if (link.outcome == Outcome::NotApplicable) return link.access == PeerAccess::Unsupported ? "none" : "?";
  return fmt::format("{:.1f}{}", link.bestGbps(), link.outcome == Outcome::Slow ? "!" : "");
}

std::string linkMatrices(const Evidence& evidence, size_t mostHosts, size_t mostRanks) {
  std::map<std::string, LinkIndex> byHost;
  std::set<std::string> troubled;
  for (const LinkResult& link : evidence.links) {
    const RankFacts* initiator = findRank(evidence.ranks, link.link[0]);
    if (initiator == nullptr) continue;
    byHost[initiator->host][link.link] = &link;
    if (link.outcome != Outcome::Pass && link.outcome != Outcome::NotApplicable) troubled.insert(initiator->host);
  }
  std::string text;
  size_t shown = 0;
  for (bool bad : {true, false}) {
    for (const auto& [host, links] : byHost) {
      if (troubled.contains(host) == bad && shown++ < mostHosts) text += matrix(host, links, mostRanks);
    }
  }
  return text;
}

std::string sweepTable(const std::vector<Measurement>& rows) {
  if (rows.empty()) return {};
  std::string text = fmt::format("{:<14}{:>12}{:>10}{:>8}{:>12}{:>14}{:>14}\n", "collective", "size (B)", "type",
                                 "redop", "time (us)", "algbw (GB/s)", "busbw (GB/s)");
  for (const Measurement& row : rows) {
    text += fmt::format("{:<14}{:>12}{:>10}{:>8}{:>12.1f}{:>14.2f}{:>14.2f}\n", name(row.collective), row.bytes,
                        name(row.type), reduces(row.collective) ? name(row.op) : "none", row.seconds * 1e6, row.algbw,
                        row.busbw);
  }
  return text;
}

Files evidenceViews(const Report& report) {
  const Evidence& evidence = report.evidence;
  Files views{{"evidence/steps.txt", stepsText(evidence)},
              {"evidence/stacks.txt", stacksText(evidence.stacks)},
              {"evidence/p2p.txt", linkMatrices(evidence, SIZE_MAX, SIZE_MAX)},
              {"evidence/sweep.txt", sweepTable(evidence.measurements)}};
  std::erase_if(views, [](const auto& view) { return view.second.empty(); });
  if (report.simulated) {
    for (auto& [file, text] : views) text.insert(0, fmt::format("{}\n", kSimulatedLabel));
  }
  return views;
}

std::string attachmentText(const Attachment& attachment, bool simulated) {
  const std::string& content = attachment.content;
  if (!simulated || contains(content, kSimulatedLabel)) return content;
  if (attachment.path.ends_with(".json") && content.starts_with('{'))
    return fmt::format("{{\n \"note\": \"{}\",{}", kSimulatedLabel, content.substr(1));
  // The label goes at the end, because findings quote a log's line numbers.
  const char* newline = content.ends_with('\n') ? "" : "\n";
  return attachment.path.ends_with(".xml") ? fmt::format("{}{}<!-- {} -->\n", content, newline, kSimulatedLabel)
                                           : fmt::format("{}{}{}\n", content, newline, kSimulatedLabel);
}

}  // namespace ncclprobe::report
