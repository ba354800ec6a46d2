#include <fmt/core.h>

#include <csignal>

#include "app/flags.hpp"
#include "base/console.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "diagnosis/fleet/fleet.hpp"
#include "evidence/fleet/report_search.hpp"
#include "report/fleet/fleet_views.hpp"
#include "report/fleet/host_traits.hpp"
#include "report/layout.hpp"
#include "schema/fleet.hpp"
#include "schema/json_limits.hpp"

namespace ncclprobe::app {
namespace {

struct FleetOptions {
  bool json = false;
  bool csv = false;
  bool exclude_list = false;
  bool all = false;
  std::optional<std::filesystem::path> page;
  Seconds stale_after = diagnosis::kStaleAfter;
};

/// An earlier page is replaced, so that a timer can keep one up to date. Any other file is not.
std::filesystem::path fleetPagePath(std::filesystem::path path) {
  if (path.extension() != ".html") path /= "fleet.html";
  std::error_code ignored;
  if (std::filesystem::exists(path, ignored) &&
      !contains(readRegularFile(path, kMostReportBytes), report::kFleetPageMark))
    throw Error(ErrorKind::Usage,
                fmt::format("{} is not a page that fleet wrote, so it is not replaced", path.string()));
  return path;
}

std::vector<Flag> fleetFlags(FleetOptions& options) {
  return {{"all", "", "list every host, remark and unread report", turnOn(options.all)},
          {"json", "", "print the table as JSON instead", turnOn(options.json)},
          {"csv", "", "print the table as CSV instead", turnOn(options.csv)},
          {"exclude-list", "", "print only the nodes to exclude, in Slurm's form", turnOn(options.exclude_list)},
          {"out", "PATH", "also write a page, to PATH if it ends in .html and otherwise to PATH/fleet.html",
           [&](const std::string& path) { options.page = fleetPagePath(nonEmpty(path)); }},
          {"stale-after", "S", "mark a result as stale after so long: 3600, 90m, 12h or 2d (7d)",
           [&](const std::string& text) { options.stale_after = Seconds(timeSpan(text)); }}};
}

Fleet readFleet(const Arguments& paths, Seconds staleAfter) {
  diagnosis::FleetLedger ledger;
  std::vector<UnreadReport> unread =
      evidence::searchForReports(paths, [&](const Report& saved, const std::string& path, int64_t written) {
        diagnosis::HostRuns runs = diagnosis::hostRunsOf(saved, report::traitsByHost(saved.evidence), path, written);
        if (runs.empty())
          throw Error(ErrorKind::Input, fmt::format("it names no host; its status is {}", name(saved.verdict.status)));
        ledger.add(std::move(runs));
      });
  Fleet fleet = diagnosis::judgeFleet(std::move(ledger), std::time(nullptr), staleAfter);
  fleet.unread = std::move(unread);
  return fleet;
}

void nameUnread(const std::vector<UnreadReport>& unread, bool briefly) {
  constexpr size_t kMostNamed = 20;
  const auto named = report::firstOf(unread, briefly ? kMostNamed : SIZE_MAX);
  for (const UnreadReport& one : named) complain(fmt::format("left out {}: {}", one.path, one.why));
  if (named.size() < unread.size())
    complain(fmt::format("left out {} more; --all names them", unread.size() - named.size()));
}

/// A disk that cannot be written costs the page, and never the table or the exit code.
void saveFleetPage(const Fleet& fleet, const std::filesystem::path& path, std::FILE* stream) {
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path());
    writeAtomically(path, report::fleetPage(fleet));
    say(fmt::format("Page     {}\n", printable(path.string())), stream);
  } catch (const std::runtime_error& error) {
    complain(fmt::format("--out: {}", error.what()));
  }
}

}  // namespace

int fleetCommand(const Arguments& arguments) {
  constexpr const char* kUsage = R"(Usage: ncclprobe fleet [OPTION]... PATH...

Turns many reports into one row for each host, and lists the nodes to exclude.
A PATH is a report, a bundle, or a folder that is searched for both.
The exit code is the worst host's: 0 healthy, 1 degraded, 2 failed, 3 untested.
It is 3 too if no report is found.

)";
  FleetOptions options;
  const auto paths = parseFlagsOrHelp(kUsage, fleetFlags(options), arguments);
  if (!paths) return 0;
  if (paths->empty()) throw Error(ErrorKind::Usage, "fleet needs a report or a folder of reports; see --help");
  const int forms = int{options.json} + int{options.csv} + int{options.exclude_list};
  if (forms > 1) throw Error(ErrorKind::Usage, "--json, --csv and --exclude-list all need stdout; choose one");

  const Fleet fleet = readFleet(*paths, options.stale_after);
  const bool table = forms == 0 && !fleet.hosts.empty();
  nameUnread(fleet.unread, table && !options.all);
  if (fleet.hosts.empty()) complain("no report of a host was found in " + describeList(*paths));
  if (table) say(report::fleetText(fleet, report::screenOf(stdout, options.all)));
  if (options.json) say(jsonText(fleet));
  if (options.csv) say(report::fleetCsv(fleet));
  if (options.exclude_list && !fleet.exclude.empty()) {
    if (fleet.simulated) complain("SIMULATED: this list says nothing about real nodes");
    say(fleet.exclude + "\n");
  }
  if (options.page && !fleet.hosts.empty()) saveFleetPage(fleet, *options.page, table ? stdout : stderr);
  return exitCode(fleet.status);
}

}  // namespace ncclprobe::app
