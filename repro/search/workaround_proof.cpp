#include "repro/search/workaround_proof.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "repro/search/luck.hpp"
#include "repro/search/subset_trials.hpp"

namespace ncclprobe::repro {
namespace {

constexpr int kMostConfirmations = 150;
// A fault that the workaround cures can hide a rarer one that it does not, and only more passes show that. One that
// strikes every other run escapes 12 passes once in 4,000 times; one that strikes every fifth escapes 40 more seldom.
constexpr int kPassesWanted = 12;
constexpr int kPassesBesideRareFault = 40;
// Each pass of the user's command goes far beyond the place of the failure, and may take minutes.
constexpr int kPassesOfCommand = 3;
constexpr double kLuckOfLikely = 0.1;
constexpr double kSecondsForFurtherPasses = 6;

}  // namespace

WorkaroundProof::WorkaroundProof(RemedyTrials& trials, const Trial& failure, const std::vector<Remedy>& remedies,
                                 const Selection& suspected, SearchResult& result, bool divisible, Listeners listeners)
    : trials_(trials),
      failure_(failure),
      remedies_(remedies),
      suspected_(suspected),
      result_(result),
      divisible_(divisible),
      listeners_(std::move(listeners)) {}

/// Alternates the unchanged set-up with the candidate, until luck is ruled out or the candidate fails.
void WorkaroundProof::confirm(const Selection& selection, const Trial& passed, Confidence atMost) {
  Workaround workaround{
      .change = passed.spec.change, .transports = passed.transports, .busbw = passed.busbw, .passes = 1};
  for (size_t index : selection) {
    workaround.switches.emplace_back(remedies_[index].name);
    if (!remedies_[index].caveat.empty()) workaround.caveats.push_back(remedies_[index].caveat);
  }
  published_ = selection;
  // Under a rare fault most candidates pass at first, and running them alone shows that soonest.
  for (; workaround.passes < trials_.runsToTrust(); ++workaround.passes) {
    if (!passAgain(selection)) return;
  }
  const bool seenFault = divisible_ && trials_.all(selection, &Remedy::avoids_seen_fault);
  const int failuresWanted = seenFault || !divisible_ ? 2 : kRunsThatShowSteadiness;
  bool cameBack = false;
  bool settled = false;
  while (!settled && workaround.passes < kMostConfirmations && !trials_.vanished()) {
    // A failure costs more time than a pass, so the unchanged set-up is run only if the passes to come will not do.
    const bool balanced = trials_.without(selection).runs > workaround.passes && isSteady(result_);
    if (!cameBack || result_.unchanged.failures < failuresWanted ||
        (!balanced && luckWith(std::max(workaround.passes + 1, passesForProof())) >= kLuckAllowed))
      cameBack = trials_.runUnchanged() || cameBack;
    if (!passAgain(selection)) return;
    workaround.luck = luckWith(++workaround.passes);
    const bool recurs = cameBack && result_.unchanged.failures >= failuresWanted;
    const bool steady = isSteady(result_) && !rareFaultSeen_;
    settled = recurs && ((seenFault && isSteady(result_)) || workaround.luck < kLuckAllowed);
    const bool likely = settled || (recurs && (steady || workaround.luck < kLuckOfLikely));
    if (likely || result_.workaround) publish(likely ? std::optional(workaround) : std::nullopt);
  }
  tooRare_ = !result_.workaround;
  earned_ = settled ? atMost : Confidence::Likely;
  gatherPasses();
}

/// For the user's command, most of the prior goes to the one remedy that its first failure pointed to.
double WorkaroundProof::luckWith(int passes) const {
  constexpr double kForSuspected = 0.85;
  const auto relevant = std::ranges::count_if(remedies_, [&](const Remedy& one) { return one.matters(failure_); });
  // Over all selections of all sizes, these shares add up to less than what is left.
  const double share = (suspected_.empty() ? 1 : 1 - kForSuspected) /
                       std::pow(2.0 * static_cast<double>(relevant + 1), static_cast<double>(published_.size()));
  const double steady = share / 2 + (published_ == suspected_ ? kForSuspected : 0);
  return luckOfCure(passes, trials_.without(published_), {isSteady(result_) ? steady : 0, share / 2});
}

int WorkaroundProof::passesForProof() const {
  if (rareFaultSeen_ || !isSteady(result_)) return divisible_ ? kPassesBesideRareFault : kPassesWanted;
  if (!divisible_) return kPassesOfCommand;
  return trials_.all(published_, &Remedy::avoids_seen_fault) ? 0 : kPassesWanted;
}

void WorkaroundProof::gatherPasses() {
  if (!result_.workaround || earned_ != Confidence::Proven) return;
  while (result_.workaround->passes < passesForProof()) {
    if (std::exchange(result_.workaround->confidence, Confidence::Likely) == Confidence::Proven)
      listeners_.on_improved();
    if (!passAgain(published_)) return;
    ++result_.workaround->passes;
  }
  if (std::exchange(result_.workaround->confidence, Confidence::Proven) != Confidence::Proven) listeners_.on_improved();
}

/// Runs of subsets may have shown a rare fault by now. A workaround that was proven quickly is also run for a while.
void WorkaroundProof::runFurther() {
  gatherPasses();
  for (double seconds = 0; divisible_ && result_.workaround && result_.workaround->passes < kPassesWanted;) {
    const std::optional<Trial> again = passAgain(published_);
    if (!again) return;
    ++result_.workaround->passes;
    seconds += again->seconds;
    if (seconds + again->seconds > kSecondsForFurtherPasses) return;
  }
}

std::optional<Trial> WorkaroundProof::passAgain(const Selection& selection) {
  const Trial again = trials_.run(selection, Purpose::Confirm);
  if (trials_.cures(selection, again)) return again;
  rareFaultSeen_ = rareFaultSeen_ || isFailure(again.outcome);
  if (result_.workaround) publish(std::nullopt);
  listeners_.on_refuted(selection, again);
  return std::nullopt;
}

void WorkaroundProof::publish(std::optional<Workaround> workaround) {
  result_.workaround = std::move(workaround);
  listeners_.on_improved();
}

}  // namespace ncclprobe::repro
