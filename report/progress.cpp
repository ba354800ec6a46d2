#include "report/progress.hpp"

#include <fmt/core.h>

#include <cmath>
#include <map>
#include <set>

#include "knowledge/causes.hpp"
#include "model/wording.hpp"
#include "report/layout.hpp"
#include "report/tables.hpp"

namespace ncclprobe::report {
namespace {

constexpr size_t kMostTrialsShown = 8;

std::string markOf(Outcome outcome) {
  constexpr std::array kMarks{"ok", "SLOW", "HANG", "WRONG", "FAIL", "CRASH", "-"};
  return kMarks.at(static_cast<size_t>(outcome));
}

std::string via(const Trial& trial) { return trial.transports.empty() ? "" : "via " + describeList(trial.transports); }

ProgressLine preflightLine(const Report& soFar) {
  std::string_view mark = soFar.evidence.outcomeOf(Stage::Preflight) == Outcome::Pass ? "ok" : "STOP";
  std::string text;
  for (const Finding& finding : soFar.verdict.findings) {
    if (finding.severity == Severity::Info || knowledge::isAbout(finding, "ended-early")) continue;
    if (!finding.untested) mark = finding.severity == Severity::Error ? "FAIL" : mark == "ok" ? "warn" : mark;
    text = finding.title;
    break;
  }
  return {"preflight", std::string(mark), text};
}

std::string peerMatrix(const Evidence& evidence) {
  const std::string matrix = linkMatrices(evidence, 1, 16);
  return matrix.empty() ? "" : "Peer copies: each cell is a link's speed, or how it failed.\n" + matrix;
}

ProgressLine p2pLine(Outcome outcome, const std::string& summary, const Evidence& evidence, bool verbose) {
  std::map<Outcome, size_t> counts;
  std::vector<double> rates;
  std::vector<double> staged;
  for (const LinkResult& link : evidence.links) {
    ++counts[link.outcome];
    if (link.outcome != Outcome::Pass) continue;
    rates.push_back(link.bestGbps());
    staged.push_back(link.staged_gbps);
  }
  const std::string links = counted(evidence.links.size(), "link");
  std::string text =
      evidence.links.empty() ? "no two ranks share a host" : "no pair has peer access, or none could be tested";
  const auto incident = std::ranges::find(evidence.incidents, Stage::P2p, &Incident::stage);
  if (!summary.empty()) {
    text = summary;
  } else if (outcome == Outcome::Pass && !rates.empty()) {
    text = fmt::format("{} of {} verified, the slowest at {}", counts[outcome], links,
                       formatRate(std::ranges::min(rates)));
    if (verbose) text += fmt::format(" ({} through host memory)", formatRate(std::ranges::min(staged)));
  } else if (outcome == Outcome::Slow || outcome == Outcome::Corrupt) {
    text = fmt::format("{} of {} {}", counts[outcome], links,
                       outcome == Outcome::Slow ? "slow" : "with wrong or missing data");
  } else if (isFailure(outcome)) {
    text = incident != evidence.incidents.end() ? describe(incident->groups.front()) : "a peer copy failed";
  }
  return {"p2p", markOf(outcome), text, verbose ? peerMatrix(evidence) : ""};
}

std::string describeIncident(const Trial& trial) {
  const Incident& incident = *trial.incident;
  const RankGroup& first = incident.groups.front();
  const std::vector<int> ranks = incident.ranksIn(first.role);
  std::vector<std::string> parts;
  if (incident.at.activity == Activity::Collective) parts.push_back("at " + describeSize(incident.at.bytes));
  if (incident.at.activity == Activity::Teardown) parts.emplace_back("in teardown");
  if (ranks.size() < trial.spec.ranks.size()) parts.push_back(describeRanks(ranks) + " " + describe(first.role));
  if (!trial.transports.empty()) parts.push_back(via(trial));
  return join(parts, ", ");
}

ProgressLine collectiveLine(Outcome outcome, const Evidence& evidence, bool verbose) {
  const Trial& trial = evidence.trials.back();
  if (evidence.replay) {
    const std::string verified = counted(evidence.replay->calls, "call") + " verified " + via(trial);
    return {"replay", markOf(outcome),
            isFailure(outcome)         ? name(trial.incident->at.collective) + " " + describeIncident(trial)
            : outcome == Outcome::Pass ? verified
                                       : trial.note};
  }
  if (isFailure(outcome)) return {name(trial.incident->at.collective), markOf(outcome), describeIncident(trial)};
  const std::vector<Collective>& collectives = trial.spec.workload.collectives;
  const std::string label = collectives.size() == 1 ? name(collectives.front()) : "collectives";
  if (evidence.measurements.empty()) return {label, markOf(outcome), trial.note};
  const auto largest = std::ranges::max(evidence.measurements, {}, &Measurement::bytes);
  std::string text = "verified up to " + describeSize(largest.bytes);
  if (trial.spec.ranks.size() > 1) text += fmt::format(", {} {}", formatRate(trial.busbw.value_or(0)), via(trial));
  // Times of a single cold operation are noisy, so the table is not printed unasked. It is always in the report.
  const bool timed = verbose || trial.spec.workload.iterations > 1;
  return {label, markOf(outcome), text, timed ? sweepTable(evidence.measurements) : ""};
}

/// Names the hosts of a group that is made of whole hosts, and the ranks of any other.
std::string describeGroup(const Evidence& evidence, const std::vector<int>& ranks) {
  const std::vector<std::string> hosts = evidence.hostsOf(ranks);
  const std::set<std::string> named(hosts.begin(), hosts.end());
  const size_t onThem =
      std::ranges::count_if(evidence.ranks, [&](const RankFacts& rank) { return named.contains(rank.host); });
  if (onThem == ranks.size()) return describeList(hosts);
  const bool oneHostInAll = onThem == evidence.ranks.size() && hosts.size() == 1;
  return describeRanks(ranks) + (oneHostInAll ? "" : " on " + describeList(hosts));
}

std::string describeTrial(const Evidence& evidence, const Trial& trial) {
  std::vector<std::string> what;
  if (trial.spec.ranks.size() < evidence.ranks.size()) what.push_back(describeGroup(evidence, trial.spec.ranks));
  const size_t calls = trial.spec.workload.calls.size();
  if (evidence.replay && calls > 0 && calls < evidence.replay->calls) what.push_back(counted(calls, "call"));
  if (what.empty() || !trial.spec.change.empty()) what.push_back(describe(trial.spec.change));
  const bool timed = trial.busbw > 0 && !trial.incident;
  return fmt::format("{}: {}{}", join(what, ", "), describeOutcome(trial),
                     timed ? ", " + formatRate(trial.busbw.value_or(0)) : "");
}

}  // namespace

std::string describeSystem(const Evidence& evidence, bool withPaths) {
  std::map<std::string, std::set<std::string>> gpusByName;
  std::set<std::string> libraries;
  for (const RankFacts& rank : evidence.ranks) {
    const Identity& identity = rank.identity;
    if (rank.hasGpu()) gpusByName[identity.gpu_name].insert(identity.gpu_uuid);
    if (identity.nccl_version == 0) continue;
    const std::string reason = identity.nccl_reason.empty() ? "" : ", " + identity.nccl_reason;
    libraries.insert(formatNcclVersion(identity.nccl_version) +
                     (withPaths ? fmt::format(" ({}{})", identity.nccl_path, reason) : ""));
  }
  std::set<std::string> drivers;
  for (const HostFacts& host : evidence.hosts) {
    if (!host.kernel_module.empty()) drivers.insert(host.kernel_module);
  }
  std::vector<std::string> parts{counted(evidence.ranks.size(), "rank"),
                                 counted(ranksByHost(evidence.ranks).size(), "host")};
  const auto gpus =
      describeEach(gpusByName, [](const auto& gpu) { return fmt::format("{} x {}", gpu.second.size(), gpu.first); });
  if (!gpus.empty() || !evidence.job) parts.push_back(gpus.empty() ? "no GPU" : describeList(gpus, 2));
  if (!drivers.empty()) parts.push_back("driver " + describeList({drivers.begin(), drivers.end()}, 2));
  if (!libraries.empty()) parts.push_back("NCCL " + describeList({libraries.begin(), libraries.end()}, 2));
  return join(parts, ", ");
}

ProgressLine stageLine(Stage stage, const std::string& summary, const Report& soFar, bool verbose) {
  const Evidence& evidence = soFar.evidence;
  const Outcome outcome = evidence.outcomeOf(stage).value_or(Outcome::NotApplicable);
  if (stage == Stage::Preflight) return preflightLine(soFar);
  if (stage == Stage::P2p) return p2pLine(outcome, summary, evidence, verbose);
  if (stage == Stage::Collective) return collectiveLine(outcome, evidence, verbose);
  if (stage != Stage::Init) return {name(stage), markOf(outcome), summary};
  return {"init", markOf(outcome), isFailure(outcome) ? describeIncident(evidence.trials.back()) : ""};
}

std::string describeOutcome(const Trial& trial) {
  if (trial.outcome == Outcome::NotApplicable) return "does not apply: " + trial.note;
  const std::string what = trial.incident                   ? describeSymptom(*trial.incident)
                           : trial.outcome == Outcome::Slow ? "is slow"
                                                            : "passes";
  return trial.transports.empty() ? what : what + " " + via(trial);
}

std::vector<std::string> describeRound(std::span<const Trial> trials, const Evidence& evidence) {
  std::vector<std::string> lines;
  size_t passes = 0;
  size_t others = 0;
  for (const Trial& trial : trials) {
    const bool passed = trial.outcome == Outcome::Pass;
    if (trials.size() <= kMostTrialsShown || (!passed && lines.size() < kMostTrialsShown)) {
      lines.push_back(describeTrial(evidence, trial));
    } else {
      ++(passed ? passes : others);
    }
  }
  if (others > 0) lines.push_back(counted(others, "further group") + " did not pass");
  if (passes > 0) lines.push_back(counted(passes, lines.empty() ? "group" : "other group") + " passed");
  return lines;
}

std::string describeBestSoFar(const SearchResult& search) {
  std::vector<std::string> suspects;
  for (const Culprit& culprit : search.culprits) {
    if (culprit.named()) suspects.push_back(describeMembers(culprit));
  }
  std::vector<std::string> parts;
  if (!suspects.empty()) parts.push_back("suspect " + describeList(suspects));
  if (search.workaround) parts.push_back("run with " + describe(search.workaround->change));
  return join(parts, "; ");
}

}  // namespace ncclprobe::report
