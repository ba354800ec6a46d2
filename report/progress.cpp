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

constexpr size_t kMostTrialsShown = 4;

std::string line(const std::string& label, std::string_view mark, const std::string& text, Seconds took) {
  return fmt::format("{:<13} {:<7} {:<78} {:5.1f} s\n", label, mark, printable(text), took.count());
}

std::string_view markOf(Outcome outcome) {
  constexpr std::array kMarks{"ok", "SLOW", "HANG", "WRONG", "FAIL", "CRASH", "-"};
  return kMarks.at(static_cast<size_t>(outcome));
}

/// Moves each line under the text column.
std::string indented(const std::string& lines) {
  std::string text;
  for (const std::string& line : split(lines, '\n')) {
    if (!line.empty()) text += std::string(22, ' ') + line + "\n";
  }
  return text;
}

std::string via(const Trial& trial) { return trial.transports.empty() ? "" : "via " + describeList(trial.transports); }

std::string preflightLines(Seconds took, const Report& soFar) {
  std::string_view mark = soFar.evidence.outcomeOf(Stage::Preflight) == Outcome::Pass ? "ok" : "STOP";
  std::string text;
  for (const Finding& finding : soFar.verdict.findings) {
    if (finding.severity == Severity::Info || knowledge::isAbout(finding, "ended-early")) continue;
    if (!finding.untested) mark = finding.severity == Severity::Error ? "FAIL" : mark == "ok" ? "warn" : mark;
    text = finding.title;
    break;
  }
  return printable(describeSystem(soFar.evidence)) + "\n" + line("preflight", mark, text, took);
}

std::string p2pLines(Outcome outcome, const std::string& summary, Seconds took, const Evidence& evidence) {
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
    text = fmt::format("{} of {} verified, from {}; through the host {}", counts[outcome], links,
                       formatRate(std::ranges::min(rates)), formatRate(std::ranges::min(staged)));
  } else if (outcome == Outcome::Slow || outcome == Outcome::Corrupt) {
    text = fmt::format("{} of {} {}", counts[outcome], links,
                       outcome == Outcome::Slow ? "are slow" : "deliver wrong data");
  } else if (isFailure(outcome)) {
    text = incident != evidence.incidents.end() ? describe(incident->groups.front()) : "a peer copy failed";
  }
  return line("p2p", markOf(outcome), text, took) + indented(linkMatrices(evidence, 1, 16));
}

std::string describeIncident(const Trial& trial) {
  const Incident& incident = *trial.incident;
  const RankGroup& first = incident.groups.front();
  const std::vector<int> ranks = incident.ranksIn(first.role);
  std::vector<std::string> parts;
  if (incident.at.activity == Activity::Collective) parts.push_back("at " + formatSize(incident.at.bytes));
  if (incident.at.activity == Activity::Teardown) parts.emplace_back("in teardown");
  parts.push_back((ranks.size() == trial.spec.ranks.size() ? "all ranks" : describeRanks(ranks)) + " " +
                  describe(first.role));
  if (!trial.transports.empty()) parts.push_back(via(trial));
  return join(parts, ", ");
}

std::string collectiveLines(Outcome outcome, Seconds took, const Evidence& evidence) {
  const Trial& trial = evidence.trials.back();
  if (evidence.replay) {
    const std::string verified = counted(evidence.replay->calls, "call") + " verified " + via(trial);
    return line("replay", markOf(outcome),
                isFailure(outcome)         ? name(trial.incident->at.collective) + " " + describeIncident(trial)
                : outcome == Outcome::Pass ? verified
                                           : trial.note,
                took);
  }
  if (isFailure(outcome))
    return line(name(trial.incident->at.collective), markOf(outcome), describeIncident(trial), took);
  const std::vector<Collective>& collectives = trial.spec.workload.collectives;
  const std::string label = collectives.size() == 1 ? name(collectives.front()) : "collectives";
  if (evidence.measurements.empty()) return line(label, markOf(outcome), trial.note, took);
  const auto [smallest, largest] = std::ranges::minmax(evidence.measurements, {}, &Measurement::bytes);
  std::string text = fmt::format("{} to {} verified", formatSize(smallest.bytes), formatSize(largest.bytes));
  if (trial.spec.ranks.size() > 1)
    text += fmt::format(", {} busbw, {}", formatRate(trial.busbw.value_or(0)), via(trial));
  // Times of a single cold operation are noisy, so the table is printed only with -n. It is always in the report.
  const bool timed = trial.spec.workload.iterations > 1;
  return line(label, markOf(outcome), text, took) + (timed ? indented(sweepTable(evidence.measurements)) : "");
}

}  // namespace

