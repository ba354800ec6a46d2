#include "model/search.hpp"

#include <algorithm>

#include "model/wording.hpp"

namespace ncclprobe {

std::string describeMembers(const Culprit& culprit) {
  return culprit.ranks.empty() ? describeList(culprit.hosts) : describeRanks(culprit.ranks);
}

bool takesPart(const Culprit& culprit, const std::vector<RankFacts>& facts, const std::vector<int>& ranks) {
  if (!culprit.named()) return false;
  if (!culprit.ranks.empty()) return std::ranges::includes(ranks, culprit.ranks);
  return std::ranges::all_of(culprit.hosts, [&](const std::string& host) {
    return std::ranges::any_of(ranks, [&](int rank) { return findRank(facts, rank)->host == host; });
  });
}

}  // namespace ncclprobe
