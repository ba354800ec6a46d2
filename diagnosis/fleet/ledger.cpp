#include "diagnosis/fleet/ledger.hpp"

#include <algorithm>

#include "diagnosis/policy/policy.hpp"

namespace ncclprobe::diagnosis {
namespace {

/// Of the copies of one run the fullest stays, since the bundle of a large run lacks some links. Of two pods on
/// one node, the worse stays.
void orderAndDropCopies(HostRuns& runs) {
  std::ranges::sort(runs, {}, [](const HostRun& run) {
    const RunOrigin& origin = *run.origin;
    return std::tuple(origin.fingerprint, -gravityOf(run.status), !run.blamed, -std::ssize(run.rates), origin.written,
                      std::string_view(origin.path));
  });
  const auto same = [](const HostRun& one, const HostRun& other) {
    return one.origin->fingerprint == other.origin->fingerprint;
  };
  runs.erase(std::unique(runs.begin(), runs.end(), same), runs.end());
  std::ranges::stable_sort(
      runs, {}, [](const HostRun& run) { return std::tie(run.origin->time, run.origin->written, run.origin->path); });
}

}  // namespace

void FleetLedger::add(HostRuns runs) {
  if (runs.empty()) return;
  const RunOrigin& origin = *runs.front().origin;
  if (origin.redacted) {
    redactedReports_.insert(origin.fingerprint);
  } else {
    plainReports_.emplace(origin.fingerprint, runs.front().host);
  }
  for (HostRun& run : runs) {
    if (run.traits) run.traits = *traits_.insert(run.traits).first;
    HostRuns& own = runs_[{origin.realm(), run.host}];
    own.push_back(std::move(run));
  }
}

/// NCCL's log has "gpu07" where the probe has "gpu07.example.com". They are one host, unless two have that short name.
void FleetLedger::joinShortNames() {
  std::map<HostKey, std::vector<HostRuns*>> qualified;
  for (auto& [key, runs] : runs_) {
    const std::string brief = shortName(key.second);
    if (brief != key.second) qualified[{key.first, brief}].push_back(&runs);
  }
  for (const auto& [key, hosts] : qualified) {
    const auto brief = runs_.find(key);
    if (hosts.size() > 1 || brief == runs_.end()) continue;
    for (HostRun& run : brief->second) run.host = hosts.front()->front().host;
    std::ranges::move(brief->second, std::back_inserter(*hosts.front()));
    runs_.erase(brief);
  }
}

FleetLedger::Histories FleetLedger::finish() && {
  for (const auto& [fingerprint, host] : plainReports_) redactedReports_.erase(fingerprint);
  joinShortNames();
  Histories histories{.reports = static_cast<int>(plainReports_.size() + redactedReports_.size())};
  for (auto& [key, runs] : runs_) {
    const RunOrigin& origin = *runs.front().origin;
    if (origin.redacted && !redactedReports_.contains(origin.fingerprint)) continue;  // The original is here too.
    orderAndDropCopies(runs);
    histories.by_host.push_back(std::move(runs));
  }
  return histories;
}

}  // namespace ncclprobe::diagnosis
