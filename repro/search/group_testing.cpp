#include "repro/search/group_testing.hpp"

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>

namespace ncclprobe::repro {
namespace {

constexpr size_t kMostUnitsPinned = 4;  // A fault that needs more depends on scale.
constexpr size_t kLargestStraddling = 4;
constexpr size_t kPassesThatSingleOut = 5;
constexpr size_t kMostLookalikes = 14;
constexpr size_t kMostSwapsAtOnce = 32;
constexpr size_t kDisjointFailuresMeanAll = 3;

Group sorted(Group group) {
  std::ranges::sort(group);
  return group;
}

Group without(const Group& group, const Group& out) {
  Group rest;
  std::ranges::set_difference(group, out, std::back_inserter(rest));
  return rest;
}

std::vector<Group> chunks(const Group& group, size_t size) {
  std::vector<Group> parts;
  for (size_t i = 0; i < group.size(); ++i) {
    if (i % size == 0) parts.emplace_back();
    parts.back().push_back(group[i]);
  }
  return parts;
}

size_t countDisjoint(const std::vector<Group>& groups) {
  std::set<size_t> used;
  return std::ranges::count_if(groups, [&](const Group& group) {
    if (std::ranges::any_of(group, [&](size_t unit) { return used.contains(unit); })) return false;
    used.insert(group.begin(), group.end());
    return true;
  });
}

}  // namespace

GroupTesting::GroupTesting(SubsetTrials& subsets, std::vector<Ranks> units, std::vector<size_t> kinds)
    : subsets_(subsets), units_(std::move(units)), kinds_(std::move(kinds)) {}

Group GroupTesting::all() const {
  Group group(units_.size());
  std::iota(group.begin(), group.end(), 0);
  return group;
}

Ranks GroupTesting::ranksOf(const Group& group) const {
  Ranks ranks;
  for (size_t unit : group) ranks.insert(ranks.end(), units_[unit].begin(), units_[unit].end());
  std::ranges::sort(ranks);
  return ranks;
}

std::vector<Ranks> GroupTesting::ranksOf(const std::vector<Group>& groups) {
  std::vector<Ranks> sets;
  sets.reserve(groups.size());
  for (const Group& group : groups) sets.push_back(ranksOf(*tried_.insert(group).first));
  return sets;
}

std::optional<Group> GroupTesting::findFailing(const std::vector<Group>& groups) {
  const auto index = subsets_.findFailing(ranksOf(groups));
  return index ? std::optional(groups[*index]) : std::nullopt;
}

std::optional<Group> GroupTesting::findFailingTile(const Group& within, size_t size) {
  if (size >= within.size()) return std::nullopt;
  std::set<size_t> offsets{0};
  if (size <= kLargestStraddling) offsets.insert(size / 2);
  // With an odd count, the two tilings leave out one neighbouring pair: the ring's ends.
  if (size <= kLargestStraddling && within.size() % size != 0) offsets.insert(within.size() - (size + 1) / 2);
  std::vector<std::vector<Group>> tilings;
  for (size_t offset : offsets) {
    Group rotated = within;
    std::rotate(rotated.begin(), rotated.begin() + static_cast<ptrdiff_t>(offset), rotated.end());
    std::vector<Group>& tiling = tilings.emplace_back();
    for (const Group& tile : chunks(rotated, size)) {
      if (tile.size() == size) tiling.push_back(sorted(tile));
    }
  }
  // An earlier search may have seen a tile fail. A slow tile means little before all have been timed.
  const auto failed = [&](const Ranks& tile) {
    return !subsets_.seeksSlowness() && subsets_.soFar(tile) == Answer::Fails;
  };
  std::stable_partition(tilings.begin(), tilings.end(),
                        [&](const auto& tiling) { return std::ranges::any_of(ranksOf(tiling), failed); });
  std::vector<Group> earlier;
  for (const std::vector<Group>& tiling : tilings) {
    // Earlier tiles are kept: one may turn out slow only beside later ones.
    earlier.insert(earlier.end(), tiling.begin(), tiling.end());
    if (auto failing = findFailing(earlier)) return failing;
  }
  return std::nullopt;
}

std::optional<Group> GroupTesting::findFailingPairApart(const Group& within) {
  if (within.size() < 4) return std::nullopt;
  std::vector<Group> pairs;
  for (size_t i = 0; i + 2 < within.size(); ++i) {
    if (i % 4 < 2) pairs.push_back({within[i], within[i + 2]});
  }
  const auto apart = findFailing(pairs);
  return apart ? apart : findFailingTile(within, 2);
}

Group GroupTesting::shrink(const Group& failing) {
  if (failing.size() == 2) return findFailing(chunks(failing, 1)).value_or(failing);
  Group pinned;
  Group rest = failing;
  const auto withFirst = [&](size_t count) {
    Group group(rest.begin(), rest.begin() + static_cast<ptrdiff_t>(count));
    group.insert(group.end(), pinned.begin(), pinned.end());
    return sorted(group);
  };
  // A part of a set that has passed is seldom worth a round.
  const auto fails = [&](size_t count) {
    const Group group = withFirst(count);
    return !subsets_.passedWithin(ranksOf(group)) && findFailing({group});
  };
  bool tight = false;
  while (!rest.empty() && pinned.size() < kMostUnitsPinned) {
    if (!pinned.empty() && fails(0)) return withFirst(0);
    // The shortest prefix of the other units that still fails ends in a unit that the failure needs.
    size_t passes = 0;
    size_t enough = rest.size();
    while (enough - passes > 1) {
      const size_t middle = std::exchange(tight, false) ? enough - 1 : (passes + enough) / 2;
      (fails(middle) ? enough : passes) = middle;
    }
    // A failure that needed all the others depends on scale, so it probably needs them again.
    tight = !pinned.empty() && enough == rest.size();
    pinned.push_back(rest[enough - 1]);
    rest.resize(enough - 1);
  }
  return withFirst(rest.size());
}

std::multiset<size_t> GroupTesting::shape(const Group& group) const {
  std::multiset<size_t> kinds;
  for (size_t unit : group) kinds.insert(kinds_[unit]);
  return kinds;
}

std::vector<Group> GroupTesting::triedLike(const Group& group, Answer answer) const {
  const auto wanted = shape(group);
  std::vector<Group> found;
  for (const Group& other : tried_) {
    if (other.size() == group.size() && shape(other) == wanted && subsets_.soFar(ranksOf(other)) == answer)
      found.push_back(other);
  }
  return found;
}

/// Lists other groups of the same shape, the disjoint ones first.
std::vector<Group> GroupTesting::sameShaped(const Group& group) const {
  std::map<size_t, size_t> wanted;
  for (size_t unit : group) ++wanted[kinds_[unit]];
  std::map<size_t, Group> kinsfolk;
  for (const Group& units : {without(all(), group), group}) {
    for (size_t unit : units) {
      if (wanted.contains(kinds_[unit])) kinsfolk[kinds_[unit]].push_back(unit);
    }
  }
  std::minstd_rand random(1);  // NOLINT: the same search must make the same trials
  std::vector<Group> found;
  for (size_t attempt = 0; attempt < 20 * kMostLookalikes && found.size() < kMostLookalikes; ++attempt) {
    Group other;
    for (auto& [kinds, units] : kinsfolk) {
      if (attempt >= kDisjointFailuresMeanAll) std::shuffle(units.begin(), units.end(), random);
      for (size_t i = 0; i < wanted[kinds]; ++i) other.push_back(units[(attempt * wanted[kinds] + i) % units.size()]);
    }
    other = sorted(other);
    if (other != group && std::ranges::count(found, other) == 0) found.push_back(other);
  }
  return found;
}

Group GroupTesting::findSpares(const Group& failing) {
  tried_.insert(failing);
  const auto enoughSeen = [&] {
    return !triedLike(failing, Answer::Passes).empty() ||
           countDisjoint(triedLike(failing, Answer::Fails)) >= kDisjointFailuresMeanAll;
  };
  std::vector<Group> others = sameShaped(failing);
  std::erase_if(others, [&](const Group& other) { return tried_.contains(other) && subsets_.decided(ranksOf(other)); });
  for (size_t next = 0; next < others.size() && !enoughSeen(); next += 2) {
    subsets_.ask(ranksOf(std::vector(others.begin() + static_cast<ptrdiff_t>(next),
                                     others.begin() + static_cast<ptrdiff_t>(std::min(next + 2, others.size())))));
  }
  std::set<size_t> spares;
  for (const Group& passing : triedLike(failing, Answer::Passes)) spares.insert(passing.begin(), passing.end());
  return without({spares.begin(), spares.end()}, failing);
}

/// `skip` varies the stand-ins, so that several swaps can run at the same time.
std::optional<Group> GroupTesting::swapped(const Group& group, const Group& out, const Group& spares,
                                           size_t skip) const {
  Group result = without(group, out);
  Group spare = without(spares, group);
  if (!spare.empty())
    std::rotate(spare.begin(), spare.begin() + static_cast<ptrdiff_t>(skip % spare.size()), spare.end());
  for (size_t unit : out) {
    // A host that has lost a culprit would make the group smaller, and then its passing shows nothing.
    std::stable_partition(spare.begin(), spare.end(),
                          [&](size_t other) { return units_[other].size() >= units_[unit].size(); });
    const auto standIn = std::ranges::find_if(spare, [&](size_t other) { return kinds_[other] == kinds_[unit]; });
    if (standIn == spare.end()) return std::nullopt;
    result.push_back(*standIn);
    spare.erase(standIn);
  }
  return sorted(result);
}

/// Swaps the suspects out, in halves and then singly. Returns a swap that still fails, if there is one.
std::optional<Group> GroupTesting::findNeeded(Attribution& attribution, const Group& suspects, const Group& spares) {
  std::optional<Group> stillFailing;
  std::vector<Group> parts = chunks(suspects, (suspects.size() + 1) / 2);
  while (!parts.empty() && parts.size() <= kMostSwapsAtOnce) {
    std::vector<Group> asked;
    std::vector<Group> swaps;
    std::vector<Group> finer;
    const auto refine = [&](const Group& part) {
      if (part.size() > 1) std::ranges::copy(chunks(part, (part.size() + 1) / 2), std::back_inserter(finer));
    };
    for (const Group& part : parts) {
      const auto swap = swapped(attribution.reproducer, part, spares, swaps.size() * part.size());
      if (!swap) refine(part);
      if (!swap) continue;
      asked.push_back(part);
      swaps.push_back(*swap);
    }
    const std::vector<Answer> answers = subsets_.ask(ranksOf(swaps));
    for (size_t i = 0; i < swaps.size(); ++i) {
      if (answers[i] == Answer::Fails && !stillFailing) stillFailing = swaps[i];
      if (answers[i] != Answer::Passes) continue;
      refine(asked[i]);
      if (asked[i].size() > 1) continue;
      attribution.needed.push_back(asked[i].front());
      attribution.controls.push_back(ranksOf(swaps[i]));
    }
    parts = finer;
  }
  return stillFailing;
}

Attribution GroupTesting::attribute(const Group& failing, bool trySingles, const Group& cleared) {
  Attribution attribution{.reproducer = failing.size() > 2 ? shrink(failing) : failing};
  Group spares = findSpares(attribution.reproducer);
  if (spares.empty() && failing.size() == 2 && trySingles) {
    attribution.reproducer = shrink(failing);
    spares = findSpares(attribution.reproducer);
  }
  attribution.alternatives = !sameShaped(attribution.reproducer).empty();
  Group suspects = without(attribution.reproducer, cleared);
  // The only suspect, in the only one of many like groups that failed, needs no swap here. The proof runs its control.
  const bool standsOut = subsets_.repeats() == 1 && triedLike(attribution.reproducer, Answer::Fails).size() == 1 &&
                         triedLike(attribution.reproducer, Answer::Passes).size() >= kPassesThatSingleOut;
  if (standsOut && suspects.size() == 1 && attribution.reproducer.size() > 1) {
    const auto control = swapped(attribution.reproducer, suspects, spares, 0);
    if (control && !subsets_.soFar(ranksOf(*control))) {
      attribution.needed = suspects;
      attribution.controls = {ranksOf(*control)};
      return attribution;
    }
  }
  // If the reproducer holds two culprits, neither is needed. One is then swapped out for good, and found later.
  while (!spares.empty() && !suspects.empty()) {
    const auto stillFailing = findNeeded(attribution, suspects, spares);
    if (!stillFailing || !attribution.needed.empty()) break;
    suspects = without(suspects, without(attribution.reproducer, *stillFailing));
    attribution.reproducer = *stillFailing;
  }
  return attribution;
}

}  // namespace ncclprobe::repro
