#pragma once

#include <set>
#include <vector>

#include "repro/search/lab.hpp"

namespace ncclprobe::repro {

/// Indices of a level's units, in order.
using Pick = std::vector<size_t>;

/// What a level's experiments show about a failing pick.
struct Attribution {
  Pick witness;                 ///< A small pick that fails.
  Pick needed;                  ///< Its units that cannot be swapped for others without the failure going away.
  std::vector<Ranks> controls;  ///< For each of those, the swap that passed.
  bool alternatives = false;    ///< Whether there were other units to swap in at all.
};

/// Experiments on whole hosts, or on single ranks.
///
/// Failure is not monotonic: a smaller set may pass because it is small, or uses another transport. So a unit is
/// blamed only by swapping it for a unit of its kin, which keeps the set's size and shape.
class Level {
 public:
  /// Units with the same `kin` can stand in for each other.
  Level(Lab& lab, std::vector<Ranks> units, std::vector<size_t> kin);

  [[nodiscard]] Pick all() const;
  [[nodiscard]] Ranks ranksOf(const Pick& pick) const;

  /// The first of these picks that fails.
  std::optional<Pick> findFailing(const std::vector<Pick>& picks);
  /// Cuts `within` into neighbouring groups of this size, and then into groups that straddle those.
  std::optional<Pick> findFailingTile(const Pick& within, size_t size);
  /// A part of a failing pick that still fails. No unit can be left out, unless it needs more than a few.
  Pick shrink(const Pick& failing);
  /// With `trySingles`, a pair is split if no other pair passes.
  Attribution attribute(const Pick& failing, bool trySingles = true);

 private:
  [[nodiscard]] std::multiset<size_t> shape(const Pick& pick) const;
  [[nodiscard]] std::vector<Ranks> ranksOf(const std::vector<Pick>& picks);
  [[nodiscard]] std::vector<Pick> triedLike(const Pick& pick, Answer answer) const;
  [[nodiscard]] std::vector<Pick> lookalikes(const Pick& pick) const;
  /// The units outside `failing` of the picks like it that pass.
  Pick findInnocents(const Pick& failing);
  [[nodiscard]] std::optional<Pick> swapped(const Pick& pick, const Pick& out, const Pick& innocents,
                                            size_t skip) const;
  std::optional<Pick> findNeeded(Attribution& attribution, const Pick& suspects, const Pick& innocents);

  Lab& lab_;
  std::vector<Ranks> units_;
  std::vector<size_t> kin_;
  std::set<Pick> tried_;
};

}  // namespace ncclprobe::repro
