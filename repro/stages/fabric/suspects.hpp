#pragma once

#include "repro/stages/fabric/cluster.hpp"

namespace ncclprobe::repro::rdma {

/// What the connections of one or more rounds showed.
struct Reachability {
  std::vector<int> passes;  ///< By card: with how many others of its rail data arrived.
  Connections failures;     ///< Within a rail.
  Connections crossings;    ///< Between rails, whether they failed or not.

  explicit Reachability(const Cluster& cluster) : passes(cluster.cards.size()) {}
  void add(const Cluster& cluster, const Connections& connections);
};

/// A part that would explain some failures. Retries decide whether it does, and how.
struct Suspect {
  Extent extent = Extent::Card;
  std::vector<CardId> cards;
  Connections failures;       ///< For a card, it is the first end of each, and those with working partners come first.
  size_t witnesses = 0;       ///< How many of a card's partners work with others.
  bool contradicted = false;  ///< The card passed with some partner.
};

/// Shares out the failures, but for those of cards that have been blamed already, and those of rails that never cross.
/// Sets the result's `rails_apart` if there are such rails.
std::vector<Suspect> findSuspects(Cluster& cluster, const Reachability& seen);

}  // namespace ncclprobe::repro::rdma
