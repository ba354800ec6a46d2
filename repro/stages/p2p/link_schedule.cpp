#include "repro/stages/p2p/link_schedule.hpp"

#include <algorithm>

namespace ncclprobe::repro {
namespace {

constexpr size_t kMostTroubledRounds = 12;
constexpr size_t kMostRoundsWithoutACopy = 3;
constexpr int kMostDeaths = 3;

}  // namespace

std::vector<std::vector<Link>> pairingRounds(const std::vector<std::vector<int>>& ranksByHost) {
  std::vector<std::vector<Link>> rounds;
  for (const std::vector<int>& ranks : ranksByHost) {
    if (ranks.size() < 2) continue;
    // In this round-robin schedule the last place stays and the others rotate. With an odd count, that place is empty.
    const size_t rotating = (ranks.size() - 1) | 1U;
    rounds.resize(std::max(rounds.size(), 2 * rotating));
    for (size_t turn = 0; turn < rotating; ++turn) {
      for (size_t table = 0; table <= rotating / 2; ++table) {
        const size_t one = (turn + table) % rotating;
        const size_t other = table == 0 ? rotating : (turn + rotating - table) % rotating;
        if (other >= ranks.size()) continue;
        rounds[2 * turn].push_back({ranks[one], ranks[other]});
        rounds[2 * turn + 1].push_back({ranks[other], ranks[one]});
      }
    }
  }
  return rounds;
}

LinkSchedule::LinkSchedule(const std::vector<int>& ranks) {
  for (int rank : ranks) ranks_.try_emplace(rank);
  for (const std::vector<Link>& round : pairingRounds({ranks}))
    pending_.insert(pending_.end(), round.begin(), round.end());
  for (const Link& link : pending_) results_[link] = {.link = link, .note = "not tested, after failures"};
}

std::vector<Link> LinkSchedule::nextRound(const std::function<bool(int)>& ready) {
  ++round_;
  if (troubledRounds_.size() >= (anyCompleted_ ? kMostTroubledRounds : kMostRoundsWithoutACopy)) return {};
  if (!troubledRounds_.empty()) {
    std::erase_if(pending_, [&](const Link& link) { return givenUp(link); });
    std::ranges::stable_sort(pending_, {}, [&](const Link& link) { return urgencyOf(link); });
  }
  const size_t most = alone_ ? 1 : ranks_.size() / 2;
  std::vector<Link> round;
  std::vector<Link> left;
  std::set<int> busy;
  for (const Link& link : pending_) {
    const auto available = [&](int rank) { return !busy.contains(rank) && ready(rank); };
    const bool taken = round.size() < most && std::ranges::all_of(link, available);
    (taken ? round : left).push_back(link);
    if (taken) busy.insert(link.begin(), link.end());
  }
  pending_ = std::move(left);
  return round;
}

void LinkSchedule::record(LinkResult result) {
  const Link link = result.link;
  LinkResult& known = results_.at(link);
  const bool stopped = result.outcome == Outcome::Hang || result.outcome == Outcome::Error;
  const bool completed = !stopped && result.outcome != Outcome::NotApplicable;
  anyCompleted_ = anyCompleted_ || completed;
  for (int end : {0, 1}) {
    Direction& direction = ranks_.at(link.at(end)).ends.at(end);
    if (stopped) direction.failed_partners.insert(link.at(1 - end));
    if (completed && !isFailure(result.outcome)) direction.passed = true;
  }
  if (stopped) troubledRounds_.insert(round_);
  if (stopped && known.failures == 0) pending_.push_back(link);

  if (isFailure(result.outcome)) result.failures = known.failures + 1;
  if (isFailure(result.outcome) || known.failures == 0) {
    known = std::move(result);
  } else {
    known.intermittent = completed;
  }
}

void LinkSchedule::recordLoss(const Link& link, const std::vector<int>& ranks, const std::string& note) {
  troubledRounds_.insert(round_);
  for (int rank : ranks) ++ranks_.at(rank).deaths;
  if (lost_.insert(link).second) pending_.push_back(link);
  if (LinkResult& known = results_.at(link); known.failures == 0) known.note = note;
}

void LinkSchedule::measureAlone(const std::vector<Link>& links) {
  alone_ = true;
  troubledRounds_.clear();
  pending_ = links;
  for (const Link& link : links)
    results_.at(link) = {.link = link, .note = "it seemed slow, but was not measured alone"};
}

LinkSchedule::Urgency LinkSchedule::urgencyOf(const Link& link) const {
  if (results_.at(link).failures > 0 || lost_.contains(link)) return Urgency::Repeat;
  for (int end : {0, 1}) {
    const Direction& direction = ranks_.at(link.at(end)).ends.at(end);
    if (!direction.passed && !direction.failed_partners.empty()) return Urgency::Decisive;
  }
  return Urgency::Usual;
}

bool LinkSchedule::alwaysFails(const Direction& direction) const {
  const size_t enough = std::clamp(ranks_.size() - 1, size_t{2}, kPartnersToBlameGpu);
  return !direction.passed && direction.failed_partners.size() >= enough;
}

bool LinkSchedule::givenUp(const Link& link) const {
  return std::ranges::any_of(std::array{0, 1}, [&](int end) {
    const RankHistory& rank = ranks_.at(link.at(end));
    const Direction& direction = rank.ends.at(end);
    return rank.deaths >= kMostDeaths || alwaysFails(direction) ||
           (!direction.passed && alwaysFails(rank.ends.at(1 - end)));
  });
}

}  // namespace ncclprobe::repro
