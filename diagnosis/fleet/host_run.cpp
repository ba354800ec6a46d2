#include "diagnosis/fleet/host_run.hpp"

#include <fmt/core.h>

#include <set>

#include "base/text.hpp"
#include "base/utc.hpp"
#include "diagnosis/fleet/host_rates.hpp"
#include "diagnosis/fleet/host_status.hpp"
#include "diagnosis/policy/policy.hpp"

namespace ncclprobe::diagnosis {
namespace {

RunKind kindOfReport(const Evidence& evidence) {
  if (evidence.command) return RunKind::Bisect;
  if (evidence.replay) return RunKind::Replay;
  if (evidence.job) return RunKind::Job;
  if (evidence.plan || !evidence.stages.empty()) return RunKind::Probe;
  if (evidence.logs) return RunKind::Logs;
  return evidence.ranks.empty() ? RunKind::Job : RunKind::Probe;  // Release 0.1.0 saved nothing of a watched job.
}

/// It leaves out names, which redaction changes, and all that a bundle may drop.
size_t fingerprintOf(const Report& report) {
  const std::vector<Trial>& trials = report.evidence.trials;
  std::string text = fmt::format("{} {} {} {} {}", report.created, report.simulated, report.complete,
                                 name(report.verdict.status), trials.empty() ? 0 : trials.front().seconds);
  for (const Finding& finding : report.verdict.findings) text += " " + finding.id;
  return std::hash<std::string>()(text);
}

RunOrigin originOf(const Report& report, bool severalHosts) {
  const std::optional<Plan>& plan = report.evidence.plan;
  const RunKind kind = kindOfReport(report.evidence);
  // A replay is a probe with other calls, unless those calls are themselves wrong.
  const std::optional<ReplayFacts>& replay = report.evidence.replay;
  return {.created = report.created,
          .time = parseUtc(report.created).value_or(0),
          .fingerprint = fingerprintOf(report),
          .kind = kind,
          .probed = kind == RunKind::Probe || (replay && replay->faults.empty()),
          .simulated = report.simulated,
          .redacted = report.redacted,
          .setup = fmt::format("{} {}", plan ? plan->launcher.name : "", severalHosts)};
}

ReportHosts hostsIn(const Report& report) {
  const Evidence& evidence = report.evidence;
  ReportHosts hosts;
  for (const RankFacts& rank : evidence.ranks) hosts[rank.host].ranks.push_back(&rank);
  const auto addAll = [&](const std::vector<std::string>& names) {
    for (const std::string& host : names) hosts.try_emplace(host);
  };
  if (evidence.command && evidence.ranks.empty()) {
    for (const MemberFacts& member : evidence.command->members) hosts.try_emplace(member.host);
  }
  if (evidence.logs && evidence.ranks.empty()) addAll(evidence.logs->hosts);
  for (const Finding& finding : report.verdict.findings) addAll(finding.hosts);
  for (const HostFacts& facts : evidence.hosts) {
    if (const auto host = hosts.find(facts.name); host != hosts.end()) host->second.facts = &facts;
  }
  hosts.erase("");
  return hosts;
}

unsigned stageBits(const Evidence& evidence, bool (*counts)(Outcome)) {
  unsigned bits = 0;
  for (Stage stage : {Stage::P2p, Stage::Fabric, Stage::Init, Stage::Collective})
    bits = bits << 1 | (counts(evidence.outcomeOf(stage).value_or(Outcome::NotApplicable)) ? 1 : 0);
  return bits;
}

size_t gpusTested(const ReportHost& host) {
  std::set<std::string_view> gpus;
  for (const RankFacts* rank : host.ranks) {
    if (rank->hasGpu()) gpus.insert(rank->identity.gpu_uuid);
  }
  return gpus.size();
}

/// A test of the host alone says nothing about a fault that showed between hosts.
Coverage neededToClear(const Evidence& evidence, const HostRun& run, const Finding& fault) {
  const bool local = fault.scope == Scope::Gpu || (fault.scope == Scope::Link && fault.nics.empty());
  if (!run.origin->probed) return {.network = run.tested.network && !fault.nics.empty()};
  const auto flawed = [](Outcome outcome) { return isFailure(outcome) || outcome == Outcome::Slow; };
  const bool beforeTests = evidence.outcomeOf(Stage::Preflight).value_or(Outcome::Pass) != Outcome::Pass;
  return {run.tested.gpus, run.tested.network && !local && !beforeTests, local ? 0 : stageBits(evidence, flawed)};
}

}  // namespace

HostRuns hostRunsOf(const Report& report, std::map<std::string, HostTraits> traits, const std::string& path,
                    int64_t written) {
  const Evidence& evidence = report.evidence;
  const ReportHosts hosts = hostsIn(report);
  const auto origin = std::make_shared<RunOrigin>(originOf(report, hosts.size() > 1));
  origin->path = path;
  origin->written = written;
  const bool probed = origin->probed;
  const HostStatuses statuses(report, hosts, probed);
  auto rates = probed ? ratesByHost(evidence, hosts, *origin) : RatesByHost{};
  const unsigned stages = stageBits(evidence, [](Outcome outcome) { return outcome != Outcome::NotApplicable; });

  HostRuns runs;
  runs.reserve(hosts.size());
  for (const auto& [name, host] : hosts) {
    const HostStatus status = statuses.of(name);
    HostRun& run =
        runs.emplace_back(HostRun{.origin = origin,
                                  .host = name,
                                  .node = host.ranks.empty() ? shortName(name) : nodeOf(evidence, *host.ranks[0]),
                                  .hardware = host.hardware(),
                                  .status = status.status,
                                  .finding = status.finding == nullptr ? "" : status.finding->id,
                                  .why = status.why,
                                  .blamed = status.blame != nullptr,
                                  .tested = {gpusTested(host), hosts.size() > 1, stages},
                                  .rates = std::move(rates[name])});
    // A pod's name is used again on other nodes.
    if (!host.ranks.empty()) run.host = lookup(host.ranks[0]->settings, "NCCLPROBE_NODE_NAME").value_or(name);
    if (status.blame != nullptr) {
      run.nodes_at_fault.assign(status.blame->nodes.begin(), status.blame->nodes.end());
      run.to_clear = neededToClear(evidence, run, *status.blame->finding);
    }
    if (probed && !traits[name].empty()) run.traits = std::make_shared<HostTraits>(std::move(traits[name]));
  }
  return runs;
}

}  // namespace ncclprobe::diagnosis
