#include "repro/stages/fabric/suspects.hpp"

#include <algorithm>
#include <set>

namespace ncclprobe::repro::rdma {
namespace {

class Attribution {
 public:
  Attribution(Cluster& cluster, const Reachability& seen) : cluster_(cluster), seen_(seen) {
    std::ranges::copy_if(seen.failures, std::back_inserter(left_), [&](const Connection& one) { return usable(one); });
  }

  std::vector<Suspect> run() {
    suspectRails();
    suspectCards([&](CardId card) { return seen_.passes[card] == 0; });
    addCrossings();
    const std::map<CardId, std::set<CardId>> partners = partnersInFailures();
    // Several bad paths that meet in one card, and nowhere else.
    suspectCards([&](CardId card) {
      const auto alone = [&](CardId partner) { return partners.at(partner).size() == 1; };
      return partners.at(card).size() > 1 && std::ranges::all_of(partners.at(card), alone);
    });
    for (const Connection& failure : left_)
      suspects_.push_back({Extent::Path, {failure.ends.begin(), failure.ends.end()}, {failure}});
    return std::move(suspects_);
  }

 private:
  [[nodiscard]] bool usable(const Connection& connection) const {
    return std::ranges::all_of(connection.ends, [&](CardId card) { return cluster_.cards[card].usable; });
  }

  [[nodiscard]] std::map<CardId, std::set<CardId>> partnersInFailures() const {
    std::map<CardId, std::set<CardId>> partners;
    for (const Connection& failure : left_) {
      partners[failure.ends[0]].insert(failure.ends[1]);
      partners[failure.ends[1]].insert(failure.ends[0]);
    }
    return partners;
  }

  /// Where nothing on a rail works, no card of it can be told from another.
  void suspectRails() {
    std::set<int> working;
    for (CardId card = 0; card < seen_.passes.size(); ++card) {
      if (seen_.passes[card] > 0) working.insert(cluster_.railOf(card));
    }
    std::map<int, Connections> byRail;
    std::erase_if(left_, [&](const Connection& failure) {
      const int rail = cluster_.railOf(failure.ends[0]);
      if (!working.contains(rail)) byRail[rail].push_back(failure);
      return !working.contains(rail);
    });
    for (auto& [rail, failures] : byRail) {
      std::set<CardId> cards;
      for (const Connection& failure : failures) cards.insert(failure.ends.begin(), failure.ends.end());
      suspects_.push_back({Extent::Rail, {cards.begin(), cards.end()}, std::move(failures)});
    }
  }

  void suspectCards(const std::function<bool(CardId)>& suspected) {
    std::map<CardId, Suspect> byCard;
    std::erase_if(left_, [&](Connection failure) {
      bool claimed = false;
      for (int turn = 0; turn < 2; ++turn, std::swap(failure.ends[0], failure.ends[1])) {
        if (!suspected(failure.ends[0])) continue;
        byCard[failure.ends[0]].failures.push_back(failure);
        claimed = true;
      }
      return claimed;
    });
    for (auto& [card, suspect] : byCard) {
      const auto witnessed = [&](const Connection& failure) { return seen_.passes[failure.ends[1]] > 0; };
      suspect.cards = {card};
      suspect.witnesses =
          std::stable_partition(suspect.failures.begin(), suspect.failures.end(), witnessed) - suspect.failures.begin();
      suspect.contradicted = seen_.passes[card] > 0;
      suspects_.push_back(std::move(suspect));
    }
  }

  /// Two rails that lose everything between two hosts are apart by design. Any other failure is that of a path.
  void addCrossings() {
    std::map<std::pair<size_t, std::set<int>>, Connections> byRails;
    for (const Connection& crossing : seen_.crossings) {
      const auto [one, other] = crossing.ends;
      if (usable(crossing))
        byRails[{cluster_.cards[one].host, {cluster_.railOf(one), cluster_.railOf(other)}}].push_back(crossing);
    }
    for (const auto& [rails, crossings] : byRails) {
      if (std::ranges::count(crossings, Delivery::Lost, &Connection::delivery) < std::ssize(crossings)) {
        std::ranges::copy_if(crossings, std::back_inserter(left_), &Connection::failed);
      } else if (std::ranges::none_of(crossings.front().ends,
                                      [&](CardId card) { return cluster_.cards[card].spare; })) {
        cluster_.found.rails_apart = true;
      }
    }
  }

  Cluster& cluster_;
  const Reachability& seen_;
  Connections left_;
  std::vector<Suspect> suspects_;
};

}  // namespace

void Reachability::add(const Cluster& cluster, const Connections& connections) {
  for (const Connection& connection : connections) {
    if (connection.delivery == Delivery::Untested) continue;
    if (cluster.railOf(connection.ends[0]) != cluster.railOf(connection.ends[1])) {
      crossings.push_back(connection);
    } else if (connection.failed()) {
      failures.push_back(connection);
    } else {
      for (CardId card : connection.ends) ++passes[card];
    }
  }
}

std::vector<Suspect> findSuspects(Cluster& cluster, const Reachability& seen) {
  return Attribution(cluster, seen).run();
}

}  // namespace ncclprobe::repro::rdma
