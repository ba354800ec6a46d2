#include "diagnosis/diagnosis.hpp"

#include <algorithm>

#include "diagnosis/catalogue.hpp"

namespace ncclprobe::diagnosis {
namespace {

Findings applyRules(const Evidence& evidence) {
  Findings findings;
  for (const Cause& cause : catalogue()) {
    for (Finding& finding : cause.detect({evidence, findings})) {
      finding.id = cause.id;
      if (!finding.scope) finding.scope = cause.scope;
      if (finding.fix.empty()) finding.fix = cause.fix;
      if (finding.hosts.empty()) finding.hosts = evidence.hostsOf(finding.ranks);
      findings.push_back(std::move(finding));
    }
  }
  std::ranges::stable_sort(findings, {}, [](const Finding& finding) {
    return std::tuple(finding.severity, finding.untested, finding.confidence);
  });
  return findings;
}

Status statusOf(const Findings& findings) {
  const auto isFault = [](const Finding& finding) { return finding.severity == Severity::Error && !finding.untested; };
  if (std::ranges::any_of(findings, isFault)) return Status::Failed;
  if (std::ranges::any_of(findings, &Finding::untested)) return Status::Untested;
  return std::ranges::count(findings, Severity::Warning, &Finding::severity) > 0 ? Status::Degraded : Status::Healthy;
}

}  // namespace

Verdict diagnose(const Evidence& evidence) {
  Verdict verdict{.findings = applyRules(evidence)};
  verdict.status = statusOf(verdict.findings);
  if (evidence.search) verdict.workaround = evidence.search->workaround;
  for (const Finding& finding : verdict.findings) {
    if (verdict.workaround && !finding.caveat.empty()) verdict.workaround->caveats.push_back(finding.caveat);
  }
  return verdict;
}

bool mayUseGpus(const Evidence& evidence) {
  const Findings findings = applyRules(evidence);
  const Case seen{evidence, findings};
  return std::ranges::all_of(evidence.ranks, &RankFacts::hasGpu) && !seen.found("gpu-busy") &&
         !seen.found("too-many-ranks");
}

}  // namespace ncclprobe::diagnosis
