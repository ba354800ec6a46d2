#pragma once

#include <array>
#include <functional>
#include <map>
#include <set>
#include <vector>

#include "model/link.hpp"

namespace ncclprobe::repro {

/// Every directed pair within each host, once, in the fewest rounds in which no rank occurs twice.
std::vector<std::vector<Link>> pairingRounds(const std::vector<std::vector<int>>& ranksByHost);

/// Chooses which links of one host to test next, and keeps their results. A failure costs a deadline or a new worker,
/// so it tests first what tells a bad GPU from a bad link, and gives up on what is sure to fail again.
class LinkSchedule {
 public:
  explicit LinkSchedule(const std::vector<int>& ranks);

  /// Gives links between ready ranks, in which no rank occurs twice. It gives none at the end.
  std::vector<Link> nextRound(const std::function<bool(int rank)>& ready);
  /// Takes the result of one test. A link that hung or gave an error is tested once more.
  void record(LinkResult result);
  /// Takes a test that ended because these ranks' workers died or froze. The link is tested once more.
  void recordLoss(const Link& link, const std::vector<int>& ranks, const std::string& note);
  /// From now on a round has one link. These links count as untested until they have had theirs.
  void measureAlone(const std::vector<Link>& links);

  /// Has every link of the host.
  [[nodiscard]] const std::map<Link, LinkResult>& results() const { return results_; }

 private:
  /// What one rank's links have shown in one direction.
  struct Direction {
    std::set<int> failed_partners;
    bool passed = false;
  };
  struct RankHistory {
    std::array<Direction, 2> ends;  ///< As a link's initiator, and as its owner.
    int deaths = 0;
  };
  enum class Urgency { Decisive, Usual, Repeat };

  [[nodiscard]] Urgency urgencyOf(const Link& link) const;
  [[nodiscard]] bool alwaysFails(const Direction& direction) const;
  [[nodiscard]] bool givenUp(const Link& link) const;

  std::map<Link, LinkResult> results_;
  std::vector<Link> pending_;
  std::map<int, RankHistory> ranks_;
  std::set<Link> lost_;  ///< A worker's death has cost each of these a test.
  int round_ = 0;
  std::set<int> troubledRounds_;
  bool anyCompleted_ = false;
  bool alone_ = false;
};

}  // namespace ncclprobe::repro
