#include "repro/search/remedies.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "diagnosis/failure.hpp"
#include "model/topology.hpp"
#include "repro/search/narrowing.hpp"

namespace ncclprobe::repro {
namespace {

using knowledge::BadCopies;
using knowledge::Feature;
using knowledge::Setting;
using knowledge::Switch;

bool isOfKind(const std::string& network, Feature::Network kind) {
  if (kind == Feature::Network::Ib) return network.starts_with("IB");
  if (kind == Feature::Network::OwnIb) return network == "IB";
  if (kind == Feature::Network::PluginIb) return network.starts_with("IBext");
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

/// A log that names neither a transport nor a network shows nothing, so it cannot show that a switch was obeyed.
bool obeyed(const Trial& trial, const Switch& row) {
  const bool logged = !trial.transports.empty() || !trial.networks.empty();
  return usesFeature(trial, row.keeps, false) && (!row.removes || (logged && !usesFeature(trial, *row.removes, false)));
}

/// Fills in a remedy from its row, for this job and this failure.
Remedy completed(Remedy remedy, const Setting& setting, const Switch& row, const Evidence& known,
                 const Trial& failure) {
  const RankFacts& first = known.ranks.front();
  const bool badCopies = std::ranges::any_of(
      known.links, [](const LinkResult& link) { return isFailure(link.outcome) || link.outcome == Outcome::Slow; });
  const bool doubted = badCopies && row.bad_copies == BadCopies::PointElsewhere;
  const bool warned = diagnosis::warningWith(failure, row.hints) != nullptr;
  const bool hintedByValue =
      row.hinted_by_value != nullptr && std::ranges::any_of(known.ranks, [&](const RankFacts& rank) {
        return row.hinted_by_value(rank.setting(std::string(setting.variable)).value_or(""));
      });
  const bool hinted = warned || hintedByValue || (badCopies && row.bad_copies == BadCopies::PointToIt);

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
  remedy.includes = row.includes;
  remedy.clashes_with = row.clashes_with;
  remedy.cost = row.cost;
  remedy.ends_stall =
      row.cost >= Cost::Transport && known.command && knowledge::shows({known.command->stalled_in}, row.hints);
  remedy.corroborated = remedy.corroborated || (hinted && !doubted);
  // A warning about InfiniBand as a whole says nothing against one card.
  remedy.avoids_seen_fault = remedy.avoids_seen_fault || (warned && !doubted && remedy.card.empty()) ||
                             (row.bad_copies == BadCopies::PointToIt && diagnosis::anyCopyFailed(known));
  remedy.reroutes = row.reroutes;
  remedy.tried_first = row.tried_first;
  remedy.in_plainest = row.in_plainest;
  remedy.matters = [=, &row](const Trial& trial) { return applies && usesFeature(trial, row.acts_on, assumed); };
  remedy.tookEffect = [&row](const Trial& trial) { return obeyed(trial, row); };
  return remedy;
}

/// Fits a switch to the user's own settings, which are the baseline. Returns nothing if they leave it no room.
std::optional<Remedy> fitted(const Setting& setting, const Switch& row, const Evidence& known, const Trial& failure) {
  const std::string variable(setting.variable);
  const OwnValues own(variable, known, failure);
  const OwnValues::Value wanted = row.unsets ? OwnValues::Value() : std::string(row.value);
  if (row.replaces_refused) {
    if (!own.replacedBy(wanted) || (row.unsets && own.inFile())) return std::nullopt;
    return Remedy{.change = {{{variable, wanted}}},
                  .caveat = fmt::format("this gives up your own {}, which NCCL could not follow here", variable)};
  }
  Settings settings = row.also;
  const auto narrows = [&](const auto& entry) {
    return OwnValues(entry.first, known, failure).narrowedTo(entry.second.value_or("")).has_value();
  };
  const auto narrowed = own.narrowedTo(std::string(row.value));
  const auto hasIt = [&](const RankFacts& rank) { return rank.setting(variable) == wanted; };
  if (!narrowed && !(std::ranges::all_of(known.ranks, hasIt) && std::ranges::any_of(settings, narrows)))
    return std::nullopt;
  settings[variable] = narrowed ? narrowed : wanted;
  return Remedy{.change = {settings}};
}

}  // namespace

std::vector<Remedy> remediesFor(const Evidence& known, const Trial& failure) {
  std::vector<Remedy> remedies = computedRemedies(known, failure);
  for (const Setting& setting : knowledge::settings()) {
    for (const Switch& row : setting.switches) {
      if (row.value.empty() && !row.unsets) {
        for (Remedy& remedy : remedies) {
          if (remedy.name == row.name) remedy = completed(remedy, setting, row, known, failure);
        }
        continue;
      }
      const std::optional<Remedy> fit = fitted(setting, row, known, failure);
      if (!fit) continue;
      Remedy remedy = completed(*fit, setting, row, known, failure);
      // Two switches can narrow to one value. The first says best what is being switched off.
      const auto repeats = [&](const Remedy& other) {
        return other.change == remedy.change && other.topic == remedy.topic && other.matters(failure);
      };
      const auto twin = std::ranges::find_if(remedies, repeats);
      if (twin == remedies.end() || row.replaces_refused) {
        remedies.push_back(std::move(remedy));
      } else {
        twin->in_plainest = twin->in_plainest || row.in_plainest;
      }
    }
  }
  std::ranges::stable_sort(remedies, {}, [](const Remedy& each) {
    return std::tuple(each.cost != Cost::None, !each.tried_first, !each.corroborated, each.cost);
  });
  return remedies;
}

bool namesCard(const Trial& trial, const std::string& card) {
  return std::ranges::any_of(trial.warnings,
                             [&](const RankLine& line) { return std::ranges::count(line.devices, card) > 0; });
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
