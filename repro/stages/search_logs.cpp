#include "repro/stages/search_logs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

namespace ncclprobe::repro {
namespace {

constexpr size_t kLogsPerTrial = 4;
constexpr size_t kFailuresPerRound = 4;
constexpr size_t kMostTrialsHeld = 32;

/// The ranks that say most about a failure come first.
std::set<int> ranksToQuote(const Trial& trial) {
  std::set<int> ranks;
  const auto add = [&](int rank) {
    if (ranks.size() < kLogsPerTrial) ranks.insert(rank);
  };
  if (trial.incident) {
    for (const RankGroup& group : trial.incident->groups) add(group.ranks.front());
  }
  std::ranges::for_each(trial.spec.ranks, add);
  return ranks;
}

bool isSameRun(const Trial& one, const Trial& other) {
  return one.round == other.round && one.spec.ranks == other.spec.ranks;
}

}  // namespace

std::set<int> SearchLogs::ranksToFetch(std::vector<const Trial*> round) {
  std::ranges::stable_sort(round, {}, [](const Trial* trial) { return trial->spec.ranks.size(); });
  std::set<int> ranks;
  size_t failures = 0;
  const Trial* largestPass = nullptr;
  for (const Trial* trial : round) {
    if (trial->incident && failures++ < kFailuresPerRound) ranks.merge(ranksToQuote(*trial));
    if (trial->outcome == Outcome::Pass) largestPass = trial;
  }
  if (largestPass != nullptr) ranks.merge(ranksToQuote(*largestPass));
  return ranks;
}

void SearchLogs::add(const Evidence& evidence, size_t trial, int rank, std::string log) {
  byTrial_[trial].push_back({fmt::format("{}/rank-{}.log", trialFolder(trial), rank), std::move(log)});
  if (byTrial_.size() <= kMostTrialsHeld) return;
  const std::set<size_t> kept = telling(evidence);
  byTrial_.erase(std::ranges::find_if(byTrial_, [&](const auto& held) { return !kept.contains(held.first); }));
}

void SearchLogs::moveTo(Evidence& evidence) {
  for (size_t trial : telling(evidence))
    std::ranges::move(byTrial_.at(trial), std::back_inserter(evidence.attachments));
  byTrial_.clear();
}

std::set<size_t> SearchLogs::telling(const Evidence& evidence) const {
  const SearchResult nothing;
  const SearchResult& search = evidence.search ? *evidence.search : nothing;
  std::set<size_t> chosen;
  // Adds the latest of those trials that fit and score highest.
  const auto choose = [&](const auto& fits, const auto& score) {
    std::optional<size_t> best;
    for (const auto& [index, logs] : byTrial_) {
      const Trial& trial = evidence.trials.at(index);
      if (fits(trial) && (!best || score(trial) >= score(evidence.trials[*best]))) best = index;
    }
    if (best) chosen.insert(*best);
    return best.has_value();
  };
  const auto isSmallest = [&](const Trial& trial) { return search.smallest && isSameRun(trial, *search.smallest); };
  const auto size = [](const Trial& trial) { return std::ssize(trial.spec.ranks); };
  const Trial* first = evidence.firstFailure();
  if (first == nullptr) return chosen;
  if (!isSmallest(*first)) {
    choose(
        [&](const Trial& trial) {
          return isSmallest(trial) || (trial.incident && trial.spec.change.empty() && size(trial) < size(*first));
        },
        [&](const Trial& trial) { return std::tuple(isSmallest(trial), -size(trial)); });
  }
  const bool cured = choose(
      [&](const Trial& trial) {
        return trial.outcome == Outcome::Pass && search.workaround && trial.spec.change == search.workaround->change;
      },
      size);
  // Without the culprits, the rest pass as they are. Failing that, any group that passed serves for comparison.
  if (!cured || std::ranges::any_of(search.culprits, &Culprit::named)) {
    choose(
        [&](const Trial& trial) {
          return trial.outcome == Outcome::Pass && trial.spec.change.empty() && trial.spec.purpose != Purpose::Shrink &&
                 size(trial) > 1;
        },
        size);
  }
  return chosen;
}

}  // namespace ncclprobe::repro
