#pragma once

#include <set>
#include <vector>

#include "repro/search/subset_trials.hpp"

namespace ncclprobe::repro {

/// A group holds the indices of its units, in order.
using Group = std::vector<size_t>;

/// What the experiments show about a failing group.
struct Attribution {
  Group reproducer;             ///< A small group that fails.
  Group needed;                 ///< Its units that cannot be swapped for others without the failure going away.
  std::vector<Ranks> controls;  ///< For each of those, the swap that passed.
  bool alternatives = false;    ///< Whether there were other units to swap in at all.
};

/// Runs groups of units to find those at fault. The units are either whole hosts or single ranks.
///
/// Failure is not monotonic: a smaller set may pass because it is small, or uses another transport. So a unit is
/// blamed only by swapping it for a unit of its kind, which keeps the set's size and shape.
class GroupTesting {
 public:
  /// Units of the same kind can stand in for each other.
  GroupTesting(SubsetTrials& subsets, std::vector<Ranks> units, std::vector<size_t> kinds);

  [[nodiscard]] Group all() const;
  [[nodiscard]] Ranks ranksOf(const Group& group) const;

  /// The first of these groups that fails.
  std::optional<Group> findFailing(const std::vector<Group>& groups);
  /// Cuts `within` into neighbouring groups of this size, and small ones then into groups that straddle those.
  std::optional<Group> findFailingTile(const Group& within, size_t size);
  /// The same for pairs that are two apart. A neighbouring pair may turn out slow beside them.
  std::optional<Group> findFailingPairApart(const Group& within);
  /// A part of a failing group that still fails. No unit can be left out, unless it needs more than a few.
  Group shrink(const Group& failing);
  /// With `trySingles`, a pair is split if no other pair passes. Units that are `cleared` are not suspected.
  Attribution attribute(const Group& failing, bool trySingles = true, const Group& cleared = {});

 private:
  [[nodiscard]] std::multiset<size_t> shape(const Group& group) const;
  [[nodiscard]] std::vector<Ranks> ranksOf(const std::vector<Group>& groups);
  [[nodiscard]] std::vector<Group> triedLike(const Group& group, Answer answer) const;
  [[nodiscard]] std::vector<Group> sameShaped(const Group& group) const;
  /// Finds units outside `failing` that have passed in groups of the same shape.
  Group findSpares(const Group& failing);
  [[nodiscard]] std::optional<Group> swapped(const Group& group, const Group& out, const Group& spares,
                                             size_t skip) const;
  std::optional<Group> findNeeded(Attribution& attribution, const Group& suspects, const Group& spares);

  SubsetTrials& subsets_;
  std::vector<Ranks> units_;
  std::vector<size_t> kinds_;
  std::set<Group> tried_;
};

}  // namespace ncclprobe::repro
