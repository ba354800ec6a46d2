#include "repro/stages/fabric/retries.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "model/wording.hpp"

namespace ncclprobe::repro::rdma {
namespace {

constexpr size_t kRepeats = 4;
constexpr size_t kRepeatsOfPath = 16;  // RoCE hashes each queue pair onto a route, so a bad one shows in only some.
constexpr size_t kMostGidPairs = 6;
constexpr int kSmallestMtu = 256;
// Each host must hold all its queue pairs of the round, so the suspects beyond these get less.
constexpr size_t kMostThorough = 16;
constexpr size_t kMostVaried = 64;
constexpr size_t kMostRepeatedPaths = 256;

enum class Variation { None, Mtu, Gid, Class, Rail };

class Retries {
 public:
  Retries(Cluster& cluster, uint64_t bytes) : cluster_(cluster), bytes_(bytes) {}

  void plan(const Suspect& suspect) {
    tries_.emplace_back();
    size_t repeats = kRepeats;
    if (suspect.extent == Extent::Path && tries_.size() > kMostRepeatedPaths) repeats = 1;
    if ((suspect.extent == Extent::Path || suspect.contradicted) && tries_.size() <= kMostThorough &&
        bytes_ == kFullWriteBytes)
      repeats = kRepeatsOfPath;
    for (size_t i = 0; i < repeats; ++i) add(Variation::None, {suspect.failures[i % suspect.failures.size()].ends});
    const Connection& failure = suspect.failures.front();
    if (tries_.size() > kMostVaried || bytes_ != kFullWriteBytes || failure.delivery == Delivery::Wrong) return;
    if (failure.delivery == Delivery::LargeLost) {
      for (int mtu = cluster_.mtuOf(failure) / 2; mtu >= kSmallestMtu; mtu /= 2)
        add(Variation::Mtu, {.ends = failure.ends, .mtu = mtu});
    } else if (suspect.extent != Extent::Path) {
      varyAddressing(suspect, failure.ends);
    }
  }

  void run() { cluster_.run(connections_, {.bytes = bytes_, .patient = true}); }

  void conclude(size_t index, const Suspect& suspect) {
    const Connections repeats = results(index, Variation::None);
    if (repeats.empty()) return;  // A worker stopped, which explains the failures too.
    Connections failures;
    std::ranges::copy_if(repeats, std::back_inserter(failures), &Connection::failed);
    const bool steady = failures.size() == repeats.size();
    const bool again = !failures.empty();
    failures.insert(failures.end(), suspect.failures.begin(), suspect.failures.end());
    const Connection& worst = *std::ranges::max_element(failures, {}, &Connection::delivery);

    FabricFault fault{.kind = worst.loss,
                      .extent = suspect.extent,
                      .partners = static_cast<int>(suspect.failures.size()),
                      .witnesses = static_cast<int>(suspect.witnesses),
                      .detail = worst.detail};
    const bool singledOut = suspect.extent != Extent::Card || (!suspect.contradicted && suspect.witnesses > 1);
    if (!singledOut || !steady) fault.confidence = Confidence::Likely;
    if (worst.delivery == Delivery::Wrong) {
      fault.kind = FabricFaultKind::Corrupting;
    } else if (!again) {
      fault.kind = FabricFaultKind::Transient;
    } else if (steady && !findCause(index, suspect, worst, fault)) {
      return;
    }
    if (again && !steady) {
      // One bad route among many looks the same, wherever it lies.
      if (suspect.extent == Extent::Card && worst.delivery != Delivery::Wrong) fault.confidence = Confidence::Suspect;
      fault.detail +=
          fmt::format("; {} of {} new queue pairs pass",
                      std::ranges::count(repeats, Delivery::Arrived, &Connection::delivery), repeats.size());
    }
    cluster_.blame(fault, suspect.cards);
  }

 private:
  void add(Variation variation, Connection connection) {
    tries_.back().emplace_back(variation, connections_.size());
    connections_.push_back(std::move(connection));
  }

  [[nodiscard]] Connections results(size_t index, Variation wanted) const {
    Connections found;
    for (const auto& [variation, place] : tries_[index]) {
      if (variation == wanted && connections_[place].delivery != Delivery::Untested)
        found.push_back(connections_[place]);
    }
    return found;
  }

  [[nodiscard]] std::optional<Connection> firstPass(size_t index, Variation variation) const {
    for (const Connection& connection : results(index, variation)) {
      if (!connection.failed()) return connection;
    }
    return std::nullopt;
  }

