#include "repro/search/search.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>

#include "repro/search/switches.hpp"

namespace ncclprobe::repro {
namespace {

constexpr double kLuckAllowed = 0.01;
constexpr int kRunsBeforeGivingUp = 12;  // of the user's set-up, when the failure has not come back
constexpr int kMostConfirmations = 60;

/// Indices into the list of switches.
using Selection = std::set<size_t>;

/// Finds the smallest set of switches that passes, and confirms it against the unchanged set-up.
class WorkaroundSearch {
 public:
  WorkaroundSearch(const Evidence& known, const RunTrials& run,
                   const std::function<void(const SearchResult&)>& onImproved)
      : failure_(*known.firstFailure()), switches_(switchesFor(known, failure_)), run_(run), onImproved_(onImproved) {
    result_.unchanged = {static_cast<int>(known.trials.size()), 1};
  }

  void run() {
    // Settings that differ between ranks are made equal in every candidate, before any hardware is blamed.
    const bool unequal = !switches_.empty() && switches_.front().name == "equal-settings";
    if (unequal) queue_.push_back(*seen_.insert(Selection{0}).first);
    if (!unequal) widen({}, failure_);
    while (!queue_.empty() && !result_.workaround && !vanished_) {
      const Selection selection = queue_.front();
      queue_.pop_front();
      tryOut(selection);
    }
    if (!result_.workaround) repeatUntilItFails();
    result_.finished = true;
    onImproved_(result_);
  }

 private:
  /// Breadth first, so that smaller sets come before larger ones.
  void widen(const Selection& selection, const Trial& failed) {
    for (size_t index = 0; index < switches_.size(); ++index) {
      Selection wider = selection;
      if (wider.insert(index).second && switches_[index].matters(failed) && seen_.insert(wider).second) {
        queue_.push_back(wider);
      }
    }
  }

  void tryOut(Selection selection) {
    ++candidates_;
    Trial trial = runWith(selection, Purpose::Candidate);
    if (isFailure(trial.outcome)) widen(selection, trial);
    if (!cures(selection, trial)) return;
    for (size_t index : Selection(selection)) {
      Selection smaller = selection;
      smaller.erase(index);
      const bool tried = !seen_.insert(smaller).second && std::erase(queue_, smaller) == 0;
      if (smaller.empty() || tried) continue;
      ++candidates_;
      const Trial again = runWith(smaller, Purpose::Candidate);
      if (cures(smaller, again)) std::tie(selection, trial) = std::tie(smaller, again);
    }
    confirm(selection, trial);
  }

  [[nodiscard]] bool cures(const Selection& selection, const Trial& trial) const {
    return trial.outcome == Outcome::Pass &&
           std::ranges::all_of(selection, [&](size_t index) { return switches_[index].tookEffect(trial); });
  }

  /// Alternates the unchanged set-up with the candidate, until luck is ruled out or the candidate fails.
  void confirm(const Selection& selection, const Trial& passed) {
    Workaround workaround{
        .change = passed.spec.change, .transports = passed.transports, .busbw = passed.busbw, .passes = 1};
    for (size_t index : selection) workaround.switches.push_back(switches_[index].name);
    const bool corroborated =
        std::ranges::any_of(selection, [&](size_t index) { return switches_[index].corroborated; });
    int wins = 0;
    for (int pairs = 1; pairs <= kMostConfirmations && workaround.confidence != Confidence::Proven; ++pairs) {
      const bool cameBack = runUnchanged();
      if (cameBack && wins == 0) publish(workaround);
      if (result_.unchanged.failures == 1 && pairs >= kRunsBeforeGivingUp) {
        vanished_ = true;
        return;
      }
      const Trial again = runWith(selection, Purpose::Confirm);
      if (again.outcome != Outcome::Pass) {
        publish(std::nullopt);
        widen(selection, again);
        return;
      }
      ++workaround.passes;
      wins += cameBack ? 1 : 0;
      // A useless change wins a pair with odds of 1/4 at most, and wins one before it fails with odds of 1/2 at most.
      // Either count may end the test, hence the factor of two.
      workaround.luck = std::min(1.0, 2 * candidates_ * std::pow(wins == pairs ? 0.25 : 0.5, wins));
      const bool steady = wins == pairs && result_.unchanged.failures == result_.unchanged.runs;
      if ((corroborated && steady) || workaround.luck < kLuckAllowed) workaround.confidence = Confidence::Proven;
      if (wins > 0) publish(workaround);
    }
  }

  void repeatUntilItFails() {
    for (int runs = 0; runs < kRunsBeforeGivingUp && !vanished_ && result_.unchanged.failures == 1; ++runs)
      runUnchanged();
  }

  bool runUnchanged() {
    const bool failed = isFailure(runWith({}, Purpose::Confirm).outcome);
    ++result_.unchanged.runs;
    result_.unchanged.failures += failed ? 1 : 0;
    return failed;
  }

  Trial runWith(const Selection& selection, Purpose purpose) {
    TrialSpec spec = failure_.spec;
    spec.purpose = purpose;
    for (size_t index : selection) spec.change = combined(spec.change, switches_[index].change);
    return run_({spec}).front();
  }

  void publish(std::optional<Workaround> workaround) {
    result_.workaround = std::move(workaround);
    onImproved_(result_);
  }

  Trial failure_;
  std::vector<Switch> switches_;
  const RunTrials& run_;
  const std::function<void(const SearchResult&)>& onImproved_;
  SearchResult result_;
  std::deque<Selection> queue_;
  std::set<Selection> seen_;
  int candidates_ = 0;
  bool vanished_ = false;
};

}  // namespace

void search(const Evidence& known, const RunTrials& run, const std::function<void(const SearchResult&)>& onImproved) {
  WorkaroundSearch(known, run, onImproved).run();
}

}  // namespace ncclprobe::repro
