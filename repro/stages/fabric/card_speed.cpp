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
// Host memory on the far socket, or a PCIe link that two ports share, can halve a sound card's rate.
constexpr double kSlowShareOfPort = 0.25;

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
      if (std::ranges::none_of(cluster_.usableOn(rail), suspected)) continue;
      timeRails({rail});
      judgeRail(rail);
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
      double& best = cluster_.cards[connection.ends.at(end)].result.gbps;
      best = std::max(best, connection.gbps);
      partners_[connection.ends.at(end)].insert(connection.ends.at(1 - end));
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
           (!cluster_.found.one_machine && result.gbps < kSlowShareOfPort * result.gbits / 8);
  }

  void judgeRail(int rail) {
    std::map<double, double> usual = usualRates();
    for (const auto& [gbits, rate] : usualRates(rail)) usual[gbits] = std::max(usual[gbits], rate);
    std::vector<CardId> timed = cluster_.usableOn(rail);
    std::erase_if(timed, [&](CardId card) { return partners_[card].empty(); });
    std::set<CardId> slow;
    for (CardId card : timed) {
      if (fallsShort(card, usual, cluster_.found.one_machine ? kSlowShareOnOneMachine : kSlowShareOfPeers))
        slow.insert(card);
    }
    if (slow.empty()) return;
    if (slow.size() == timed.size()) {
      const CardId best = std::ranges::max(timed, {}, [&](CardId card) { return cluster_.cards[card].result.gbps; });
      return cluster_.blame({.kind = FabricFaultKind::Slow, .extent = Extent::Rail, .detail = describe(best, usual)},
                            timed);
    }
    for (CardId card : slow) {
      // A card between two slow ones, or with one partner, may owe its rate to them.
      const auto fast = std::ranges::count_if(partners_[card], [&](CardId other) { return !slow.contains(other); });
      cluster_.blame({.kind = FabricFaultKind::Slow,
                      .confidence = fast > 1 ? Confidence::Proven : Confidence::Suspect,
                      .partners = static_cast<int>(partners_[card].size()),
                      .detail = describe(card, usual)},
                     {card});
    }
  }

  [[nodiscard]] std::string describe(CardId card, const std::map<double, double>& usual) const {
    const CardResult& result = cluster_.cards[card].result;
    return fmt::format(
        "raw RDMA writes reach {:.3g} GB/s at best; like cards reach {:.3g}, and the port is rated for {:.3g}",
        result.gbps, usual.at(result.gbits), result.gbits / 8);
  }

  Cluster& cluster_;
  std::set<std::pair<CardId, CardId>> avoided_;
  std::vector<std::set<CardId>> partners_;
  Connections failures_;
};

}  // namespace

Connections timeCards(Cluster& cluster, const Connections& broken) { return CardTiming(cluster, broken).run(); }

}  // namespace ncclprobe::repro::rdma
