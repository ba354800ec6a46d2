#include "diagnosis/fleet/fleet.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "base/utc.hpp"
#include "diagnosis/fleet/host_state.hpp"
#include "diagnosis/fleet/rate_comparison.hpp"
#include "diagnosis/fleet/trait_comparison.hpp"
#include "diagnosis/policy/policy.hpp"
#include "model/host_list.hpp"

namespace ncclprobe::diagnosis {
namespace {

constexpr size_t kMostPastRuns = 50;
constexpr size_t kMostRowsInReport = 256;

/// Beyond the latest runs it keeps only those that found a fault, which a string of passes would push out.
std::vector<PastRun> pastRuns(const HostRuns& history) {
  std::vector<PastRun> past;
  for (auto run = history.rbegin(); run != history.rend() && past.size() < 2 * kMostPastRuns; ++run) {
    if (past.size() >= kMostPastRuns && run->status != Status::Failed && run->status != Status::Degraded) continue;
    const RunOrigin& origin = *run->origin;
    PastRun& entry =
        past.emplace_back(PastRun{origin.created, origin.kind, run->status, run->blamed, run->why, origin.path});
    for (const HostRate& rate : run->rates)
      entry.gbps[rate.kind] = std::min(rate.gbps, entry.gbps[rate.kind].value_or(rate.gbps));
  }
  return past;
}

HostRow rowOf(const HostRuns& history, const HostState& state, const RateComparison& comparison) {
  const HostRun& basis = *state.basis;
  HostRow row{.host = basis.host,
              .status = basis.status,
              .simulated = basis.origin->simulated,
              .redacted = basis.origin->redacted,
              .created = basis.origin->created,
              .report = basis.origin->path,
              .finding = basis.finding,
              .why = basis.why,
              .remarks = state.remarks,
              .runs = static_cast<int>(history.size()),
              .changes = traitChanges(history),
              .history = pastRuns(history)};
  for (const HostRun& run : history) {
    if (!run.hardware.empty()) row.hardware = run.hardware;
    // Only some reports have Slurm's own name. The others guess it from the host's.
    if (!row.redacted && (row.node.empty() || run.node != shortName(run.host))) row.node = run.node;
    row.blamed += run.blamed ? 1 : 0;
    if (run.blamed) row.last_blamed = run.origin->created;
  }
  for (RateKind kind : allValues<RateKind>()) row.rates[kind] = comparison.compare(history, kind);
  std::ranges::move(rateChanges(history), std::back_inserter(row.changes));
  if (state.changed) row.changes.push_back(*state.changed);
  std::ranges::stable_sort(row.changes, std::greater(), &HostChange::created);
  return row;
}

std::string describeShortfall(RateKind kind, const ComparedRate& rate) {
  std::string text =
      fmt::format("{} is at {:.0f}% of the {:.4g} GB/s of {}", describeRate(kind, rate.part),
                  100 * rate.share.value_or(0), rate.median.value_or(0), counted(rate.peers, "similar host"));
  if (rate.standing == Standing::Unclear) return text + ", which may be noise or its partner's doing";
  return rate.slow_runs > 1 ? fmt::format("{}, in {} runs in a row", text, rate.slow_runs) : text;
}

/// Says which rates are low. With `degrade`, the first slow one also becomes the status of a host that has no fault.
void addShortfalls(HostRow& row, bool degrade) {
  for (RateKind kind : allValues<RateKind>()) {
    const std::optional<ComparedRate>& rate = row.rates[kind];
    if (!rate || rate->standing < Standing::Unclear) continue;
    const bool untested = row.status == Status::Untested;
    if (!degrade || rate->standing != Standing::Slow || (row.status != Status::Healthy && !untested)) {
      row.remarks.push_back(describeShortfall(kind, *rate));
      continue;
    }
    if (untested)
      row.remarks = {fmt::format("the latest run, of {}, did not test it: {}", describeUtc(row.created), row.why)};
    row.status = Status::Degraded;
    row.finding = "slower-than-peers";
    row.why = describeShortfall(kind, *rate);
    row.created = rate->created;
    const auto source = std::ranges::find(row.history, rate->created, &PastRun::created);
    row.report = source == row.history.end() ? "" : source->report;
  }
}

void markAge(HostRow& row, std::time_t now, Seconds staleAfter) {
  const Seconds age(static_cast<double>(now - parseUtc(row.created).value_or(0)));
  row.stale = age > staleAfter;
  if (age < -std::chrono::hours(1)) row.remarks.emplace_back("its report is dated in the future, so a clock is wrong");
  for (RateKind kind : allValues<RateKind>()) {
    const std::optional<ComparedRate>& rate = row.rates[kind];
    if (!row.stale && rate && Seconds(static_cast<double>(now - parseUtc(rate->created).value_or(0))) > staleAfter)
      row.remarks.push_back(
          fmt::format("the rate of {} is stale, from {}", describeRate(kind, rate->part), describeUtc(rate->created)));
  }
}

/// Marks the row, and gives its nodes for Slurm.
std::vector<std::string> markExcluded(HostRow& row, const HostState& state) {
  const bool provenSlow = std::ranges::any_of(row.rates.values, [](const std::optional<ComparedRate>& rate) {
    return rate && rate->standing == Standing::Slow && rate->slow_runs >= kRunsToProveSlow;
  });
  if (row.redacted || (state.open.empty() && !provenSlow)) return {};
  std::vector<std::string> nodes;
  for (const HostRun* fault : state.open) {
    for (const std::string& node : fault->nodes_at_fault)
      nodes.push_back(node == shortName(fault->host) ? row.node : node);
  }
  if (nodes.empty()) nodes.push_back(row.node);
  std::erase_if(nodes, [](const std::string& node) { return !isNodeName(node); });
  row.exclude = !nodes.empty();
  if (!row.exclude) row.remarks.emplace_back("it should be left out, but its name is not one of a Slurm node");
  return nodes;
}

/// Hosts with a known fault come before those that nothing is known of.
void sortWorstFirst(std::vector<HostRow>& rows) {
  const auto concern = [](const HostRow& row) {
    constexpr std::array kOrder{0, 2, 3, 1};
    return std::tuple(kOrder.at(exitCode(row.status)), !row.simulated, row.exclude, row.has(Standing::Slow),
                      row.has(Standing::Unclear), row.blamed > 0, !row.odd.empty(), row.stale);
  };
  std::ranges::stable_sort(rows, [&](const HostRow& one, const HostRow& other) {
    const auto first = concern(one);
    const auto second = concern(other);
    return first != second ? first > second : inNaturalOrder(one.host, other.host);
  });
}

Fleet tabulate(FleetLedger ledger, const std::function<void(HostRow&, const HostState&)>& complete) {
  const FleetLedger::Histories histories = std::move(ledger).finish();
  const RateComparison comparison(histories.by_host);
  std::vector<std::vector<Oddity>> odd = oddTraits(histories.by_host);
  Fleet fleet{.reports = histories.reports};
  fleet.hosts.reserve(odd.size());
  for (const HostRuns& history : histories.by_host) {
    const HostState state = stateAfter(history);
    HostRow row = rowOf(history, state, comparison);
    row.odd = std::move(odd[fleet.hosts.size()]);
    complete(row, state);
    fleet.hosts.push_back(std::move(row));
  }
  if (fleet.hosts.empty()) return fleet;
  sortWorstFirst(fleet.hosts);
  fleet.status =
      std::ranges::max_element(fleet.hosts, {}, [](const HostRow& row) { return gravityOf(row.status); })->status;
  fleet.simulated = std::ranges::all_of(fleet.hosts, &HostRow::simulated);
  return fleet;
}

}  // namespace

Fleet judgeFleet(FleetLedger ledger, std::time_t now, Seconds staleAfter) {
  std::vector<std::string> real;
  std::vector<std::string> simulated;
  Fleet fleet = tabulate(std::move(ledger), [&](HostRow& row, const HostState& state) {
    addShortfalls(row, true);
    markAge(row, now, staleAfter);
    std::ranges::move(markExcluded(row, state), std::back_inserter(row.simulated ? simulated : real));
  });
  fleet.created = formatUtc(now);
  fleet.exclude = slurmHostList(fleet.simulated ? simulated : real);
  for (HostRow& row : fleet.hosts) row.exclude = row.exclude && row.simulated == fleet.simulated;
  return fleet;
}

std::shared_ptr<const Fleet> hostTableOf(const Report& report, std::map<std::string, HostTraits> traits) {
  HostRuns runs = hostRunsOf(report, std::move(traits));
  if (runs.empty() || !runs.front().origin->probed || (runs.size() == 1 && !report.evidence.burn_in)) return nullptr;
  FleetLedger ledger;
  ledger.add(std::move(runs));
  Fleet table = tabulate(std::move(ledger), [](HostRow& row, const HostState& state) {
    addShortfalls(row, false);
    markExcluded(row, state);
    row.history.clear();
  });
  table.created = report.created;
  const size_t kept = std::min(table.hosts.size(), kMostRowsInReport);
  table.hosts_left_out = static_cast<int>(table.hosts.size() - kept);
  table.hosts.resize(kept);
  return std::make_shared<Fleet>(std::move(table));
}

}  // namespace ncclprobe::diagnosis
