#include "report/difference.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "base/text.hpp"
#include "model/wording.hpp"
#include "report/layout.hpp"
#include "report/system_facts.hpp"
#include "report/verdict.hpp"
#include "schema/fabric.hpp"

namespace ncclprobe::report {
namespace {

using Differences = std::vector<Difference>;

/// Rates that differ by a smaller factor are noise. A single cold operation is noisier than a repeated one.
constexpr double kNoise = 1.25;
constexpr double kColdNoise = 2;
/// Below this size, a collective's time is mostly latency and jitter.
constexpr uint64_t kLeastComparedBytes = 1 << 20;
constexpr size_t kMostGroups = 4;

bool beyond(double noise, double one, double other) {
  return one > 0 && other > 0 && std::max(one, other) > noise * std::min(one, other);
}

void compareVerdicts(const Report& good, const Report& bad, Differences& found) {
  const auto compare = [&](const char* topic, const std::string& what, const std::string& before,
                           const std::string& after) {
    if (before != after) found.push_back({topic, what, before, after});
  };
  compare("status", "verdict", name(good.verdict.status), name(bad.verdict.status));
  compare("status", "run", good.complete ? "complete" : "ended early", bad.complete ? "complete" : "ended early");
  compare("status", "GPUs", good.simulated ? "simulated" : "real", bad.simulated ? "simulated" : "real");
  // A later release has the stages of an earlier one, and maybe more.
  const auto stages =
      (good.evidence.allStages().size() < bad.evidence.allStages().size() ? bad : good).evidence.allStages();
  for (Stage stage : stages) {
    const auto outcome = [&](const Report& report) {
      const auto known = report.evidence.outcomeOf(stage);
      return known ? name(*known) : "no result";
    };
    compare("stages", name(stage), outcome(good), outcome(bad));
  }
}

/// Findings are compared by id, severity and culprits. Titles are not compared, because they may hold measurements.
void compareFindings(const Verdict& good, const Verdict& bad, Differences& found) {
  std::map<std::string, std::array<std::vector<const Finding*>, 2>> byId;
  for (const Finding& finding : good.findings) byId[finding.id][0].push_back(&finding);
  for (const Finding& finding : bad.findings) byId[finding.id][1].push_back(&finding);
  const auto same = [](const Finding* one, const Finding* other) {
    return one->severity == other->severity && one->ranks == other->ranks && one->links == other->links &&
           one->nics == other->nics && one->hosts.size() == other->hosts.size() &&
           (one->scope != Scope::Host || one->hosts == other->hosts);
  };
  const auto titles = [](const std::vector<const Finding*>& findings) {
    const auto title = [](const Finding* finding) { return name(finding->severity) + ": " + finding->title; };
    return findings.empty() ? "absent" : describeList(describeEach(findings, title), 2);
  };
  for (const auto& [id, sides] : byId) {
    if (!std::ranges::equal(sides[0], sides[1], same))
      found.push_back({"findings", id, titles(sides[0]), titles(sides[1])});
  }
}

std::set<std::string> valuesOf(const Fact& fact) {
  std::set<std::string> values;
  for (const auto& [who, value] : fact.values) values.insert(value);
  return values;
}

void compareFact(const Fact& good, const Fact& bad, Differences& found) {
  const std::string topic = name(good.topic);
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> changes;
  size_t shared = 0;
  for (const auto& [who, value] : bad.values) {
    const auto before = good.values.find(who);
    if (good.holder != bad.holder || before == good.values.end()) continue;
    ++shared;
    if (before->second != value) changes[{before->second, value}].push_back(who);
  }
  // If the hosts differ, or too many values changed, only the two summaries are compared.
  const bool many = changes.size() > kMostGroups;
  if (many || (shared < std::max(good.values.size(), bad.values.size()) && valuesOf(good) != valuesOf(bad))) {
    found.push_back({topic, good.label, summary(good), summary(bad)});
    return;
  }
  for (const auto& [change, holders] : changes) {
    found.push_back({topic, good.label, change.first, change.second,
                     holders.size() == bad.values.size() ? "" : describeHolders(bad.holder, holders)});
  }
}

void compareSystems(const Evidence& good, const Evidence& bad, Differences& found) {
  std::map<std::pair<Topic, std::string>, std::array<std::optional<Fact>, 2>> facts;
  for (const Fact& fact : systemFacts(good)) facts[{fact.topic, fact.label}][0] = fact;
  for (const Fact& fact : systemFacts(bad)) facts[{fact.topic, fact.label}][1] = fact;
  for (const auto& [key, sides] : facts) {
    const Fact absent{key.first, key.second, Holder::Run, {{"", absentValue(key.first)}}};
    compareFact(sides[0].value_or(absent), sides[1].value_or(absent), found);
  }
}

void compareLinks(const Evidence& good, const Evidence& bad, Differences& found) {
  struct Group {
    std::vector<Link> links;
    double good_gbps = 0;
    double bad_gbps = 0;
  };
  std::map<Link, const LinkResult*> earlier;
  for (const LinkResult& link : good.links) earlier[link.link] = &link;
  std::map<std::tuple<Outcome, Outcome, bool>, Group> groups;
  for (const LinkResult& link : bad.links) {
    const auto entry = earlier.find(link.link);
    if (entry == earlier.end()) continue;
    const LinkResult& before = *entry->second;
    const bool rateChanged = !isFailure(link.outcome) && beyond(kNoise, before.bestGbps(), link.bestGbps());
    if (before.outcome == link.outcome && !rateChanged) continue;
    Group& group = groups[{before.outcome, link.outcome, rateChanged && link.bestGbps() > before.bestGbps()}];
    group.links.push_back(link.link);
    group.good_gbps += before.bestGbps();
    group.bad_gbps += link.bestGbps();
  }
  for (const auto& [change, group] : groups) {
    const auto count = static_cast<double>(group.links.size());
    const auto state = [count](Outcome outcome, double sum) {
      return name(outcome) + (sum > 0 && !isFailure(outcome) ? " at " + formatRate(sum / count) : "");
    };
    std::vector<int> initiators;
    for (const Link& link : group.links) initiators.push_back(link[0]);
    found.push_back({"links", counted(group.links.size(), "link"), state(std::get<0>(change), group.good_gbps),
                     state(std::get<1>(change), group.bad_gbps),
                     describeLinks(group.links) + " on " + describeHolders(Holder::Host, bad.hostsOf(initiators))});
  }
}

void compareCards(const Evidence& good, const Evidence& bad, Differences& found) {
  const FabricResult before = stageResult<FabricResult>(good).value_or(FabricResult{});
  const FabricResult after = stageResult<FabricResult>(bad).value_or(FabricResult{});
  std::map<Nic, const CardResult*> earlier;
  for (const CardResult& card : before.cards) earlier[card.nic] = &card;
  const auto state = [](const CardResult& card) {
    return name(card.outcome) + (card.gbps > 0 && !isFailure(card.outcome) ? " at " + formatRate(card.gbps) : "");
  };
  // Cards that changed alike are one difference, with the figures of the first.
  std::map<std::tuple<Outcome, Outcome, bool>, std::pair<Difference, std::vector<std::string>>> groups;
  for (const CardResult& card : after.cards) {
    const auto entry = earlier.find(card.nic);
    if (entry == earlier.end()) continue;
    const CardResult& old = *entry->second;
    const bool rateChanged = !after.one_machine && beyond(kColdNoise, old.gbps, card.gbps);
    if (old.outcome == card.outcome && !rateChanged) continue;
    auto& [difference, cards] = groups[{old.outcome, card.outcome, rateChanged && card.gbps > old.gbps}];
    if (cards.empty()) difference = {"cards", "", state(old), state(card)};
    cards.push_back(describeNic(card.nic));
    difference.what = counted(cards.size(), "network card");
  }
  for (auto& [change, group] : groups) {
    group.first.where = describeList(group.second);
    found.push_back(group.first);
  }
}

/// Compares each collective at the largest size that both runs have.
void compareSweeps(const Evidence& good, const Evidence& bad, Differences& found) {
  if (!good.plan || !bad.plan) return;
  if (!good.trials.empty() && !bad.trials.empty() && good.trials[0].spec.workload == bad.trials[0].spec.workload) {
    const double before = good.ownBusbw().value_or(0);
    const double after = bad.ownBusbw().value_or(0);
    if (beyond(kNoise, before, after))
      found.push_back({"bandwidth", "bus bandwidth", formatRate(before), formatRate(after)});
  }
  const auto key = [](const Measurement& row) { return std::tuple(row.collective, row.type, row.op, row.bytes); };
  std::map<decltype(key({})), double> earlier;
  for (const Measurement& row : good.measurements) earlier[key(row)] = row.busbw;
  std::map<Collective, Measurement> largest;
  for (const Measurement& row : bad.measurements) {
    if (row.bytes >= kLeastComparedBytes && earlier.contains(key(row)) && row.bytes > largest[row.collective].bytes)
      largest[row.collective] = row;
  }
  const bool cold = std::min(good.plan->workload.iterations, bad.plan->workload.iterations) == 1;
  for (const auto& [collective, row] : largest) {
    if (!beyond(cold ? kColdNoise : kNoise, earlier[key(row)], row.busbw)) continue;
    found.push_back({"bandwidth", fmt::format("{} of {}", name(collective), formatSize(row.bytes)),
                     formatRate(earlier[key(row)]), formatRate(row.busbw)});
  }
}

}  // namespace

Differences differences(const Report& good, const Report& bad) {
  Differences found;
  compareVerdicts(good, bad, found);
  compareFindings(good.verdict, bad.verdict, found);
  compareSystems(good.evidence, bad.evidence, found);
  compareLinks(good.evidence, bad.evidence, found);
  compareCards(good.evidence, bad.evidence, found);
  compareSweeps(good.evidence, bad.evidence, found);
  return found;
}

std::string differencesText(const Report& good, const Report& bad, const std::vector<Difference>& found) {
  const auto row = [](std::string_view label, std::string_view text) {
    return hanging(fmt::format("{:<12}", label), text, 3);
  };
  std::string text = row("good", headline(good)) + row("bad", headline(bad)) + "\n";
  std::string_view topic;
  for (const Difference& one : found) {
    text += row(
        std::exchange(topic, one.topic) == one.topic ? "" : one.topic,
        fmt::format("{}: {} -> {}{}", one.what, one.good, one.bad, one.where.empty() ? "" : " (" + one.where + ")"));
  }
  if (found.empty()) text += "Nothing that both reports show differs beyond noise.\n";
  for (const Report* report : {&good, &bad}) {
    for (const std::string& omission : report->omitted) text += row("not shown", omission);
  }
  if (good.redacted || bad.redacted) text += row("mind", "redacted names may stand for other things in each report");
  return text;
}

}  // namespace ncclprobe::report
