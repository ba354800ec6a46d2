#include "report/summaries.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "model/wording.hpp"
#include "report/layout.hpp"
#include "report/verdict.hpp"

namespace ncclprobe::report {
namespace {

constexpr size_t kLongestNagiosText = 240;
constexpr size_t kLongestDrainReason = 200;
constexpr std::array kNagiosStates{"OK", "WARNING", "CRITICAL", "UNKNOWN"};

std::string nagiosText(Status status, std::string_view text) {
  std::string safe = printable(text.substr(0, kLongestNagiosText));
  std::ranges::replace(safe, '|', '/');  // A bar would start the performance data.
  return fmt::format("NCCLPROBE {} - {}", kNagiosStates.at(exitCode(status)), safe);
}

/// Quoting does not make a name safe: bash evaluates an array subscript in one.
std::string checkedExports(const Settings& settings) {
  const auto plain = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  for (const auto& [key, value] : settings) {
    if (key.empty() || std::isdigit(static_cast<unsigned char>(key[0])) != 0 || !std::ranges::all_of(key, plain))
      throw Error(ErrorKind::Input, fmt::format("the workaround sets '{}', which is no variable's name", key));
  }
  return exportCommand(settings);
}

/// Undoes shellQuote. A saved report may hold any command, so no other syntax is honoured.
std::vector<std::string> shellWords(std::string_view command) {
  std::vector<std::string> found;
  bool quoted = false;
  bool between = true;
  for (size_t i = 0; i < command.size(); ++i) {
    if (!quoted && command[i] == ' ') {
      between = true;
      continue;
    }
    if (std::exchange(between, false)) found.emplace_back();
    if (command[i] == '\'') {
      quoted = !quoted;
    } else {
      if (!quoted && command[i] == '\\' && i + 1 < command.size()) ++i;
      found.back() += command[i];
    }
  }
  return found;
}

/// Quotes one word for bash, in a form that is also safe to show in a terminal.
std::string visibleQuote(const std::string& word) {
  return printable(word) == word ? shellQuote(word) : "$'" + printable(backslashed(word, '\'')) + "'";
}

std::string comment(std::string_view text) { return "# " + printable(text) + "\n"; }

/// The script never starts the user's own job, which could overwrite its checkpoints.
std::string whyNoReproducer(const Report& report) {
  const auto& command = report.evidence.command;
  if (command && report.verdict.status == Status::Failed)
    return "The failure is in your own job, which this script does not start. Its command was: " +
           printable(command->line);
  if (const auto replay = replayCommand(report.evidence))
    return "No reproducer has been run. To try the job's last calls, run this in the report's folder: " + *replay;
  return "This report has no failure that can be run again; see report.html.";
}

}  // namespace

std::string backslashed(std::string_view text, char quote) {
  std::string escaped;
  for (char letter : text)
    escaped += letter == '\\' || letter == quote ? std::string{'\\', letter} : std::string{letter};
  return escaped;
}

std::string nagiosLine(const Report& report) {
  const Evidence& evidence = report.evidence;
  std::string data = fmt::format("ranks={} errors={} warnings={}", evidence.ranks.size(),
                                 std::ranges::count(report.verdict.findings, Severity::Error, &Finding::severity),
                                 std::ranges::count(report.verdict.findings, Severity::Warning, &Finding::severity));
  // A graph has no place to say that a figure is simulated.
  if (const auto busbw = evidence.ownBusbw(); busbw && !report.simulated)
    data += fmt::format(" busbw_gbps={:.3f}", *busbw);
  return fmt::format("{} | {}\n", nagiosText(report.verdict.status, statusLine(report)), data);
}

std::string nagiosRefusal(std::string_view why) { return nagiosText(Status::Untested, why) + "\n"; }

std::string drainReason(const Finding& finding, bool simulated) {
  std::string reason = fmt::format("ncclprobe: {}{}: {}", simulated ? "SIMULATED " : "", finding.id, finding.title);
  std::ranges::replace(reason, '"', '\'');  // scontrol strips double quotes.
  return printable(reason.substr(0, kLongestDrainReason));
}

std::string workaroundScript(const Report& report) {
  if (!report.verdict.workaround) return "";
  const Workaround& workaround = *report.verdict.workaround;
  const Change& change = workaround.change;
  std::string script =
      comment("ncclprobe's workaround (" + name(workaround.confidence) + ") for") + comment(statusLine(report));
  if (report.simulated) script += "# SIMULATED: it says nothing about any real machine.\n";
  for (const std::string& caveat : workaround.caveats) script += comment("But " + caveat);
  if (!change.settings.empty()) script += checkedExports(change.settings) + "\n";
  if (change.nccl_lib)
    script += fmt::format("export LD_PRELOAD={}\"${{LD_PRELOAD:+:$LD_PRELOAD}}\"\n", shellQuote(*change.nccl_lib));
  if (change.per_host.empty()) return script;
  script += "# These differ by host, so source this file in each task.\ncase $(uname -n) in\n";
  for (const auto& [host, settings] : change.per_host)
    script += fmt::format("  ({}) {} ;;\n", shellQuote(host), checkedExports(settings));
  return script + "esac\n";
}

std::optional<std::string> replayCommand(const Evidence& evidence) {
  const std::string script = kScriptFile;
  if (!evidence.job || std::ranges::count(evidence.attachments, script, &Attachment::path) == 0) return std::nullopt;
  return "ncclprobe replay evidence/" + script;
}

std::string reproduceScript(const Report& report) {
  std::string text = "#!/usr/bin/env bash\n";
  if (report.simulated) text += comment(kSimulatedLabel);
  text += comment("Verdict: " + statusLine(report));
  const auto& reproducer = report.verdict.reproducer;
  if (!reproducer) {
    const Finding* leading = leadingFinding(report.verdict);
    if (leading != nullptr && !leading->settle.empty()) text += comment("To settle it: " + leading->settle);
    return text + fmt::format("printf '%s\\n' {} >&2\nexit {}\n", visibleQuote(whyNoReproducer(report)),
                              exitCode(Status::Untested));
  }
  if (report.redacted) text += comment("Names and paths are redacted: put in your own.");
  if (!reproducer->nccl_tests.empty()) text += comment("In nccl-tests (not run): " + reproducer->nccl_tests);
  if (!reproducer->where.empty()) text += comment("Run this " + reproducer->where + ".");
  text += "exec --";
  for (const std::string& word : shellWords(reproducer->command)) text += " " + visibleQuote(word);
  return text + "\n";
}

}  // namespace ncclprobe::report
