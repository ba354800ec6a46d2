#include "diagnosis/fleet/host_status.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "knowledge/causes.hpp"
#include "schema/fabric.hpp"

namespace ncclprobe::diagnosis {
namespace {

HostStatus becauseOf(Status status, const Finding* finding, const std::string& lead = "") {
  return {status, finding, finding == nullptr ? "" : lead + finding->title};
}

/// The ranks that passed NCCL's tests with the user's own settings, together with another host.
std::set<int> ranksThatPassedNccl(const Evidence& evidence) {
  std::set<int> passed;
  for (const Trial& trial : evidence.trials) {
    const bool whole = !trial.spec.workload.collectives.empty() || !evidence.outcomeOf(Stage::Collective);
    if (isFailure(trial.outcome) || trial.outcome == Outcome::NotApplicable || !trial.spec.change.empty() || !whole ||
        trial.spec.purpose == Purpose::Shrink || evidence.hostsOf(trial.spec.ranks).size() < 2)
      continue;
    passed.insert(trial.spec.ranks.begin(), trial.spec.ranks.end());
  }
  return passed;
}

/// The hosts that have links or cards which passed, and none that failed or went untested.
std::set<std::string> hostsThatPassedRawTests(const Evidence& evidence) {
  std::map<std::string, bool> passed;
  const auto add = [&](const std::string& host, Outcome outcome) {
    passed.try_emplace(host, true).first->second &= outcome == Outcome::Pass || outcome == Outcome::Slow;
  };
  for (const LinkResult& link : evidence.links) {
    const RankFacts* rank = findRank(evidence.ranks, link.link[0]);
    if (rank != nullptr && link.access != PeerAccess::Unsupported) add(rank->host, link.outcome);
  }
  for (const CardResult& card : stageResult<FabricResult>(evidence).value_or(FabricResult{}).cards)
    add(card.nic.host, card.outcome);
  std::set<std::string> hosts;
  for (const auto& [host, all] : passed) {
    if (all) hosts.insert(host);
  }
  return hosts;
}

std::set<std::string> hostsShownToWork(const Evidence& evidence, const ReportHosts& hosts) {
  if (evidence.plan && !evidence.plan->needsNccl())
    return evidence.early_end ? std::set<std::string>{} : hostsThatPassedRawTests(evidence);
  const std::set<int> passed = ranksThatPassedNccl(evidence);
  std::set<std::string> working;
  for (const auto& [name, host] : hosts) {
    const auto hasPassed = [&](const RankFacts* rank) { return passed.contains(rank->rank); };
    if (!host.ranks.empty() && std::ranges::all_of(host.ranks, hasPassed)) working.insert(name);
  }
  return working;
}

/// Either end of a bad link may be left out, so a host can be in a remainder that failed and in one that passed.
std::set<std::string> hostsThatFailWithoutCulprits(const Evidence& evidence) {
  if (!evidence.search) return {};
  std::set<std::string> failing;
  std::set<std::string> passing;
  for (const Remainder& rest : evidence.search->remainders) {
    for (const std::string& host : evidence.hostsOf(rest.trial.spec.ranks))
      (rest.trial.incident ? failing : passing).insert(host);
  }
  std::erase_if(failing, [&](const std::string& host) { return passing.contains(host); });
  return failing;
}

}  // namespace

void HostStatuses::Named::add(const Finding& finding, bool namesHosts) {
  if (!namesHosts && of_all == nullptr) of_all = &finding;
  if (!namesHosts) return;
  for (const std::string& host : finding.hosts) by_host.try_emplace(host, &finding);
}

const Finding* HostStatuses::Named::find(const std::string& host) const {
  const auto found = by_host.find(host);
  return found == by_host.end() ? nullptr : found->second;
}

HostStatuses::HostStatuses(const Report& report, const ReportHosts& hosts, bool probed)
    : report_(report), hosts_(hosts), probed_(probed) {
  for (HostAtFault& fault : hostsAtFault(report)) {
    const auto [entry, added] = atFault_.try_emplace(fault.host, fault);
    if (!added && fault.singled_out && !entry->second.singled_out) entry->second = std::move(fault);
  }
  sortFindings();
  if (!probed || hosts.size() < 2 || report.verdict.status != Status::Failed) return;
  working_ = hostsShownToWork(report.evidence, hosts);
  failedAlso_ = hostsThatFailWithoutCulprits(report.evidence);
}

void HostStatuses::sortFindings() {
  const std::vector<Finding>& findings = report_.verdict.findings;
  const bool slowPartNamed = std::ranges::any_of(
      findings, [](const Finding& finding) { return isAboutSlowPart(finding) && !finding.hosts.empty(); });
  for (const Finding& finding : findings) {
    const bool named = !finding.hosts.empty();
    if (finding.untested) {
      obstacles_.add(finding, named);
    } else if (finding.severity == Severity::Error) {
      (isShown(finding) ? culprits_ : suspects_).add(finding, named && namesCulprits(finding));
    } else if (finding.severity == Severity::Warning) {
      // The whole run is only as fast as its slowest part.
      if (!slowPartNamed || !knowledge::isAbout(finding, "busbw-low")) warnings_.add(finding, named);
    }
  }
}

HostStatus HostStatuses::of(const std::string& host) const {
  HostStatus status = probed_ ? afterProbe(host) : afterJob(host);
  const auto fault = atFault_.find(host);
  if (fault == atFault_.end() || !fault->second.singled_out) return status;
  const Finding* finding = fault->second.finding;
  // A process may have died on a host that is also slow. The failure is then what counts.
  if (status.status != Status::Failed || finding->severity == Severity::Error)
    status = becauseOf(finding->severity == Severity::Error ? Status::Failed : Status::Degraded, finding);
  status.blame = &fault->second;
  return status;
}

HostStatus HostStatuses::afterProbe(const std::string& host) const {
  const Verdict& verdict = report_.verdict;
  const Finding* leading = verdict.findings.empty() ? nullptr : &verdict.findings.front();
  if (verdict.status == Status::Healthy) return {Status::Healthy};
  if (verdict.status == Status::Untested) {
    if (const Finding* own = obstacles_.find(host)) return becauseOf(Status::Untested, own);
    const bool elsewhere = obstacles_.of_all == nullptr && hosts_.size() > 1;
    return becauseOf(Status::Untested, obstacles_.of_all != nullptr ? obstacles_.of_all : leading,
                     elsewhere ? "the run did not get to it: " : "");
  }
  const bool unexplained =
      verdict.status == Status::Degraded && warnings_.by_host.empty() && warnings_.of_all == nullptr;
  if (hosts_.size() == 1 || unexplained) return becauseOf(verdict.status, leading);
  return verdict.status == Status::Failed ? afterFailedProbe(host) : afterPass(host, "");
}

HostStatus HostStatuses::afterFailedProbe(const std::string& host) const {
  const Named& named = culprits_.by_host.empty() ? suspects_ : culprits_;
  if (const Finding* own = named.find(host)) return becauseOf(Status::Failed, own);
  const std::vector<Finding>& findings = report_.verdict.findings;
  const Finding* leading = findings.empty() ? nullptr : &findings.front();
  if (named.by_host.empty()) return becauseOf(Status::Failed, leading, "no host was singled out: ");
  if (failedAlso_.contains(host)) return {Status::Failed, nullptr, "the run also failed without the parts at fault"};
  if (const Finding* own = obstacles_.find(host)) return becauseOf(Status::Untested, own);
  if (working_.contains(host)) return afterPass(host, "it passed, in a run that failed elsewhere");
  return {Status::Untested, nullptr, "the run failed elsewhere, and did not show that this host works"};
}

HostStatus HostStatuses::afterPass(const std::string& host, const std::string& why) const {
  if (const Finding* own = warnings_.find(host)) return becauseOf(Status::Degraded, own);
  if (warnings_.of_all != nullptr) return becauseOf(Status::Degraded, warnings_.of_all);
  return {Status::Healthy, nullptr, why};
}

HostStatus HostStatuses::afterJob(const std::string& host) const {
  if (const auto fault = atFault_.find(host); fault != atFault_.end())
    return becauseOf(Status::Failed, fault->second.finding);
  const Finding* warning = warnings_.find(host);
  if (warning != nullptr && warning->scope != Scope::Application && warning->scope != Scope::Config)
    return becauseOf(Status::Degraded, warning);
  const Verdict& verdict = report_.verdict;
  const Finding* leading = verdict.findings.empty() ? nullptr : &verdict.findings.front();
  if (verdict.status == Status::Failed)
    return becauseOf(Status::Untested, leading, "a job failed, which was not shown to be this host's fault: ");
  if (verdict.status == Status::Untested) return becauseOf(Status::Untested, leading);
  const std::optional<LogFacts>& logs = report_.evidence.logs;
  const bool ran =
      !logs || !hosts_.at(host).ranks.empty() || std::ranges::count(logs->ranks_by_host, host, &HostRanks::host) > 0;
  if (!ran) return {Status::Untested, nullptr, "a log names it, but shows no rank on it"};
  return {Status::Healthy, nullptr, "a job ran on it without a fault; it was not probed"};
}

}  // namespace ncclprobe::diagnosis
