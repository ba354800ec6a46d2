#include "app/flags.hpp"
#include "base/console.hpp"
#include "report/difference.hpp"
#include "repro/analysis.hpp"
#include "schema/report.hpp"

namespace ncclprobe::app {

int diffCommand(const Arguments& arguments) {
  constexpr const char* kUsage = R"(Usage: ncclprobe diff [OPTION]... GOOD BAD

Shows what changed between two reports. Each is a report.json, a report's
folder or a bundle.
Exit code: 0 nothing changed, 1 something did, 3 a report cannot be read.

)";
  bool json = false;
  const auto paths = parseFlagsOrHelp(kUsage, {{"json", "", "print the differences as JSON", turnOn(json)}}, arguments);
  if (!paths) return 0;
  if (paths->size() != 2) throw Error(ErrorKind::Usage, "diff needs two reports, GOOD and BAD; see --help");
  const std::string ifNone = "holds no report; for logs, make one with analyze --out";
  const Report good = repro::openReport(paths->front(), ifNone);
  const Report bad = repro::openReport(paths->back(), ifNone);
  const std::vector<Difference> found = report::differences(good, bad);
  say(json ? differencesJson(good, bad, found) : report::differencesText(good, bad, found));
  return found.empty() ? 0 : 1;
}

}  // namespace ncclprobe::app
