#include "diagnosis/fleet/rate_comparison.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace ncclprobe::diagnosis {
namespace {

const HostRate* findLike(const HostRun& run, size_t likeness) {
  const auto found = std::ranges::find(run.rates, likeness, &HostRate::likeness);
  return found == run.rates.end() ? nullptr : &*found;
}

/// A test of a few GPUs, or of one host, does not replace the rates of a wider one. Peer copies use no network.
Coverage coverageFor(RateKind kind, const HostRun& run) {
  return {kind == RateKind::Card ? 0 : run.tested.gpus, kind != RateKind::PeerCopy && run.tested.network};
}

}  // namespace

RateComparison::RateComparison(const std::vector<HostRuns>& histories) {
  std::unordered_map<size_t, std::vector<double>> alike;
  for (const HostRuns& history : histories) {
    std::map<size_t, double> latest;
    for (const HostRun& run : history) {
      for (const HostRate& rate : run.rates) latest[rate.likeness] = rate.gbps;
    }
    latest.erase(0);
    for (const auto& [likeness, gbps] : latest) alike[likeness].push_back(gbps);
  }
  for (auto& [likeness, rates] : alike) usual_.emplace(likeness, std::move(rates));
}

std::optional<ComparedRate> RateComparison::compare(const HostRuns& history, RateKind kind) const {
  const auto worry = [](const ComparedRate& rate) { return std::tuple(rate.standing, -rate.share.value_or(1)); };
  std::optional<ComparedRate> worst;
  std::vector<Coverage> later;
  for (auto run = history.rbegin(); run != history.rend(); ++run) {
    const Coverage coverage = coverageFor(kind, *run);
    if (std::ranges::count(run->rates, kind, &HostRate::kind) == 0 ||
        std::ranges::any_of(later, [&](const Coverage& other) { return other.covers(coverage); }))
      continue;
    for (const HostRate& rate : run->rates) {
      if (rate.kind != kind) continue;
      const ComparedRate compared = compareOne(history, *run, rate);
      const bool lower = worst && later.empty() && worry(compared) == worry(*worst) && compared.gbps < worst->gbps;
      if (!worst || worry(compared) > worry(*worst) || lower) worst = compared;
    }
    later.push_back(coverage);
  }
  return worst;
}

ComparedRate RateComparison::compareOne(const HostRuns& history, const HostRun& run, const HostRate& rate) const {
  ComparedRate compared{.gbps = rate.gbps, .part = rate.part, .created = run.origin->created};
  const auto found = usual_.find(rate.likeness);
  if (found == usual_.end()) return compared;
  const UsualRate& usual = found->second;
  compared.peers = static_cast<int>(usual.count()) - 1;
  if (usual.count() < kFewestLikeHosts) return compared;
  compared.median = usual.median();
  compared.share = rate.gbps / usual.median();
  compared.standing = std::min(usual.judge(rate.gbps), rate.shared ? Standing::Unclear : Standing::Slow);
  for (auto earlier = history.rbegin(); earlier != history.rend(); ++earlier) {
    const HostRate* like = findLike(*earlier, rate.likeness);
    if (like == nullptr) continue;
    if (like->shared || usual.judge(like->gbps) != Standing::Slow) break;
    ++compared.slow_runs;
  }
  return compared;
}

std::vector<HostChange> rateChanges(const HostRuns& history) {
  std::vector<HostChange> changes;
  for (RateKind kind : allValues<RateKind>()) {
    const auto hasKind = [&](const HostRun& run) { return std::ranges::count(run.rates, kind, &HostRate::kind) > 0; };
    const auto latest = std::find_if(history.rbegin(), history.rend(), hasKind);
    if (latest == history.rend()) continue;
    for (const HostRate& rate : latest->rates) {
      if (rate.kind != kind || rate.likeness == 0 || rate.shared) continue;
      std::vector<double> earlier;
      for (auto run = latest + 1; run != history.rend(); ++run) {
        if (const HostRate* like = findLike(*run, rate.likeness)) earlier.push_back(like->gbps);
      }
      if (earlier.empty()) continue;
      const UsualRate own(std::move(earlier));
      // A rise counts like the fall that would undo it.
      const double fallen = std::min(rate.gbps, own.median() * own.median() / rate.gbps);
      if (own.judge(fallen) != Standing::Slow) continue;
      changes.push_back({describeRate(kind, rate.part), fmt::format("{:.4g} GB/s", own.median()),
                         fmt::format("{:.4g} GB/s", rate.gbps), latest->origin->created});
    }
  }
  return changes;
}

std::string describeRate(RateKind kind, const std::string& part) {
  constexpr std::array kWords{"peer copy", "network card", "allreduce"};
  return fmt::format("{} ({})", kWords.at(static_cast<size_t>(kind)), part);
}

}  // namespace ncclprobe::diagnosis
