#pragma once

#include <deque>
#include <functional>
#include <set>

#include "repro/search/remedies.hpp"
#include "repro/search/search.hpp"

namespace ncclprobe::repro {

/// Whether no set-up has been seen to both fail and pass.
bool isSteady(const SearchResult& result);

/// Finds the cheapest small set of remedies that passes the full workload, and confirms it against the unchanged
/// set-up.
class WorkaroundSearch {
 public:
  /// Keeps `result`'s workaround and tally up to date, and calls `onImproved` when the workaround changes. Unless
  /// `divisible`, it runs only the failure's own workload.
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
  /// Indices into the list of remedies.
  using Selection = std::set<size_t>;
  struct Candidate {
    Selection selection;
    Trial parent;  ///< The failure that it was proposed for.
  };

  void tryWhile(const std::function<bool(const Selection&)>& wanted);
  void widen(const Selection& selection, const Trial& failed, Cost cheapest = Cost::None);
  void tryOut(const Candidate& candidate);
  void noteFailure(const Selection& selection, const Trial& failed);
  /// Runs the collectives that the workload lacks, where the selection may have left them broken. Returns a failure.
  std::optional<Trial> failureOfOtherCollectives(const Selection& selection);
  void confirm(const Selection& selection, const Trial& passed, Confidence atMost);
  [[nodiscard]] int passesForProof() const;
  /// Runs a workaround that luck cannot explain until it has passed that often, and then calls it proven.
  void gatherPasses();
  void runWorkaroundFurther();
  /// Runs the selection once more, and withdraws the workaround if that does not pass.
  std::optional<Trial> passAgain(const Selection& selection);
  [[nodiscard]] bool cures(const Selection& selection, const Trial& trial) const;
  [[nodiscard]] bool all(const Selection& selection, bool Remedy::*property) const;
  [[nodiscard]] bool vanished() const;
  bool runUnchanged();
  [[nodiscard]] TrialSpec specWith(const Selection& selection, Purpose purpose) const;
  Trial runWith(const Selection& selection, Purpose purpose);
  void publish(std::optional<Workaround> workaround);

  const RunTrials& run_;
  Trial failure_;
  Trial withEqualSettings_;
  std::vector<Remedy> remedies_;
  SearchResult& result_;
  std::function<void()> onImproved_;
  bool divisible_;
  std::deque<Candidate> queue_;
  std::set<Selection> queued_;
  std::set<Selection> tried_;
  std::set<Selection> failed_;              ///< These failed at the first try, and have never passed.
  Candidate plainest_;                      ///< The most transports that were switched off together.
  Selection published_;                     ///< The selection behind the result's workaround.
  Confidence earned_ = Confidence::Likely;  ///< What that workaround is, once it has passed often enough.
  bool rareFaultSeen_ = false;              ///< Some selection has both passed and failed.
  /// These cured the workload, but left another collective broken. Each has the trial that passed.
  std::deque<std::pair<Selection, Trial>> partialCures_;
  int runsBefore_;
};

}  // namespace ncclprobe::repro
