#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "knowledge/sign.hpp"
#include "report/attachments.hpp"
#include "report/hardware.hpp"
#include "report/layout.hpp"
#include "report/report_files.hpp"
#include "report/summaries.hpp"
#include "report/system_facts.hpp"
#include "report/tables.hpp"
#include "report/verdict.hpp"

// Text from outside appears only in code blocks and spans, where Markdown takes it literally.
namespace ncclprobe::report {
namespace {

using Lines = std::vector<std::string>;

constexpr size_t kMostBlockBytes = 6000;  // All blocks must fit GitHub's 65,536 characters.

/// Gives more backticks than any run of them in the text.
std::string fenceFor(std::string_view text, size_t least) {
  std::string fence(least, '`');
  while (contains(text, fence)) fence += fence;
  return fence;
}

std::string span(std::string_view text) {
  const std::string safe = printable(shortened(text, 240));
  return fmt::format("{0}{1}{2}{1}{0}", fenceFor(safe, 1), contains(safe, "`") ? " " : "", safe);
}

std::string block(std::string_view text) {
  const std::string safe = trimmedLog(printableLines(text), kMostBlockBytes);
  return fmt::format("{0}text\n{1}{2}{0}\n\n", fenceFor(safe, 3), safe, safe.ends_with('\n') ? "" : "\n");
}

std::string factsBlock(const std::vector<Fact>& facts, bool settings) {
  std::string lines;
  for (const Fact& fact : facts) {
    if ((fact.topic == Topic::Settings) != settings) continue;
    lines +=
        printable(settings ? fact.label + "=" + summary(fact) : fmt::format("{:<20}{}", fact.label, summary(fact))) +
        "\n";
  }
  return lines.empty() ? "None seen.\n\n" : block(lines);
}

std::string impact(const Report& report) {
  const Evidence& evidence = report.evidence;
  if (report.verdict.status == Status::Healthy) return "No fault was found.";
  const auto saw = [&](Outcome outcome, std::initializer_list<knowledge::Sign> signs) {
    const auto endedSo = [&](const auto& stage) {
      // A raw RDMA write that fails does not show what NCCL would do.
      return stage.second == outcome && (outcome != Outcome::Error || stage.first != name(Stage::Fabric));
    };
    return std::ranges::any_of(evidence.stages, endedSo) ||
           (!evidence.plan && evidence.logs &&
            std::ranges::any_of(signs, [&](knowledge::Sign sign) { return knowledge::has(*evidence.logs, sign); }));
  };
  Lines kinds;
  if (saw(Outcome::Hang, {"timeout", "store-timeout"}) ||
      (evidence.job && !evidence.job->waits.empty() && report.verdict.status == Status::Failed))
    kinds.emplace_back("Application hang");
  if (saw(Outcome::Corrupt, {"peer-data-wrong", "wrong-results"})) kinds.emplace_back("Data corruption");
  if (saw(Outcome::Crash, {"crash"}) || saw(Outcome::Error, {"failure"})) kinds.emplace_back("Application crash");
  if (saw(Outcome::Slow, {})) kinds.emplace_back("Lower performance than expected");
  return kinds.empty() ? "Not seen directly. Choose one: low performance, crash, data corruption or hang."
                       : join(kinds, "; ");
}

std::string logsAnswer(const Report& report) {
  const Evidence& evidence = report.evidence;
  std::string text = fmt::format("Attached: `{}`. Start with its `{}`.\n\n", kBundleFile, kPageFile);
  if (evidence.attachments.empty()) return text + "No log was kept.\n\n";
  text += evidence.plan
              ? "These files are in it. Logs are from `NCCL_DEBUG=INFO`, and topologies from `NCCL_TOPO_DUMP_FILE`.\n\n"
          : !evidence.logs ? "These files are in it too:\n\n"
                           : "These extracts of the analyzed logs are in it, and mark what they leave out:\n\n";
  Lines lines;
  std::string shownOrigin;
  for (const Attachment& file : firstOf(evidence.attachments, 64)) {
    if (const std::string origin = describeOrigin(report, file); origin != std::exchange(shownOrigin, origin))
      lines.push_back(printable(origin));
    lines.push_back((shownOrigin.empty() ? "evidence/" : "  evidence/") + file.path);
  }
  return text + block(join(lines, "\n"));
}

std::string actionsAnswer(const std::vector<Action>& actions) {
  std::string text;
  for (const Action& action : firstOf(actions, 4)) {
    Lines lines;
    if (!action.what.empty()) lines.push_back("# " + action.what);
    lines.insert(lines.end(), action.commands.begin(), action.commands.end());
    if (!action.result.empty()) lines.push_back("# " + action.result);
    for (const std::string& caveat : action.caveats) lines.push_back("# but " + caveat);
    text += (text.empty() ? "Workaround:\n\n" : "Or:\n\n") + block(shortened(join(lines, "\n"), kMostBlockBytes / 3));
  }
  return text;
}

std::string otherVersions(const Evidence& evidence) {
  Lines tried;
  for (const Trial& trial : evidence.trials) {
    if (trial.spec.change.nccl_lib) tried.push_back(span(*trial.spec.change.nccl_lib) + ": " + name(trial.outcome));
  }
  return tried.empty() ? "no other NCCL was tried" : describeList(tried);
}

std::string stepsAnswer(const Report& report, const std::vector<Fact>& facts) {
  const Verdict& verdict = report.verdict;
  std::string text = "No reproducer was found.\n\n";
  if (const auto replay = replayCommand(report.evidence))
    text = fmt::format("`{}` makes the job's last calls again. It was not run.\n\n", *replay);
  if (report.evidence.command) text = "The job was started with:\n\n" + block(report.evidence.command->line);
  if (verdict.reproducer) {
    text = fmt::format("The smallest failure that was run (also in `{}`):\n\n{}", kReproduceFile,
                       block(verdict.reproducer->command));
    if (!verdict.reproducer->where.empty()) text += "Where to run it:\n\n" + block(verdict.reproducer->where);
    if (!verdict.reproducer->calls.empty())
      text += "It makes these calls, recorded from a job:\n\n" + block(describeList(verdict.reproducer->calls, 16));
    if (!verdict.reproducer->nccl_tests.empty())
      text += "Its equivalent in nccl-tests, which was not run:\n\n" + block(verdict.reproducer->nccl_tests);
  }
  text += "Settings:\n\n" + factsBlock(facts, true);
  const Tally tally = report.evidence.search ? report.evidence.search->unchanged : Tally{};
  text += tally.runs > 0
              ? fmt::format("- How often: {} of {} failed.\n", tally.failures, counted(tally.runs, "unchanged run"))
              : "- How often: not measured.\n";
  text += "- Earlier versions: " + otherVersions(report.evidence) + ".\n\n";
  return text + actionsAnswer(verdict.actions);
}

std::string versionAnswer(const Evidence& evidence, const std::vector<Fact>& facts) {
  const auto fact = std::ranges::find(facts, "NCCL", &Fact::label);
  if (fact == facts.end()) return "Not known. `NCCL_DEBUG=VERSION` prints it.";
  // Only NCCL's own banner says which CUDA it was built with.
  const std::string version = summary(*fact);
  return span(evidence.nccl_build.starts_with(version + "+") ? evidence.nccl_build : version);
}

/// Gives the commands that fetch what the bundle lacks about a host, with the reasons as comments.
Lines missingOn(const Evidence& evidence, const RankFacts& first) {
  const auto fileOfHost = [&](const char* file) {
    const auto found = std::ranges::find(evidence.attachments, hostFolder(first.rank) + "/" + file, &Attachment::path);
    return found == evidence.attachments.end() ? nullptr : &*found;
  };
  Lines lines;
  for (const GpuQuery& query : kGpuQueries) {
    if (fileOfHost(query.file) == nullptr) lines.emplace_back(query.command);
  }
  const HostFacts* host = evidence.findHost(first.host);
  // A sampler that was cut short has read no kernel version, and no ports either.
  if (host == nullptr || (host->rdma.ports.empty() && host->platform.kernel.empty())) lines.emplace_back("ibstatus");
  if (host == nullptr || host->platform.serial.empty()) lines.emplace_back("sudo dmidecode -s system-serial-number");
  if (const Attachment* reasons = fileOfHost(kNotCollectedFile)) {
    for (const std::string& reason : split(trim(reasons->content), '\n')) lines.push_back("# " + reason);
  }
  return lines;
}

/// Says where the bundle has what a vendor asks for first, and how to get the rest.
std::string hardwareAnswer(const Report& report) {
  const Files views = hardwareViews(report);
  std::string text;
  if (views.contains(kGpusFile))
    text += fmt::format("`{}` lists the GPUs, with the serials and VBIOS versions that could be read.\n\n", kGpusFile);
  if (views.contains(kPortsFile))
    text += fmt::format("`{}` has each RDMA port's state and firmware, as `ibstatus` would.\n\n", kPortsFile);
  if (report.simulated) return text + "The run was simulated, so `nvidia-smi` was not run.\n\n";
  std::vector<const RankFacts*> hosts = hostsForVendor(report);
  const RankFacts unknown{.host = "the hosts of the job"};
  if (hosts.empty()) hosts.push_back(&unknown);
  std::map<Lines, Lines> hostsByMissing;
  for (const RankFacts* first : hosts)
    hostsByMissing[missingOn(report.evidence, *first)].push_back(printable(first->host));
  hostsByMissing.erase(Lines{});
  std::string missing;
  for (const auto& [commands, names] : hostsByMissing)
    missing += fmt::format("# on {}\n{}\n", describeList(names, 8), join(commands, "\n"));
  return missing.empty()
             ? text
             : text + "The bundle lacks the output of these commands. Add it if you can:\n\n" + block(missing);
}

std::string platformAnswer(const Report& report, const std::vector<Fact>& facts) {
  std::string text = factsBlock(facts, false);
  const std::string parts = join(describeEach(partsNamed(report), partText), "");
  if (!parts.empty()) text += "The parts that the findings name:\n\n" + block(parts);
  const auto& reproducer = report.verdict.reproducer;
  if (reproducer) {
    text += fmt::format("The smallest failure has {} on {}.\n\n", counted(reproducer->ranks.size(), "rank"),
                        counted(report.evidence.hostsOf(reproducer->ranks).size(), "host"));
  }
  const std::string matrix = linkMatrices(report.evidence, 1, 16);
  if (!matrix.empty()) text += "Peer copies without NCCL:\n\n" + block(matrix);
  return text + hardwareAnswer(report);
}

std::string behaviourAnswer(const Report& report) {
  const std::string& warning = report.evidence.first_warning;
  Lines actual{headline(report)};
  for (const Finding& finding : firstOf(report.verdict.findings, 5)) {
    actual.push_back(fmt::format("\n[{}] {} ({})", finding.id, finding.title, name(finding.confidence)));
    for (const std::string& line : firstOf(finding.evidence, 6)) actual.push_back("  " + line);
    if (finding.cause)
      actual.push_back(fmt::format("  cause ({}): {}", name(finding.cause->confidence), finding.cause->text));
  }
  return (warning.empty() ? "No `NCCL WARN` line was seen.\n\n" : "First `NCCL WARN`:\n\n" + block(warning)) +
         "Expected: every copy and collective completes, with correct data and at the speed of its "
         "links.\n\nActual:\n\n" +
         block(join(actual, "\n"));
}

}  // namespace

std::string issueText(const Report& report) {
  const std::vector<Fact> facts = systemFacts(report.evidence);
  std::string text = "# [Issue]: " + span(headline(report)) + "\n\n";
  if (report.simulated) text += fmt::format("**{}. Do not file this.**\n\n", kSimulatedLabel);
  if (!report.complete) text += "**The run ended before all its tests had.**\n\n";
  text += "### How is this issue impacting you?\n\n" + impact(report) + "\n\n";
  text += "### Share your debug logs\n\n" + logsAnswer(report);
  text += "### Steps to reproduce the issue\n\n" + stepsAnswer(report, facts);
  text += "### NCCL version\n\n" + versionAnswer(report.evidence, facts) + "\n\n";
  text += "### Your platform details\n\n" + platformAnswer(report, facts);
  text += "### Error message and behavior\n\n" + behaviourAnswer(report);
  return text + fmt::format("Written by ncclprobe {}{}.\n", span(report.version),
                            report.redacted ? ", with names and addresses replaced" : "");
}

}  // namespace ncclprobe::report
