#include <csignal>

#include "app/probe_options.hpp"
#include "base/console.hpp"
#include "report/report_folder.hpp"
#include "repro/analysis.hpp"

namespace ncclprobe::app {
namespace {

/// A disk that cannot be written costs the files, and never the verdict.
std::string saveAnalysis(Report& report, const std::string& folder, const OutputOptions& output) {
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return report::ReportFolder::named(folder, output.overwrite)
        .saveWhatFits(report, report::Extent::Bundle, output.redact);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::System) throw;
    complain(error.what());
    report.files.clear();
    return "";
  }
}

}  // namespace

int analyzeCommand(const Arguments& arguments) {
  constexpr const char* kUsage = R"(Usage: ncclprobe analyze [OPTION]... PATH...

Names the cause of a failure from logs, pasted output and Flight Recorder dumps,
or opens a saved report or bundle. It needs no GPU. A PATH is a file, an
archive, a folder, or - for standard input. Give it the output of all ranks.
Separate jobs are judged separately.

)";
  OutputOptions output;
  bool includeLogs = false;
  std::vector<Flag> flags = outputFlags(output);
  flags.push_back({"include-logs", "", "keep all lines of the logs in the report, not only those that were recognised",
                   turnOn(includeLogs)});
  const auto paths = parseFlagsOrHelp(kUsage, flags, arguments);
  if (!paths) return 0;
  if (paths->empty())
    throw Error(ErrorKind::Usage, "analyze needs a file, a folder, or - for standard input; see --help");
  if (output.redact && !output.folder)
    throw Error(ErrorKind::Usage, "--redact applies to the bundle, so it needs --out");
  if (includeLogs && !output.folder)
    throw Error(ErrorKind::Usage, "--include-logs applies to the bundle, so it needs --out");
  if (output.folder) report::refuseToReplace(*output.folder, *paths);

  evidence::Inputs inputs = evidence::readInputs(
      *paths, output.folder.has_value(), includeLogs ? evidence::KeptLines::All : evidence::KeptLines::Recognised);
  for (const std::string& skipped : inputs.skipped) complain("left out " + skipped);
  if (inputs.reports_read > 1)
    complain("this input has several reports, which are judged as one; ncclprobe fleet gives a row for each host");
  Report report = repro::analyzeInputs(std::move(inputs));

  const std::string location = output.folder ? saveAnalysis(report, *output.folder, output) : "";
  if (includeLogs)
    complain("--include-logs: masking cannot find every secret; read evidence/inputs/ before you share this report");
  report::printVerdict(report, location, output);
  return exitCode(report.verdict.status);
}

}  // namespace ncclprobe::app