  void varyAddressing(const Suspect& suspect, const std::array<CardId, 2>& ends) {
    const Card& one = cluster_.cards[ends[0]];
    const Card& other = cluster_.cards[ends[1]];
    // A card's partner is known to work as it is. Routable GIDs come first, and of those the ones for IPv4.
    std::multimap<std::pair<bool, bool>, std::array<int, 2>> gids;
    for (const Gid& own : one.port->gids) {
      for (const Gid& remote : other.port->gids) {
        const bool kept = remote.index == other.gid_index;
        if (own.sameKindAs(remote) && (kept ? own.index != one.gid_index : suspect.extent == Extent::Rail))
          gids.insert({{!own.routable(), !own.ipv4()}, {own.index, remote.index}});
      }
    }
    size_t count = 0;
    for (auto pair = gids.begin(); pair != gids.end() && count++ < kMostGidPairs; ++pair)
      add(Variation::Gid, {.ends = ends, .gid_indices = pair->second});

    const auto classed = [](const Card& card) { return card.pkey_index + card.service_level + card.traffic_class > 0; };
    if (classed(one) || classed(other)) add(Variation::Class, {.ends = ends, .default_class = true});
    if (suspect.extent != Extent::Card) return;
    for (CardId id : cluster_.hosts[other.host].cards) {
      const Card& sibling = cluster_.cards[id];
      if (id != ends[1] && sibling.usable && sibling.port->roce == one.port->roce)
        add(Variation::Rail, {{ends[0], id}});
    }
  }

  /// Returns false if there turns out to be no fault.
  bool findCause(size_t index, const Suspect& suspect, const Connection& failure, FabricFault& fault) {
    if (failure.delivery == Delivery::LargeLost && bytes_ == kFullWriteBytes) {
      const auto lower = firstPass(index, Variation::Mtu);
      fault.kind = FabricFaultKind::LosesLargePackets;
      fault.working_mtu = lower ? lower->mtu : 0;
      if (!lower) fault.confidence = Confidence::Likely;
    } else if (failure.delivery == Delivery::LargeLost) {
      if (fault.kind == FabricFaultKind::Dead) fault.kind = FabricFaultKind::FailsUnderLoad;
    } else if (const auto gid = firstPass(index, Variation::Gid); gid && gid->gid_indices) {
      const size_t changed = gid->gid_indices->front() != cluster_.cards[gid->ends[0]].gid_index ? 0 : 1;
      fault.kind = FabricFaultKind::WrongGid;
      fault.working_gid = gid->gid_indices->at(changed);
      fault.detail =
          fmt::format("with GID index {}, {}", cluster_.cards[gid->ends.at(changed)].gid_index, fault.detail);
    } else if (firstPass(index, Variation::Class)) {
      fault.kind = FabricFaultKind::WrongClass;
    } else if (const auto crossing = firstPass(index, Variation::Rail)) {
      Card& card = cluster_.cards[suspect.cards.front()];
      if (card.rail_guessed) {
        card.result.rail = cluster_.railOf(crossing->ends[1]);
        card.result.partners = 1;
        return false;
      }
      fault.kind = FabricFaultKind::Miscabled;
      fault.detail = fmt::format("it reaches {}, but not {}", describeNic(cluster_.cards[crossing->ends[1]].result.nic),
                                 describeNic(cluster_.cards[suspect.failures.front().ends[1]].result.nic));
    } else if (suspect.extent == Extent::Card && lacksAddress(suspect.failures.front().ends)) {
      fault.kind = FabricFaultKind::WrongGid;
      fault.detail = fmt::format("its GID at index {} is empty, or of another kind than its partners'; {}",
                                 cluster_.cards[suspect.cards.front()].gid_index, fault.detail);
    }
    return true;
  }

  /// A RoCE port that has lost its IP address stays active.
  [[nodiscard]] bool lacksAddress(const std::array<CardId, 2>& ends) const {
    const auto gidOf = [&](CardId id) {
      const Card& card = cluster_.cards[id];
      const auto gid = std::ranges::find(card.port->gids, card.gid_index, &Gid::index);
      return gid == card.port->gids.end() ? nullptr : &*gid;
    };
    const Gid* own = gidOf(ends[0]);
    const Gid* partners = gidOf(ends[1]);
    return partners != nullptr && (own == nullptr || !own->sameKindAs(*partners));
  }

  Cluster& cluster_;
  uint64_t bytes_;
  Connections connections_;
  std::vector<std::vector<std::pair<Variation, size_t>>> tries_;  ///< By suspect, the places of its connections.
};

}  // namespace

void retrySuspects(Cluster& cluster, const std::vector<Suspect>& suspects, uint64_t bytes) {
  Retries retries(cluster, bytes);
  for (const Suspect& suspect : suspects) retries.plan(suspect);
  retries.run();
  for (size_t i = 0; i < suspects.size(); ++i) retries.conclude(i, suspects[i]);
}

}  // namespace ncclprobe::repro::rdma
