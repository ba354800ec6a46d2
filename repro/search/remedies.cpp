#include "repro/search/remedies.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "diagnosis/failure.hpp"
#include "model/topology.hpp"

namespace ncclprobe::repro {
namespace {

using knowledge::BadCopies;
using knowledge::Feature;
using knowledge::Setting;
using knowledge::Switch;

bool isOfKind(const std::string& network, Feature::Network kind) {
  if (kind == Feature::Network::Ib) return network.starts_with("IB");
  return network != "Socket" && (kind == Feature::Network::NotSockets || network != "IB");
}

/// With `assumed`, a trial that failed before it had logged all its transports counts as using the feature's.
bool usesFeature(const Trial& trial, const Feature& feature, bool assumed) {
  const auto logged = [&](std::string_view part) {
    return std::ranges::any_of(trial.transports, [&](const std::string& used) { return contains(used, part); });
  };
  const auto fits = [&](const std::string& network) { return isOfKind(network, feature.network); };
  const bool inCollective =
      trial.spec.ranks.size() > 1 && (!trial.incident || trial.incident->at.activity == Activity::Collective);
  return (std::ranges::all_of(feature.transports, logged) || (assumed && !connected(trial))) &&
         (feature.network == Feature::Network::Any || std::ranges::any_of(trial.networks, fits)) &&
         (inCollective || !feature.collectives);
}

/// Fills in a remedy from its row, for this job and this failure.
Remedy completed(Remedy remedy, const Setting& setting, const Switch& row, const Evidence& known,
                 const Trial& failure) {
  const RankFacts& first = known.ranks.front();
  const bool badCopies = std::ranges::any_of(
      known.links, [](const LinkResult& link) { return isFailure(link.outcome) || link.outcome == Outcome::Slow; });
  const bool doubted = badCopies && row.bad_copies == BadCopies::PointElsewhere;
  const bool hinted = diagnosis::warningWith(failure, row.hints) != nullptr ||
                      (badCopies && row.bad_copies == BadCopies::PointToIt) ||
                      (row.hinted_by_value != nullptr &&
                       row.hinted_by_value(first.setting(std::string(setting.variable)).value_or("")));

  const size_t hosts = known.hostsOf(failure.spec.ranks).size();
  const Feature::Assumed when = row.acts_on.assumed;
  const bool assumed = !doubted && ((when == Feature::Assumed::IfHinted && hinted) ||
                                    (when == Feature::Assumed::WithinHost && failure.spec.ranks.size() > hosts) ||
                                    (when == Feature::Assumed::BetweenHosts && hosts > 1));
  const int version = first.identity.nccl_version;
  const bool applies = version >= row.from_version && (row.before_version == 0 || version < row.before_version) &&
                       (hinted || !row.needs_hint) && diagnosis::warningWith(failure, row.useless_after) == nullptr &&
                       (!row.allreduce_only || failure.spec.workload.collectives == std::vector{Collective::AllReduce});

  remedy.name = row.name;
  remedy.topic = row.topic.empty() ? setting.variable : row.topic;
  remedy.cost = row.cost;
  remedy.corroborated = remedy.corroborated || (hinted && !doubted);
  remedy.tried_first = row.tried_first;
  remedy.in_plainest = row.in_plainest;
  remedy.matters = [=, &row](const Trial& trial) { return applies && usesFeature(trial, row.acts_on, assumed); };
  remedy.tookEffect = [&row](const Trial& trial) { return !row.removes || !usesFeature(trial, *row.removes, false); };
  return remedy;
}

/// The user's own settings are the baseline, so what every rank has already is no change.
bool changesSomething(const Settings& settings, const std::vector<RankFacts>& ranks) {
  return std::ranges::any_of(settings, [&](const auto& entry) {
    return std::ranges::any_of(ranks, [&](const RankFacts& rank) { return rank.setting(entry.first) != entry.second; });
  });
}

}  // namespace

std::vector<Remedy> remediesFor(const Evidence& known, const Trial& failure) {
  std::vector<Remedy> remedies = computedRemedies(known, failure);
  for (const Setting& setting : knowledge::settings()) {
    for (const Switch& row : setting.switches) {
      if (row.value.empty()) {
        for (Remedy& remedy : remedies) {
          if (remedy.name == row.name) remedy = completed(remedy, setting, row, known, failure);
        }
        continue;
      }
      Settings settings = row.also;
      settings.emplace(setting.variable, row.value);
      if (changesSomething(settings, known.ranks))
        remedies.push_back(completed({.change = {settings}}, setting, row, known, failure));
    }
  }
  std::ranges::stable_sort(remedies, {}, [](const Remedy& each) {
    return std::tuple(each.cost != Cost::None, !each.tried_first, !each.corroborated, each.cost);
  });
  return remedies;
}

Change combined(Change change, const Change& more) {
  for (const auto& [key, value] : more.settings) change.settings[key] = value;
  for (const auto& [host, settings] : more.per_host) {
    for (const auto& [key, value] : settings) change.per_host[host][key] = value;
  }
  if (more.nccl_lib) change.nccl_lib = more.nccl_lib;
  return change;
}

}  // namespace ncclprobe::repro
