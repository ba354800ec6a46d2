#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "app/flags.hpp"
#include "base/console.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "diagnosis/policy/policy.hpp"
#include "report/layout.hpp"
#include "report/report_files.hpp"
#include "report/summaries.hpp"
#include "repro/analysis.hpp"

namespace ncclprobe::app {
namespace {

struct View {
  std::string name;
  std::string help;
  std::function<std::string(const Report&)> text;
};

std::string line(const std::string& text) { return text.empty() ? "" : text + "\n"; }

std::vector<View> allViews(const std::string& host, const Seconds& bootGrace) {
  return {
      {"status", "healthy, degraded, failed or untested",
       [](const Report& saved) { return line(name(saved.verdict.status)); }},
      {"simulated", "yes or no", [](const Report& saved) { return line(saved.simulated ? "yes" : "no"); }},
      {"exclude", "the nodes at fault, for Slurm's --exclude",
       [](const Report& saved) { return line(join(diagnosis::nodesToExclude(saved), ",")); }},
      {"drain-reason", "the cause, only for a proven fault of the host's hardware",
       [&](const Report& saved) {
         const Finding* finding = diagnosis::findingToDrainFor(saved, host, bootGrace);
         return finding == nullptr ? "" : line(report::drainReason(*finding, saved.simulated));
       }},
      {"workaround", "commands for a shell to source", report::workaroundScript},
      {"nagios", "one line for Nagios", report::nagiosLine},
      {"prometheus", "metrics for the node exporter's textfile collector", report::prometheusText},
  };
}

std::string usage(const std::vector<View>& views) {
  std::string text = R"(Usage: ncclprobe summary [OPTION]... VIEW REPORT

Prints one thing from a saved report, for a script, or nothing if the report
has none. It exits with 0 whatever the verdict, and with 3 if it cannot answer.

Views:
)";
  for (const View& view : views) text += report::hanging(fmt::format("  {:<24}", view.name), view.help);
  return text + "\nOptions:\n";
}

}  // namespace

int summaryCommand(const Arguments& arguments) {
  std::string host;
  std::string target;
  Seconds bootGrace = diagnosis::kBootGrace;
  const std::vector<Flag> flags{
      {"host", "NAME", "the host or node for drain-reason (the only one in the report)",
       [&](const std::string& text) { host = nonEmpty(text); }},
      {"boot-grace", "S",
       fmt::format("give no drain-reason for a host that booted less than S seconds before the test ({})",
                   bootGrace.count()),
       [&](const std::string& seconds) { bootGrace = Seconds(wholeNumber(seconds, 0)); }},
      {"to", "FILE", "replace this file in one step, instead of printing",
       [&](const std::string& path) { target = nonEmpty(path); }}};
  const std::vector<View> views = allViews(host, bootGrace);
  const auto rest = parseFlagsOrHelp(usage(views), flags, arguments);
  if (!rest) return 0;
  if (rest->size() != 2) throw Error(ErrorKind::Usage, "summary needs a view and a report; see --help");
  const auto view = std::ranges::find(views, rest->front(), &View::name);
  if (view == views.end())
    throw Error(ErrorKind::Usage, fmt::format("summary has no view '{}'; see --help", rest->front()));
  std::filesystem::path file = rest->back();
  if (std::error_code ignored; std::filesystem::is_directory(file, ignored)) file /= report::kReportFile;
  const std::string text = view->text(repro::openReport(file, "is not a report of ncclprobe's"));
  if (target.empty()) {
    say(text);
  } else {
    writeAtomically(target, text);
  }
  return 0;
}

}  // namespace ncclprobe::app
