#include "repro/search/level.hpp"

#include <algorithm>
#include <numeric>
#include <random>

namespace ncclprobe::repro {
namespace {

constexpr size_t kMostUnitsPinned = 4;  // beyond that, the fault is one of scale
constexpr size_t kMostLookalikes = 14;
constexpr size_t kMostSwapsAtOnce = 32;
constexpr size_t kDisjointFailuresMeanAll = 3;

Pick sorted(Pick pick) {
  std::ranges::sort(pick);
  return pick;
}

Pick without(const Pick& pick, const Pick& out) {
  Pick rest;
  std::ranges::set_difference(pick, out, std::back_inserter(rest));
  return rest;
}

std::vector<Pick> chunks(const Pick& pick, size_t size) {
  std::vector<Pick> parts;
  for (size_t i = 0; i < pick.size(); ++i) {
    if (i % size == 0) parts.emplace_back();
    parts.back().push_back(pick[i]);
  }
  return parts;
}

size_t countDisjoint(const std::vector<Pick>& picks) {
  std::set<size_t> used;
  return std::ranges::count_if(picks, [&](const Pick& pick) {
    if (std::ranges::any_of(pick, [&](size_t unit) { return used.contains(unit); })) return false;
    used.insert(pick.begin(), pick.end());
    return true;
  });
}

}  // namespace

Level::Level(Lab& lab, std::vector<Ranks> units, std::vector<size_t> kin)
    : lab_(lab), units_(std::move(units)), kin_(std::move(kin)) {}

Pick Level::all() const {
  Pick pick(units_.size());
  std::iota(pick.begin(), pick.end(), 0);
  return pick;
}

Ranks Level::ranksOf(const Pick& pick) const {
  Ranks ranks;
  for (size_t unit : pick) ranks.insert(ranks.end(), units_[unit].begin(), units_[unit].end());
  std::ranges::sort(ranks);
  return ranks;
}

std::vector<Ranks> Level::ranksOf(const std::vector<Pick>& picks) {
  std::vector<Ranks> sets;
  sets.reserve(picks.size());
  for (const Pick& pick : picks) sets.push_back(ranksOf(*tried_.insert(pick).first));
  return sets;
}

std::optional<Pick> Level::findFailing(const std::vector<Pick>& picks) {
  const auto index = lab_.findFailing(ranksOf(picks));
  return index ? std::optional(picks[*index]) : std::nullopt;
}

std::optional<Pick> Level::findFailingTile(const Pick& within, size_t size) {
  if (size >= within.size()) return std::nullopt;
  // With an odd count, the two tilings leave out one neighbouring pair: the ring's ends.
  std::set<size_t> offsets{0, size / 2};
  if (within.size() % size != 0) offsets.insert(within.size() - (size + 1) / 2);
  std::vector<Pick> earlier;
  for (size_t offset : offsets) {
    Pick rotated = within;
    std::rotate(rotated.begin(), rotated.begin() + static_cast<ptrdiff_t>(offset), rotated.end());
    for (const Pick& tile : chunks(rotated, size)) {
      if (tile.size() == size) earlier.push_back(sorted(tile));
    }
    // Earlier tiles stay in the running: one may turn out slow only beside later ones.
    if (auto failing = findFailing(earlier)) return failing;
  }
  return std::nullopt;
}

Pick Level::shrink(const Pick& failing) {
  Pick pinned;
  Pick rest = failing;
  const auto withFirst = [&](size_t count) {
    Pick pick(rest.begin(), rest.begin() + static_cast<ptrdiff_t>(count));
    pick.insert(pick.end(), pinned.begin(), pinned.end());
    return sorted(pick);
  };
  const auto fails = [&](size_t count) { return findFailing({withFirst(count)}).has_value(); };
  while (!rest.empty() && pinned.size() < kMostUnitsPinned) {
    if (!pinned.empty() && fails(0)) return withFirst(0);
    // The shortest start of the rest that still fails ends in a unit that is needed.
    size_t passes = 0;
    size_t enough = rest.size();
    while (enough - passes > 1) {
      const size_t middle = (passes + enough) / 2;
      (fails(middle) ? enough : passes) = middle;
    }
    pinned.push_back(rest[enough - 1]);
    rest.resize(enough - 1);
  }
  return withFirst(rest.size());
}

std::multiset<size_t> Level::shape(const Pick& pick) const {
  std::multiset<size_t> kinds;
  for (size_t unit : pick) kinds.insert(kin_[unit]);
  return kinds;
}

std::vector<Pick> Level::triedLike(const Pick& pick, Answer answer) const {
  const auto wanted = shape(pick);
  std::vector<Pick> found;
  for (const Pick& other : tried_) {
    if (other.size() == pick.size() && shape(other) == wanted && lab_.soFar(ranksOf(other)) == answer)
      found.push_back(other);
  }
  return found;
}

/// Other picks of the same shape: disjoint ones first, then any.
std::vector<Pick> Level::lookalikes(const Pick& pick) const {
  std::map<size_t, size_t> wanted;
  for (size_t unit : pick) ++wanted[kin_[unit]];
  std::map<size_t, Pick> kinsfolk;
  for (const Pick& units : {without(all(), pick), pick}) {
    for (size_t unit : units) {
      if (wanted.contains(kin_[unit])) kinsfolk[kin_[unit]].push_back(unit);
    }
  }
  std::minstd_rand random(1);  // NOLINT: the same search must make the same trials
  std::vector<Pick> found;
  for (size_t attempt = 0; attempt < 20 * kMostLookalikes && found.size() < kMostLookalikes; ++attempt) {
    Pick other;
    for (auto& [kin, units] : kinsfolk) {
      if (attempt >= kDisjointFailuresMeanAll) std::shuffle(units.begin(), units.end(), random);
      for (size_t i = 0; i < wanted[kin]; ++i) other.push_back(units[(attempt * wanted[kin] + i) % units.size()]);
    }
    other = sorted(other);
    if (other != pick && std::ranges::count(found, other) == 0) found.push_back(other);
  }
  return found;
}

Pick Level::findInnocents(const Pick& failing) {
  tried_.insert(failing);
  const auto enoughSeen = [&] {
    return !triedLike(failing, Answer::Passes).empty() ||
           countDisjoint(triedLike(failing, Answer::Fails)) >= kDisjointFailuresMeanAll;
  };
  const std::vector<Pick> others = lookalikes(failing);
  for (size_t next = 0; next < others.size() && !enoughSeen(); next += 2) {
    lab_.ask(ranksOf(std::vector(others.begin() + static_cast<ptrdiff_t>(next),
                                 others.begin() + static_cast<ptrdiff_t>(std::min(next + 2, others.size())))));
  }
  std::set<size_t> innocents;
  for (const Pick& passing : triedLike(failing, Answer::Passes)) innocents.insert(passing.begin(), passing.end());
  return without({innocents.begin(), innocents.end()}, failing);
}

/// `skip` varies the stand-ins, so that several swaps can run at the same time.
std::optional<Pick> Level::swapped(const Pick& pick, const Pick& out, const Pick& innocents, size_t skip) const {
  Pick result = without(pick, out);
  Pick spare = without(innocents, pick);
  if (!spare.empty())
    std::rotate(spare.begin(), spare.begin() + static_cast<ptrdiff_t>(skip % spare.size()), spare.end());
  for (size_t unit : out) {
    const auto standIn = std::ranges::find_if(spare, [&](size_t other) { return kin_[other] == kin_[unit]; });
    if (standIn == spare.end()) return std::nullopt;
    result.push_back(*standIn);
    spare.erase(standIn);
  }
  return sorted(result);
}

/// Swaps the suspects out, in halves and then singly. Returns a swap that still fails, if there is one.
std::optional<Pick> Level::findNeeded(Attribution& attribution, const Pick& suspects, const Pick& innocents) {
  std::optional<Pick> stillFailing;
  std::vector<Pick> parts = chunks(suspects, (suspects.size() + 1) / 2);
  while (!parts.empty() && parts.size() <= kMostSwapsAtOnce) {
    std::vector<Pick> asked;
    std::vector<Pick> swaps;
    std::vector<Pick> finer;
    const auto refine = [&](const Pick& part) {
      if (part.size() > 1) std::ranges::copy(chunks(part, (part.size() + 1) / 2), std::back_inserter(finer));
    };
    for (const Pick& part : parts) {
      const auto swap = swapped(attribution.witness, part, innocents, swaps.size() * part.size());
      if (!swap) refine(part);
      if (!swap) continue;
      asked.push_back(part);
      swaps.push_back(*swap);
    }
    const std::vector<Answer> answers = lab_.ask(ranksOf(swaps));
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

Attribution Level::attribute(const Pick& failing, bool trySingles) {
  Attribution attribution{.witness = failing.size() > 2 ? shrink(failing) : failing};
  Pick innocents = findInnocents(attribution.witness);
  if (innocents.empty() && failing.size() == 2 && trySingles) {
    attribution.witness = shrink(failing);
    innocents = findInnocents(attribution.witness);
  }
  attribution.alternatives = !lookalikes(attribution.witness).empty();
  // If the witness holds two culprits, neither is needed. One is then swapped out for good, and found later.
  for (Pick suspects = attribution.witness; !innocents.empty() && !suspects.empty() && attribution.needed.empty();) {
    const auto stillFailing = findNeeded(attribution, suspects, innocents);
    if (!stillFailing) break;
    suspects = without(suspects, without(attribution.witness, *stillFailing));
    attribution.witness = *stillFailing;
  }
  return attribution;
}

}  // namespace ncclprobe::repro
