#pragma once

#include <functional>

#include "repro/search/remedy_trials.hpp"

namespace ncclprobe::repro {

/// Runs a selection that has passed until it is proven or fails, and keeps the result's workaround up to date.
class WorkaroundProof {
 public:
  struct Listeners {
    std::function<void()> on_improved;
    std::function<void(const Selection&, const Trial&)> on_refuted;  ///< The trial is the one that did not pass.
  };

  /// `suspected` is what the first failure of the user's command points to. It and `remedies` may change later.
  WorkaroundProof(RemedyTrials& trials, const Trial& failure, const std::vector<Remedy>& remedies,
                  const Selection& suspected, SearchResult& result, bool divisible, Listeners listeners);

  void confirm(const Selection& selection, const Trial& passed, Confidence atMost);
  /// Runs the workaround some more, if there is one, and withdraws it if it then fails.
  void runFurther();
  void noteRareFault() { rareFaultSeen_ = true; }
  /// Whether the failure comes too seldom to tell a cure from luck.
  [[nodiscard]] bool tooRare() const { return tooRare_; }

 private:
  [[nodiscard]] double luckWith(int passes) const;
  [[nodiscard]] int passesForProof() const;
  /// Runs a workaround that luck cannot explain until it has passed that often, and then calls it proven.
  void gatherPasses();
  /// Runs the selection once more, and withdraws the workaround if that does not pass.
  std::optional<Trial> passAgain(const Selection& selection);
  void publish(std::optional<Workaround> workaround);

  RemedyTrials& trials_;
  const Trial& failure_;
  const std::vector<Remedy>& remedies_;
  const Selection& suspected_;
  SearchResult& result_;
  bool divisible_;
  Listeners listeners_;
  Selection published_;                     ///< The selection that is being confirmed, or was last.
  Confidence earned_ = Confidence::Likely;  ///< What that workaround is, once it has passed often enough.
  bool rareFaultSeen_ = false;              ///< Some selection has both passed and failed.
  bool tooRare_ = false;
};

}  // namespace ncclprobe::repro
