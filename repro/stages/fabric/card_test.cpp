#include "repro/stages/fabric/card_test.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "repro/stages/fabric/card_speed.hpp"
#include "repro/stages/fabric/retries.hpp"

namespace ncclprobe::repro::rdma {
namespace {

constexpr size_t kDistancesInRound = 32;
constexpr size_t kPairsThatCross = 2;
constexpr size_t kNeighboursAfterLoad = 2;
constexpr uint64_t kToleratedBitErrors = 10;  // At 400 Gb/s, a link within its specification has one every few seconds.

/// Each card meets those that are so far along its rail. Powers of two are the distances in NCCL's rings and trees.
std::vector<size_t> distancesAmong(size_t hosts, bool allPairs) {
  std::vector<size_t> distances;
  for (size_t next = 1; 2 * next <= hosts; next = allPairs || hosts <= kAllHostPairsUpTo ? next + 1 : 2 * next)
    distances.push_back(next);
  return distances;
}

void addPairsAt(size_t distance, const std::vector<CardId>& rail, Connections& connections) {
  if (2 * distance > rail.size()) return;
  for (size_t i = 0; i < (2 * distance == rail.size() ? distance : rail.size()); ++i) {
    const auto [one, other] = std::minmax(rail[i], rail[(i + distance) % rail.size()]);
    connections.push_back({{one, other}});
  }
}

/// Two pairs of hosts show whether the rails are joined. A pair with a bad path would show nothing.
Connections crossingsOf(const Cluster& cluster, const Reachability& seen) {
  const auto works = [&](CardId card) { return cluster.cards[card].usable && seen.passes[card] > 0; };
  std::set<std::pair<size_t, size_t>> avoided;
  for (const Connection& failure : seen.failures) {
    if (std::ranges::all_of(failure.ends, works))
      avoided.emplace(cluster.cards[failure.ends[0]].host, cluster.cards[failure.ends[1]].host);
  }
  Connections crossings;
  for (size_t host = 0, pairs = 0; host + 1 < cluster.hosts.size() && pairs < kPairsThatCross; ++host) {
    if (avoided.contains({host, host + 1})) continue;
    const size_t before = crossings.size();
    for (CardId one : cluster.hosts[host].cards) {
      for (CardId other : cluster.hosts[host + 1].cards) {
        if (works(one) && works(other) && cluster.railOf(one) != cluster.railOf(other) &&
            cluster.cards[one].port->roce == cluster.cards[other].port->roce)
          crossings.push_back({{one, other}});
      }
    }
    pairs += crossings.size() > before ? 1 : 0;
  }
  return crossings;
}

void countPartners(Cluster& cluster, const Connections& round) {
  for (const Connection& connection : round) {
    for (CardId card : connection.ends)
      cluster.cards[card].result.partners += connection.delivery == Delivery::Arrived ? 1 : 0;
  }
}

/// They get a round of their own. Separate InfiniBand subnets reuse LIDs, so one could disturb another connection.
void crossRails(Cluster& cluster, Reachability seen) {
  Connections round = crossingsOf(cluster, seen);
  cluster.run(round, {});
  countPartners(cluster, round);
  seen.failures.clear();
  seen.add(cluster, round);
  retrySuspects(cluster, findSuspects(cluster, seen), kFullWriteBytes);
}

Reachability reachAll(Cluster& cluster, bool allPairs) {
  const std::vector<size_t> distances = distancesAmong(cluster.hosts.size(), allPairs);
  Reachability seen(cluster);
  std::set<std::pair<size_t, size_t>> hostPairs;
  for (size_t first = 0; first < distances.size(); first += kDistancesInRound) {
    Connections round;
    for (int rail = 0; rail < cluster.rails; ++rail) {
      const std::vector<CardId> cards = cluster.usableOn(rail);
      for (size_t i = first; i < std::min(first + kDistancesInRound, distances.size()); ++i)
        addPairsAt(distances[i], cards, round);
    }
    cluster.run(round, {});
    seen.add(cluster, round);
    for (const Connection& connection : round) {
      if (connection.delivery == Delivery::Untested) continue;
      hostPairs.emplace(cluster.cards[connection.ends[0]].host, cluster.cards[connection.ends[1]].host);
    }
    countPartners(cluster, round);
  }
  cluster.found.host_pairs = hostPairs.size();
  return seen;
}

/// A failure under load has only a partner or two to go by, so both its ends meet their neighbours at that size.
Reachability reachAround(Cluster& cluster, const Connections& failures) {
  std::set<CardId> involved;
  std::set<std::array<CardId, 2>> failed;
  for (Connection failure : failures) {
    involved.insert(failure.ends.begin(), failure.ends.end());
    std::ranges::sort(failure.ends);
    failed.insert(failure.ends);
  }
  Connections round;
  for (int rail = 0; rail < cluster.rails; ++rail) {
    const std::vector<CardId> cards = cluster.usableOn(rail);
    for (size_t distance = 1; distance <= kNeighboursAfterLoad; ++distance) addPairsAt(distance, cards, round);
  }
  std::erase_if(round, [&](const Connection& one) {
    return failed.contains(one.ends) || (!involved.contains(one.ends[0]) && !involved.contains(one.ends[1]));
  });
  cluster.run(round, {.bytes = kTimedWriteBytes});
  Reachability seen(cluster);
  seen.add(cluster, failures);
  seen.add(cluster, round);
  return seen;
}

/// A port's own word names the end, whatever the number of hosts.
void blameLinksThatWentDown(Cluster& cluster) {
  cluster.observe();
  for (CardId id = 0; id < cluster.cards.size(); ++id) {
    const Card& card = cluster.cards[id];
    if (!card.went_down || !card.usable) continue;
    const auto downs = card.result.counters.find("link_downed");
    cluster.blame({.kind = FabricFaultKind::Flapping,
                   .detail = downs == card.result.counters.end()
                                 ? "its port reported the event 'port error' during the test"
                                 : fmt::format("its counter link_downed grew by {} during the test", downs->second)},
                  {id});
  }
}

void blameNoisyLinks(Cluster& cluster) {
  for (CardId id = 0; id < cluster.cards.size(); ++id) {
    std::vector<std::string> grown;
    for (const auto& [counter, growth] : cluster.cards[id].result.counters) {
      const bool ofBits =
          counter == "symbol_error" || counter == "port_rcv_errors" || counter == "local_link_integrity_errors";
      if (counter == "link_error_recovery" || (ofBits && growth > kToleratedBitErrors))
        grown.push_back(fmt::format("{} grew by {}", counter, growth));
    }
    if (!grown.empty() && cluster.cards[id].usable)
      cluster.blame({.kind = FabricFaultKind::Noisy, .detail = describeList(grown) + " during the test"}, {id});
  }
}

}  // namespace

void testBetweenHosts(Cluster& cluster, bool allPairs) {
  const Reachability seen = reachAll(cluster, allPairs);
  if (!seen.failures.empty()) blameLinksThatWentDown(cluster);
  retrySuspects(cluster, findSuspects(cluster, seen), kFullWriteBytes);
  crossRails(cluster, seen);

  Connections underLoad = timeCards(cluster, seen.failures);
  blameLinksThatWentDown(cluster);
  std::erase_if(underLoad, [&](const Connection& failure) {
    return std::ranges::any_of(failure.ends, [&](CardId card) { return !cluster.cards[card].usable; });
  });
  if (!underLoad.empty())
    retrySuspects(cluster, findSuspects(cluster, reachAround(cluster, underLoad)), kTimedWriteBytes);
  blameNoisyLinks(cluster);
}

void testOwnPorts(Cluster& cluster) {
  Connections loops;
  for (CardId card = 0; card < cluster.cards.size(); ++card) {
    if (cluster.cards[card].usable) loops.push_back({{card, card}});
  }
  cluster.run(loops, {});
  Connections again;
  for (const Connection& loop : loops) {
    if (loop.failed()) again.push_back({loop.ends});
    if (loop.delivery == Delivery::Arrived) cluster.cards[loop.ends[0]].result.partners = 1;
  }
  const bool anyPassed = std::ranges::count(loops, Delivery::Arrived, &Connection::delivery) > 0;
  cluster.run(again, {.patient = true});
  blameLinksThatWentDown(cluster);
  for (const Connection& loop : again) {
    Card& card = cluster.cards[loop.ends[0]];
    if (!card.usable) continue;
    if (!loop.failed()) {
      const Connection& first = *std::ranges::find(loops, loop.ends, &Connection::ends);
      card.result.partners = 1;
      cluster.blame(
          {.kind = first.delivery == Delivery::Wrong ? FabricFaultKind::Corrupting : FabricFaultKind::Transient,
           .confidence = Confidence::Likely,
           .detail = first.detail},
          {loop.ends[0]});
    } else if (loop.delivery == Delivery::Wrong) {
      cluster.blame({.kind = FabricFaultKind::Corrupting,
                     .confidence = anyPassed ? Confidence::Proven : Confidence::Likely,
                     .detail = loop.detail},
                    {loop.ends[0]});
    } else if (anyPassed) {
      cluster.blame({.kind = loop.loss, .confidence = Confidence::Likely, .detail = loop.detail}, {loop.ends[0]});
    } else {
      card.result.note = "no card of this host reaches itself: " + loop.detail;  // Some clouds forbid that.
    }
  }
  blameNoisyLinks(cluster);
}

}  // namespace ncclprobe::repro::rdma
