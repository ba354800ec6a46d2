#include "benchmarks/search/mixed_faults.hpp"

#include <fmt/format.h>

#include <cmath>

namespace ncclprobe::benchmark {
namespace {

class MixedGenerator {
 public:
  explicit MixedGenerator(uint64_t seed) : random_(seed), scenario_{.seed = seed} {}

  MixedScenario make(int mostRanks) {
    const auto ranks = static_cast<int>(std::lround(std::exp2(between(1, std::log2(mostRanks)))));
    const int width = std::min(ranks, std::array{1, 2, 4, 4, 8, 8}.at(below(6)));
    scenario_.hosts = std::max(1, ranks / width);
    scenario_.ranks_per_host = width;
    scenario_.rated = below(2) == 0;
    if (scenario_.hosts >= 4 && below(6) == 0) scenario_.hosts_per_rack = 2 + below(scenario_.hosts / 2);
    if (below(4) == 0) scenario_.kill_chance = between(0.01, 0.15);
    if (below(5) == 0) scenario_.most_rounds = 1 + below(60);
    for (int count = below(20) == 0 ? 0 : 1 + below(3); count > 0; --count) addFault();
    return scenario_;
  }

 private:
  int below(int count) { return static_cast<int>(random_() % count); }
  double between(double least, double most) { return std::uniform_real_distribution(least, most)(random_); }
  [[nodiscard]] int ranks() const { return scenario_.hosts * scenario_.ranks_per_host; }

  void addFault() {
    using enum Outcome;
    ModelFault fault{.effect = std::array{Hang, Corrupt, Corrupt, Error, Crash, Slow, Slow}.at(below(7))};
    if (fault.effect != Slow) {
      if (below(3) == 0) fault.min_bytes = uint64_t{8} << below(24);
      if (below(3) == 0) fault.chance = between(0.2, 0.95);
    }
    // Half of the further faults touch the one before, where they are hardest to tell apart.
    rank_ = !scenario_.faults.empty() && below(2) == 0 ? (rank_ + below(2)) % ranks() : below(ranks());
    place(fault);
    scenario_.faults.push_back(fault);
  }

  void place(ModelFault& fault) {
    const int hosts = scenario_.hosts;
    const int own = rank_ / scenario_.ranks_per_host;
    const bool slow = fault.effect == Outcome::Slow;
    switch (below(hosts > 1 ? 12 : 7)) {
      case 0:
        if (!slow && ranks() > 3) fault.min_ranks = 3;
        [[fallthrough]];
      case 1:
        fault.rank = rank_;
        return;
      case 2:
      case 3:
        fault.link = {rank_, (rank_ + 1) % ranks()};
        return;
      case 4:
        fault.link = {rank_, (rank_ + 1 + below(ranks() - 1)) % ranks()};
        return;
      case 5:
        fault.transport = scenario_.ranks_per_host == 1 || (hosts > 1 && below(2) == 0) ? "NET/IB" : "P2P";
        return;
      case 6:
        if (slow) return;
        if (below(2) == 0) {
          fault.min_ranks = 2 + below(ranks() - 1);
        } else {
          fault.proto = std::array{"LL", "LL128", "Simple"}.at(below(3));
          fault.min_bytes = 0;
        }
        return;
      case 7:
        fault.rank = rank_;
        fault.transport = "NET/IB";
        return;
      case 8:
        fault.transport = "NET/IB";
        [[fallthrough]];
      case 9:
        fault.hosts = {own};
        return;
      case 10:
        fault.hosts = {own, (own + 1 + below(hosts - 1)) % hosts};
        fault.neighbours = true;
        return;
      default:  // If it is slowness, it is that of half of the hosts.
        for (int host = 0; host < hosts && slow; ++host) {
          if (host != own && below(2) == 0) scenario_.faults.push_back({.effect = fault.effect, .hosts = {host}});
        }
        fault.hosts = {own};
    }
  }

  std::mt19937_64 random_;
  MixedScenario scenario_;
  int rank_ = 0;  ///< Where the latest fault is.
};

}  // namespace

ModelCluster MixedScenario::cluster() const {
  ModelCluster model(hosts, ranks_per_host, faults, ~seed);
  model.kill_chance = kill_chance;
  model.noise = 0.3;
  model.rated = rated;
  model.hosts_per_rack = hosts_per_rack;
  return model;
}

MixedScenario mixedScenario(uint64_t seed, int mostRanks) { return MixedGenerator(seed).make(mostRanks); }

std::string describe(const MixedScenario& scenario) {
  std::string text = fmt::format("seed {}, {} x {}", scenario.seed, scenario.hosts, scenario.ranks_per_host);
  if (scenario.hosts_per_rack > 1) text += fmt::format(", racks of {}", scenario.hosts_per_rack);
  if (scenario.rated) text += ", rated";
  if (scenario.kill_chance > 0) text += fmt::format(", kills {:.2f}", scenario.kill_chance);
  if (scenario.most_rounds < INT32_MAX) text += fmt::format(", {} rounds", scenario.most_rounds);
  for (const ModelFault& fault : scenario.faults) {
    text += "; " + name(fault.effect);
    if (fault.rank) text += fmt::format(" rank={}", *fault.rank);
    if (!fault.hosts.empty()) text += fmt::format(" hosts={}", fmt::join(fault.hosts, "+"));
    if (fault.link) text += fmt::format(" link={}", fmt::join(*fault.link, "-"));
    if (!fault.transport.empty() || !fault.proto.empty()) text += " " + fault.transport + fault.proto;
    if (fault.min_ranks > 1) text += fmt::format(" min-ranks={}", fault.min_ranks);
    if (fault.min_bytes > 0) text += fmt::format(" min-bytes={}", fault.min_bytes);
    if (fault.chance < 1) text += fmt::format(" chance={:.2f}", fault.chance);
  }
  return text;
}

}  // namespace ncclprobe::benchmark