std::string describeSystem(const Evidence& evidence) {
  std::map<std::string, std::set<std::string>> gpusByName;
  std::set<std::string> libraries;
  for (const RankFacts& rank : evidence.ranks) {
    const Identity& identity = rank.identity;
    if (rank.hasGpu()) gpusByName[identity.gpu_name].insert(identity.gpu_uuid);
    if (identity.nccl_version == 0) continue;
    libraries.insert(fmt::format("{} ({}{}{})", formatNcclVersion(identity.nccl_version), identity.nccl_path,
                                 identity.nccl_reason.empty() ? "" : ", ", identity.nccl_reason));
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

std::string stageLines(Stage stage, const std::string& summary, Seconds took, const Report& soFar) {
  const Evidence& evidence = soFar.evidence;
  const Outcome outcome = evidence.outcomeOf(stage).value_or(Outcome::NotApplicable);
  if (stage == Stage::Preflight) return preflightLines(took, soFar);
  if (stage == Stage::P2p) return p2pLines(outcome, summary, took, evidence);
  if (stage == Stage::Collective) return collectiveLines(outcome, took, evidence);
  if (stage != Stage::Init) return line(name(stage), markOf(outcome), summary, took);
  return line("init", markOf(outcome), isFailure(outcome) ? describeIncident(evidence.trials.back()) : "", took);
}

std::string describeOutcome(const Trial& trial) {
  if (trial.outcome == Outcome::NotApplicable) return "does not apply: " + trial.note;
  const std::string what = trial.incident                   ? describeSymptom(*trial.incident)
                           : trial.outcome == Outcome::Slow ? "is slow"
                                                            : "passes";
  return trial.transports.empty() ? what : what + " " + via(trial);
}

std::string roundLines(std::span<const Trial> trials, const Evidence& evidence, bool first) {
  const std::string label = !first ? "" : evidence.firstFailure() != nullptr ? "bisect" : "compare";
  const auto row = [&](const std::string& lead, const std::string& what, const std::string& result) {
    return fmt::format("{:<13} {:<32} {:<53} {:5.1f} s\n", lead, printable(what), printable(result),
                       trials.front().seconds);
  };
  const size_t passed = std::ranges::count(trials, Outcome::Pass, &Trial::outcome);
  if (trials.size() > (passed == trials.size() ? 1 : kMostTrialsShown)) {
    return row(label, fmt::format("{} groups at once", trials.size()),
               fmt::format("{} pass, {} do not", passed, trials.size() - passed));
  }
  std::string lines;
  for (const Trial& trial : trials) {
    std::vector<std::string> what;
    if (trial.spec.ranks.size() < evidence.ranks.size()) what.push_back(describeRanks(trial.spec.ranks));
    const size_t calls = trial.spec.workload.calls.size();
    if (evidence.replay && calls > 0 && calls < evidence.replay->calls) what.push_back(counted(calls, "call"));
    if (what.empty() || !trial.spec.change.empty()) what.push_back(describe(trial.spec.change));
    lines += row(lines.empty() ? label : "", join(what, ", "), describeOutcome(trial));
  }
  return lines;
}

std::string commandRunLine(const Evidence& evidence, Seconds budgetLeft) {
  const Trial& trial = evidence.trials.back();
  return fmt::format("run {:<3} {}: {} ({:.0f} s; at most {:.0f} min left)\n", evidence.trials.size(),
                     printable(describe(trial.spec.change)), printable(describeOutcome(trial)), trial.seconds,
                     std::ceil(budgetLeft.count() / 60));
}

std::string bestSoFarLine(const SearchResult& search) {
  std::vector<std::string> parts;
  for (const Culprit& culprit : search.culprits) {
    if (culprit.named())
      parts.push_back("suspect " +
                      (culprit.ranks.empty() ? describeList(culprit.hosts) : describeRanks(culprit.ranks)));
  }
  if (search.workaround) parts.push_back("run with " + describe(search.workaround->change));
  return parts.empty() ? "" : fmt::format("{:<13} best so far: {}\n", "", printable(join(parts, "; ")));
}

std::string withdrawalLine(const Change& change) {
  return fmt::format("{:<13} withdrawn: further runs do not bear out {}\n", "", printable(describe(change)));
}

std::string waitingLine(const std::string& what, Seconds waited, Seconds limit) {
  return fmt::format("{:<13} no progress for {:.0f} s of the {:.0f} allowed: {}\n", "", waited.count(), limit.count(),
                     printable(what));
}

}  // namespace ncclprobe::report
