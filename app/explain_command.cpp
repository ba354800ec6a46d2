#include <fmt/core.h>

#include "app/flags.hpp"
#include "base/console.hpp"
#include "base/text.hpp"
#include "knowledge/causes.hpp"
#include "report/layout.hpp"

namespace ncclprobe::app {
namespace {

using knowledge::Cause;
using knowledge::Instruction;
using knowledge::Instructions;

constexpr std::string_view kHowToUse =
    "Run a repair only if a check shows the fault. Replace placeholders such as PID, CARD and COMMAND (your job's "
    "command) with your own values.";

/// Gives the ids that share the most words with an unknown one.
std::vector<std::string> similarIds(const std::string& id) {
  const std::vector<std::string> wanted = split(lowerCase(id), '-');
  std::vector<std::string> similar;
  ptrdiff_t most = 1;
  for (const Cause& cause : knowledge::kCauses) {
    const auto shared = std::ranges::count_if(
        split(cause.id, '-'), [&](const std::string& word) { return std::ranges::count(wanted, word) > 0; });
    if (shared > most) similar.clear();
    most = std::max(most, shared);
    if (shared == most) similar.emplace_back(cause.id);
  }
  return similar;
}

const Cause& causeWithId(const std::string& id) {
  constexpr size_t kMostSuggested = 8;
  if (const auto found = knowledge::CauseId::find(id)) return **found;
  const std::string similar = describeList(similarIds(id), kMostSuggested);
  throw Error(ErrorKind::Usage, fmt::format("no cause has the id '{}'{}; 'ncclprobe explain' lists them all", id,
                                            similar.empty() ? "" : " (similar: " + similar + ")"));
}

std::string describeInstruction(const Instruction& one) {
  return fmt::format("{}{}{}{}", one.purpose, one.needsRoot() ? " Needs root." : "",
                     one.warning.empty() ? "" : " Careful: ", one.warning);
}

/// A command is never wrapped, so that it can be pasted.
std::string instructionsText(std::string_view heading, const Instructions& instructions) {
  std::string text;
  for (const Instruction& one : instructions) {
    if (!one.command.empty())
      text += report::hanging("  - ", describeInstruction(one)) + fmt::format("      {}\n", one.command);
  }
  return text.empty() ? "" : fmt::format("\n{}\n{}", heading, text);
}

std::string causeText(const Cause& cause) {
  return report::hanging(fmt::format("{}: ", cause.id), cause.summary) +
         report::hanging("  What   ", cause.explanation) + report::hanging("  Fix    ", cause.fix) +
         report::hanging("  Scope  ", name(cause.scope)) + instructionsText("Check", cause.checks) +
         instructionsText("Repair", cause.repairs);
}

std::string instructionsMarkdown(std::string_view heading, const Instructions& instructions) {
  std::string text;
  for (const Instruction& one : instructions) {
    if (!one.command.empty()) text += fmt::format("- {}\\\n  `{}`\n", describeInstruction(one), one.command);
  }
  return text.empty() ? "" : fmt::format("\n**{}**\n\n{}", heading, text);
}

std::string markdownPage() {
  std::string page = fmt::format(
      "# Causes\n\nEvery finding has one of these ids, and an id never changes. `ncclprobe explain ID` prints one "
      "cause, and\n`ncclprobe explain --markdown` writes this page.\n\n"
      "ncclprobe runs none of these commands.\n{}\n\n"
      "| Id | Scope | What it is |\n|---|---|---|\n",
      kHowToUse);
  for (const Cause& cause : knowledge::kCauses)
    page += fmt::format("| `{0}` | {1} | [{2}](#{0}) |\n", cause.id, name(cause.scope), cause.summary);
  for (const Cause& cause : knowledge::kCauses) {
    page +=
        fmt::format("\n## {}\n\n**{}.** {}\n\n**Fix:** {}.\n", cause.id, cause.summary, cause.explanation, cause.fix);
    page += instructionsMarkdown("Check", cause.checks) + instructionsMarkdown("Repair", cause.repairs);
  }
  return page;
}

}  // namespace

int explainCommand(const Arguments& arguments) {
  constexpr const char* kUsage = R"(Usage: ncclprobe explain [ID]...

Describes a cause, and prints the commands that check and repair it.
It runs none of them. Without an ID, it lists all causes.

)";
  bool markdown = false;
  const auto ids =
      parseFlagsOrHelp(kUsage, {{"markdown", "", "print all causes as a Markdown page", turnOn(markdown)}}, arguments);
  if (!ids) return 0;
  if (markdown) {
    say(markdownPage());
  } else if (ids->empty()) {
    for (const Cause& cause : knowledge::kCauses) say(fmt::format("{:<24} {}\n", cause.id, cause.summary));
  } else {
    for (const std::string& id : *ids) say(causeText(causeWithId(id)) + "\n");
    say(report::hanging("", kHowToUse));
  }
  return 0;
}

}  // namespace ncclprobe::app
