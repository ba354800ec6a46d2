#include "report/fleet/host_table.hpp"
#include "report/layout.hpp"
#include "report/page/document.hpp"
#include "report/page/sections.hpp"
#include "report/report_files.hpp"
#include "report/verdict.hpp"

namespace ncclprobe::report {
namespace {

struct Section {
  std::string_view id;
  std::string_view title;
  Html body;
};

Html banners(const Report& report) {
  Html html;
  if (report.simulated)
    html.add("<p class='banner'>{}, and nothing here describes real hardware.</p>", kSimulatedLabel);
  if (!report.complete) html.add("<p class='banner'>INCOMPLETE: the run ended before all its tests had.</p>");
  if (report.redacted) {
    html += note(fmt::format(
        "Redacted: host names, addresses, user names, serials and UUIDs are replaced. The sender's {} has them.",
        kKeyFile));
  }
  for (const std::string& omission : report.omitted) html += note("Left out: " + omission + ".");
  return html;
}

}  // namespace

std::string pageText(const Report& report) {
  const Suspects suspects(report);
  // A job's own stacks show its fault. Those of our workers matter only to a vendor.
  const bool usersJob = report.evidence.job || report.evidence.command;
  const Html stacks = stacksSection(report);
  std::vector<Section> sections{{"parts", "Parts named", partsSection(report)},
                                {"speed", "Speed against peers", speedSection(report)},
                                {"ranks", "What each rank was doing", jobSection(report)},
                                {"hosts", "Hosts", hostsSection(report)},
                                {"topology", "Topology", topologySection(report, suspects)},
                                {"p2p", "Peer copies", matrixSection(report, suspects)},
                                {"fabric", "Network cards", fabricSection(report, suspects)},
                                {"trials", "Trials", trialsSection(report, suspects)},
                                {"bandwidth", "Bandwidth", bandwidthSection(report)},
                                {"progress", "Progress of each rank", usersJob ? Html() : progressSection(report)},
                                {"stacks", "Stacks", usersJob ? stacks : Html()},
                                {"system", "System", systemSection(report)},
                                {"stacks", "Stacks of ncclprobe's workers", usersJob ? Html() : stacks},
                                {"logs", "Logs", logsSection(report)}};
  const Html mark = report.simulated ? Html("<small>SIMULATED</small>") : Html();
  Html links;
  Html body;
  for (const Section& section : sections) {
    if (section.body.empty()) continue;
    links.add("<a href='#{}'>{}</a>", section.id, section.title);
    body.add("<section id='{}'><h2>{} {}</h2>{}</section>\n", section.id, section.title, mark, section.body);
  }
  return document(
      headline(report),
      Html("<p class='note'>ncclprobe {} report, {}</p>{}<section id='verdict'>{}</section>\n<nav>{}</nav>\n{}",
           report.version, report.created, banners(report), verdictSection(report), links, body));
}

}  // namespace ncclprobe::report
