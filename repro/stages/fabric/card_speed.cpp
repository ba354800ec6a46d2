#include "repro/stages/fabric/card_speed.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

namespace ncclprobe::repro::rdma {
namespace {

constexpr double kTimedSeconds = 0.04;
constexpr double kShareOfPeersToRetime = 0.6;
constexpr double kSlowShareOfPeers = 0.5;
constexpr double kSlowShareOnOneMachine = 0.125;
// A PCIe link that two ports share, or a busy switch, can halve the rate of a sound card, rail or path.
constexpr double kGrossShare = 0.25;

class CardTiming {
 public:
  CardTiming(Cluster& cluster, const Connections& broken) : cluster_(cluster), partners_(cluster.cards.size()) {
    for (const Connection& failure : broken) avoided_.insert(std::minmax(failure.ends[0], failure.ends[1]));
  }

  /// The rails run side by side, and so compete for each host's memory. A rail with a suspect is then timed alone.
  Connections run() {
    std::vector<int> rails(cluster_.rails);
    std::iota(rails.begin(), rails.end(), 0);
    timeRails(rails);
    const std::map<double, double> sideBySide = usualRates();
    for (int rail : rails) {
      const auto suspected = [&](CardId card) { return fallsShort(card, sideBySide, kShareOfPeersToRetime); };
      if (std::ranges::none_of(cluster_.usableOn(rail), suspected) && slowPaths(rail).empty()) continue;
      timeRails({rail});
      judgeRail(rail);
      judgePaths(rail);
    }
    return std::move(failures_);
  }

 private:
  /// The ring of a rail's cards takes two rounds, or three if their number is odd.
  void timeRails(const std::vector<int>& rails) {
    std::array<Connections, 3> rounds;
    for (int rail : rails) {
      const std::vector<CardId> ring = cluster_.usableOn(rail);
      for (size_t i = 0; i < (ring.size() > 2 ? ring.size() : ring.size() / 2); ++i) {
        const CardId next = ring[(i + 1) % ring.size()];
        if (avoided_.contains(std::minmax(ring[i], next)) || cluster_.cards[ring[i]].host == cluster_.cards[next].host)
          continue;
        rounds.at(i + 1 == ring.size() && i % 2 == 0 ? 2 : i % 2).push_back({{ring[i], next}});
      }
    }
    for (Connections& round : rounds) {
      cluster_.run(round, {.bytes = kTimedWriteBytes, .seconds = kTimedSeconds});
      for (const Connection& connection : round) note(connection);
    }
  }

  void note(const Connection& connection) {
    if (connection.failed()) {
      failures_.push_back(connection);
      avoided_.insert(std::minmax(connection.ends[0], connection.ends[1]));
    }
    if (connection.delivery != Delivery::Arrived) return;
    for (size_t end : {0, 1}) {
      CardResult& card = cluster_.cards[connection.ends.at(end)].result;
      // A partner with a slower port says nothing about this card's speed.
      if (cluster_.cards[connection.ends.at(1 - end)].result.gbits < card.gbits) continue;
      card.gbps = std::max(card.gbps, connection.gbps);
      partners_[connection.ends.at(end)].insert(connection.ends.at(1 - end));
    }
    double& best = pathRates_[connection.ends];
    best = std::max(best, connection.gbps);
  }

  [[nodiscard]] double share(double onSeveralMachines) const {
    return cluster_.found.one_machine ? kSlowShareOnOneMachine : onSeveralMachines;
  }

  /// The paths that are far slower than both their ends are with another partner.
  [[nodiscard]] std::vector<std::array<CardId, 2>> slowPaths(int rail) const {
    std::vector<std::array<CardId, 2>> slow;
    for (const auto& [ends, rate] : pathRates_) {
      const double usual = std::min(cluster_.cards[ends[0]].result.gbps, cluster_.cards[ends[1]].result.gbps);
      if (cluster_.railOf(ends[0]) == rail && rate < share(kGrossShare) * usual) slow.push_back(ends);
    }
    return slow;
  }

