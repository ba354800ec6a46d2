// Draws what is slow beside its peers, as bars on one scale.
#include <algorithm>

#include "model/wording.hpp"
#include "report/page/sections.hpp"
#include "schema/fabric.hpp"
#include "schema/host_copies.hpp"

namespace ncclprobe::report {
namespace {

constexpr size_t kMostBars = 8;
constexpr size_t kMostShapes = 4;

struct Bar {
  std::string label;
  double gbps = 0;
  bool slow = false;
};

/// Draws the slowest first. Of many, it draws both ends and leaves the middle out.
Html barChart(const std::string& title, std::vector<Bar> bars) {
  std::erase_if(bars, [](const Bar& bar) { return bar.gbps <= 0; });
  if (bars.size() < 2) return {};
  std::ranges::stable_sort(bars, {}, &Bar::gbps);
  Html rows;
  for (size_t i = 0; i < bars.size(); ++i) {
    if (i == kMostBars / 2 && bars.size() > kMostBars + 1) {
      rows.add("<tr><td class='note' colspan='3'>{} more in between</td></tr>", bars.size() - kMostBars);
      i = bars.size() - kMostBars / 2;
    }
    const Bar& bar = bars[i];
    rows.add("<tr class='{}'><td>{}{}</td><td><i style='width:{:.1f}%'></i></td><td class='tight'>{}</td></tr>",
             bar.slow ? "bad" : "", bar.slow ? "✕ " : "", bar.label, 100 * bar.gbps / bars.back().gbps,
             formatRate(bar.gbps));
  }
  return Html("<h3>{}</h3><table class='bars'>{}</table>", title, rows);
}

Html chartIfAnyIsSlow(const std::string& title, const std::vector<Bar>& bars) {
  return std::ranges::any_of(bars, &Bar::slow) ? barChart(title, bars) : Html();
}

/// Compares groups of the same numbers of hosts and ranks, each by its best run.
Html groupCharts(const Evidence& evidence) {
  std::vector<Culprit> slow = evidence.search ? evidence.search->culprits : std::vector<Culprit>{};
  std::erase_if(slow, [](const Culprit& culprit) { return !culprit.named() || culprit.usual_busbw <= 0; });
  if (slow.empty() && evidence.firstFailure() != nullptr) return {};
  std::map<std::vector<int>, double> best;
  for (const Trial& trial : evidence.trials) {
    if (trial.spec.purpose != Purpose::Subset || !trial.spec.change.empty() || !trial.busbw) continue;
    std::vector<int> ranks = trial.spec.ranks;
    // A bundle may have lost some ranks.
    if (std::ranges::any_of(ranks, [&](int rank) { return findRank(evidence.ranks, rank) == nullptr; })) continue;
    std::ranges::sort(ranks);
    best[ranks] = std::max(best[ranks], trial.busbw.value_or(0));
  }
  const bool manyHosts = ranksByHost(evidence.ranks).size() > 1;
  std::map<std::pair<size_t, size_t>, std::vector<Bar>, std::greater<>> byShape;
  for (const auto& group : best) {
    const std::vector<int>& ranks = group.first;
    const std::vector<std::string> hosts = evidence.hostsOf(ranks);
    // A host with a slow network is still fast by itself.
    const bool slowed = std::ranges::any_of(slow, [&](const Culprit& culprit) {
      return group.second < (culprit.busbw + culprit.usual_busbw) / 2 && takesPart(culprit, evidence.ranks, ranks);
    });
    const std::string label =
        manyHosts ? fmt::format("{} ({})", describeList(hosts, 3), describeRanks(ranks)) : describeRanks(ranks);
    byShape[{hosts.size(), ranks.size()}].push_back({label, group.second, slowed});
  }
  Html withSlow;
  Html others;
  size_t shapes = 0;
  for (const auto& [shape, bars] : byShape) {
    const bool anySlow = std::ranges::any_of(bars, &Bar::slow);
    if (bars.size() < 2 || (anySlow && std::ranges::all_of(bars, &Bar::slow))) continue;
    if (!anySlow && ++shapes > kMostShapes) continue;
    (anySlow ? withSlow : others) += barChart(
        fmt::format("NCCL's bus bandwidth with {} on {}", counted(shape.second, "rank"), counted(shape.first, "host")),
        bars);
  }
  // The search may have compared groups of other shapes.
  if (!withSlow.empty()) return withSlow += others;
  for (const Culprit& culprit : firstOf(slow, kMostShapes)) {
    withSlow += barChart("NCCL's bus bandwidth", {{"groups with " + describeMembers(culprit), culprit.busbw, true},
                                                  {"similar groups without", culprit.usual_busbw}});
  }
  return withSlow += others;
}

Html cardChart(const Evidence& evidence) {
  std::vector<Bar> bars;
  const auto result = stageResult<FabricResult>(evidence).value_or(FabricResult{});
  for (const CardResult& card : result.cards) {
    if (!isFailure(card.outcome)) bars.push_back({describeNic(card.nic), card.gbps, card.outcome == Outcome::Slow});
  }
  return chartIfAnyIsSlow("Raw RDMA writes of each card", bars);
}

Html linkChart(const Evidence& evidence) {
  if (std::ranges::count(evidence.links, Outcome::Slow, &LinkResult::outcome) == 0) return {};
  std::vector<Bar> bars;
  for (const LinkResult& link : evidence.links) {
    if (isFailure(link.outcome)) continue;
    bars.push_back(
        {fmt::format("rank {} → {}", link.link[0], link.link[1]), link.bestGbps(), link.outcome == Outcome::Slow});
  }
  return barChart("Copies between GPUs", bars);
}

Html hostCopyChart(const Evidence& evidence) {
  std::vector<Bar> bars;
  const auto result = stageResult<HostCopies>(evidence).value_or(HostCopies{});
  for (const HostCopy& copy : result.gpus)
    bars.push_back({describeRanks({copy.rank}), std::min(copy.to_host_gbps, copy.from_host_gbps), copy.slow});
  return chartIfAnyIsSlow("Copies between each GPU and its host, in the slower direction", bars);
}

}  // namespace

Html speedSection(const Report& report) {
  const Evidence& evidence = report.evidence;
  return Html("{}{}{}{}", cardChart(evidence), linkChart(evidence), hostCopyChart(evidence), groupCharts(evidence));
}

}  // namespace ncclprobe::report
