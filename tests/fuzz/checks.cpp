#include "tests/fuzz/checks.hpp"

#include <fmt/core.h>

#include <numeric>

#include "base/text.hpp"
#include "diagnosis/diagnosis.hpp"
#include "diagnosis/fleet/fleet.hpp"
#include "diagnosis/policy/policy.hpp"
#include "report/difference.hpp"
#include "report/fleet/host_traits.hpp"
#include "report/redaction/redaction.hpp"
#include "report/report_files.hpp"
#include "report/summaries.hpp"
#include "report/verdict.hpp"
#include "repro/exclusion.hpp"
#include "repro/replay/excerpt.hpp"
#include "repro/replay/schedule.hpp"
#include "schema/report.hpp"
#include "schema/script.hpp"

namespace ncclprobe::fuzz {
namespace {

void show(const Report& shown) {
  for (const std::string& line : split(report::verdictText(shown), '\n'))
    insist(printable(line) == line, "the verdict is safe for a terminal");
  insist(!contains(report::pageText(shown), "<script"), "the page has no script");
}

}  // namespace

void insist(bool holds, std::string_view claim) {
  if (holds) return;
  fmt::print(stderr, "It does not hold that {}\n", claim);
  std::abort();
}

void explain(Evidence evidence) {
  Report made{.complete = true, .verdict = diagnosis::diagnose(evidence)};
  evidence.job = diagnosis::describeJob(evidence, made.verdict);
  made.evidence = std::move(evidence);
  show(made);
  try {
    parseReport(jsonText(made), "report.json");
  } catch (const Error& error) {
    insist(false, fmt::format("our own report opens ({})", error.what()));
  }
}

void present(const Report& report) {
  show(report);
  report::issueText(report);
  report::reproduceScript(report);
  report::evidenceViews(report);
  report::nagiosLine(report);
  report::prometheusText(report);
  diagnosis::nodesToExclude(report);
  repro::chooseExclusion(report);
  diagnosis::hostTableOf(report, report::traitsByHost(report.evidence));
  report::differencesText(report, {}, report::differences(report, {}));
  report::differences(report, report::redacted(report, {}));
  // These two may refuse.
  report::workaroundScript(report);
  if (const Finding* finding = diagnosis::findingToDrainFor(report, "")) report::drainReason(*finding, false);
}

void rehearse(const Script& script) {
  if (script.calls.empty()) return;
  for (int call : script.allCalls()) insist(!script.describe(call).empty(), "a call can be described");
  TrialSpec spec{.ranks = std::vector<int>(script.order.size()),
                 .workload = workloadOf(std::make_shared<const Script>(script), script.allCalls())};
  std::iota(spec.ranks.begin(), spec.ranks.end(), 0);
  insist(repro::schedule(spec).size() == spec.ranks.size(), "each rank has a part");
}

}  // namespace ncclprobe::fuzz