  void judgePaths(int rail) {
    for (const std::array<CardId, 2>& ends : slowPaths(rail)) {
      cluster_.blame(
          {.kind = FabricFaultKind::Slow,
           .extent = Extent::Path,
           .confidence = Confidence::Likely,
           .detail = fmt::format("raw RDMA writes reach {:.3g} GB/s at best, and {:.3g} with another partner",
                                 pathRates_.at(ends), cluster_.cards[ends[0]].result.gbps)},
          {ends[0], ends[1]});
    }
  }

  /// The median of the cards that have each port rate, on one rail or on all. Of two middle values it takes the higher.
  [[nodiscard]] std::map<double, double> usualRates(std::optional<int> rail = std::nullopt) const {
    std::map<double, std::vector<double>> rates;
    for (const Card& card : cluster_.cards) {
      if (card.result.gbps > 0 && rail.value_or(card.result.rail) == card.result.rail)
        rates[card.result.gbits].push_back(card.result.gbps);
    }
    std::map<double, double> medians;
    for (auto& [gbits, all] : rates) {
      std::ranges::sort(all);
      medians[gbits] = all[all.size() / 2];
    }
    return medians;
  }

  [[nodiscard]] bool fallsShort(CardId card, const std::map<double, double>& usual, double shareOfPeers) const {
    const CardResult& result = cluster_.cards[card].result;
    if (result.gbps <= 0) return false;
    return result.gbps < shareOfPeers * usual.at(result.gbits) ||
           (!cluster_.found.one_machine && result.gbps < kGrossShare * result.gbits / 8);
  }

  /// Rails differ in their PCIe paths, so a card is held against its own rail, and the rail against all.
  void judgeRail(int rail) {
    std::vector<CardId> timed = cluster_.usableOn(rail);
    std::erase_if(timed, [&](CardId card) { return partners_[card].empty(); });
    if (timed.empty()) return;
    const std::map<double, double> overall = usualRates();
    if (std::ranges::all_of(timed, [&](CardId card) { return fallsShort(card, overall, share(kGrossShare)); })) {
      const CardId best = std::ranges::max(timed, {}, [&](CardId card) { return cluster_.cards[card].result.gbps; });
      return cluster_.blame({.kind = FabricFaultKind::Slow,
                             .extent = Extent::Rail,
                             .confidence = Confidence::Likely,
                             .detail = describe(best, overall)},
                            cluster_.usableOn(rail));
    }
    const std::map<double, double> usual = usualRates(rail);
    std::set<CardId> slow;
    for (CardId card : timed) {
      if (fallsShort(card, usual, share(kSlowShareOfPeers))) slow.insert(card);
    }
    for (CardId card : slow) {
      // A card between two slow ones, or with one partner, may owe its rate to them.
      const auto fast = std::ranges::count_if(partners_[card], [&](CardId other) { return !slow.contains(other); });
      cluster_.blame({.kind = FabricFaultKind::Slow,
                      .confidence = fast > 1 ? Confidence::Proven : Confidence::Suspect,
                      .partners = static_cast<int>(partners_[card].size()),
                      .witnesses = static_cast<int>(fast),
                      .detail = describe(card, usual)},
                     {card});
    }
  }

  [[nodiscard]] std::string describe(CardId card, const std::map<double, double>& usual) const {
    const CardResult& result = cluster_.cards[card].result;
    return fmt::format(
        "raw RDMA writes reach {:.3g} GB/s at best; similar cards reach {:.3g}, and the port is rated for {:.3g}",
        result.gbps, usual.at(result.gbits), result.gbits / 8);
  }

  Cluster& cluster_;
  std::set<std::pair<CardId, CardId>> avoided_;
  std::vector<std::set<CardId>> partners_;
  std::map<std::array<CardId, 2>, double> pathRates_;  ///< The best of each.
  Connections failures_;
};

}  // namespace

Connections timeCards(Cluster& cluster, const Connections& broken) { return CardTiming(cluster, broken).run(); }

}  // namespace ncclprobe::repro::rdma
