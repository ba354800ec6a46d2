#pragma once

#include <deque>
#include <functional>
#include <span>

#include "repro/search/workaround_proof.hpp"

namespace ncclprobe::repro {

/// Finds the cheapest small set of remedies that passes the full workload, and confirms it against the unchanged
/// set-up.
class WorkaroundSearch {
 public:
  /// Keeps `result`'s workaround and tally up to date, and calls `onImproved` when the workaround changes. Unless
  /// `divisible`, it runs only the failure's own workload, and as seldom as it can.
  WorkaroundSearch(const Evidence& known, const RunTrials& run, const Trial& failure, SearchResult& result,
                   std::function<void()> onImproved, bool divisible = true);

  /// Tries these further remedies, each alone, until one cures.
  void tryEach(const std::vector<Remedy>& remedies);
  /// Tries what the evidence points to. With `settingsOnly`, it tries only what makes the ranks' set-up agree.
  void tryCorroborated(bool settingsOnly);
  /// Tries all else. It also runs the workaround some more, however that was found, and withdraws it if it then fails.
  void tryTheRest();
  /// Moves up the remedies that leave out a card which this trial's warnings name.
  void learnFrom(const Trial& trial);
  /// Runs the unchanged set-up until it has failed a second time, or often enough to give up.
  void awaitSecondFailure();

  /// The failure with the ranks' settings and NCCL versions made equal, which is what hardware may be blamed for.
  [[nodiscard]] const Trial& failureWithEqualSettings() const { return withEqualSettings_; }

 private:
  struct Candidate {
    Selection selection;
    Trial parent;      ///< The failure that it was proposed for.
    size_t added = 0;  ///< The remedy that the parent's set-up lacked.
  };
  using Wanted = std::function<bool(const Candidate&)>;

  [[nodiscard]] bool over() const { return result_.workaround || proof_.tooRare() || trials_.vanished(); }
  void tryWhile(const Wanted& wanted);
  /// Takes the first wanted candidate off the queue, with the others that can share its run.
  std::vector<Candidate> takeGroup(const Wanted& wanted);
  /// Halves a group that passes. Returns whether the whole group has failed.
  bool tryTogether(std::span<const Candidate> group, bool knownToPass);
  void trySuspectedTransport();
  bool failsWithEverything();
  void widen(const Selection& selection, const Trial& failed, Cost cheapest = Cost::None);
  /// Queues the wider selections that are worth a try, now that this one has failed.
  void widenAfter(const Candidate& candidate, const Trial& trial);
  void tryOut(const Candidate& candidate);
  void follow(const Candidate& candidate, Trial trial);
  void noteFailure(const Selection& selection, const Trial& failed);
  /// Runs the collectives that the workload lacks, where the selection may have left them broken. Returns a failure.
  std::optional<Trial> failureOfOtherCollectives(const Selection& selection);
  void noteRefutation(const Selection& selection, const Trial& trial);

  const RunTrials& run_;
  Trial failure_;
  Trial withEqualSettings_;
  Selection equalizing_;  ///< The selection behind that failure.
  std::vector<Remedy> remedies_;
  SearchResult& result_;
  bool divisible_;
  Selection suspected_;  ///< What the first failure of the user's command points to.
  RemedyTrials trials_;
  WorkaroundProof proof_;
  std::deque<Candidate> queue_;
  std::set<Selection> queued_;
  std::set<Selection> failed_;  ///< These have failed, alone or in a group.
  Candidate plainest_;          ///< The most transports that were switched off together.
  /// These cured the workload, but left another collective broken. Each has the trial that passed.
  std::deque<std::pair<Selection, Trial>> partialCures_;
};

}  // namespace ncclprobe::repro
