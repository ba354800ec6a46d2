#include "repro/search/proof.hpp"

#include <algorithm>
#include <set>

#include "repro/search/partners.hpp"

namespace ncclprobe::repro {
namespace {

constexpr size_t kPartnersWanted = 4;  // Three bad links of one GPU must not look like a bad GPU.
constexpr size_t kLargestGroup = 4;
constexpr int kMostCulpritRuns = 100;

using Sets = std::set<Ranks>;

class Prover {
 public:
  Prover(const Evidence& known, const Ranks& all, SubsetTrials& subsets, Hypothesis& hypothesis)
      : known_(known),
        all_(all),
        subsets_(subsets),
        hypothesis_(hypothesis),
        culprit_(hypothesis.culprit),
        failing_{hypothesis.reproducer},
        seemedSteady_(subsets.repeats() == 1) {
    for (const Ranks& control : hypothesis.controls) passing_.push_back({control});
    forgetRuns();
  }

  Proof run() {
    if (refuted()) return Proof::Refuted;
    if (passing_.empty()) return showThatItRecurs();
    if (hasPartners()) {
      if (const auto passed = tryPartners()) return blamePartnerToo(*passed);
    }
    while (!refuted()) {
      const Tally with = newRuns(failing_);
      std::vector<Ranks> behind;
      for (const Sets& controls : passing_) {
        if (newRuns(controls).runs < with.runs) behind.insert(behind.end(), controls.begin(), controls.end());
      }
      // A rare fault suggests many hypotheses, and each has its chance to pass by luck.
      const double allowed = with.failures == with.runs ? kLuckAllowed : kLuckAllowed / 4;
      if (behind.empty() && (luckOf(with) < allowed || with.runs > kMostCulpritRuns)) return conclude();
      subsets_.runOnce(behind.empty() ? nextRound(with) : behind);
    }
    return Proof::Refuted;
  }

 private:
  [[nodiscard]] bool isHost() const { return culprit_.kind == CulpritKind::Host; }

  /// A part that fails by itself needs none.
  [[nodiscard]] bool hasPartners() const {
    return (isHost() || culprit_.kind == CulpritKind::Gpu) &&
           ranksWithout(hypothesis_.reproducer, hypothesis_.controls.front()).size() < hypothesis_.reproducer.size();
  }

  /// The runs that suggested a hypothesis were picked for their outcomes, so only later ones are evidence for it.
  void forgetRuns() {
    for (const Ranks& set : failing_) before_[set] = subsets_.tally(set);
    for (const Sets& controls : passing_) {
      for (const Ranks& set : controls) before_[set] = subsets_.tally(set);
    }
  }

  [[nodiscard]] Tally newRuns(const Sets& sets) const {
    Tally sum;
    for (const Ranks& set : sets) {
      const Tally now = subsets_.tally(set);
      const Tally& before = before_.at(set);
      sum.runs += now.runs - before.runs;
      sum.failures += now.failures - before.failures;
    }
    return sum;
  }

  [[nodiscard]] bool refuted() const {
    const auto allAre = [&](const Sets& sets, Answer answer) {
      return std::ranges::all_of(sets, [&](const Ranks& set) { return subsets_.soFar(set) == answer; });
    };
    return !allAre(failing_, Answer::Fails) ||
           !std::ranges::all_of(passing_, [&](const Sets& controls) { return allAre(controls, Answer::Passes); }) ||
           (seemedSteady_ && subsets_.repeats() > 1);  // The fault is rare, so earlier passes may be luck.
  }

  /// Takes the partners in turn.
  [[nodiscard]] std::vector<Ranks> nextRound(Tally with) const {
    const auto inTurn = [&](const Sets& sets) { return *std::next(sets.begin(), with.runs % std::ssize(sets)); };
    std::vector<Ranks> sets{inTurn(failing_)};
    for (const Sets& controls : passing_) sets.push_back(inTurn(controls));
    return sets;
  }

  Proof showThatItRecurs() {
    const Ranks& reproducer = hypothesis_.reproducer;
    while (!refuted() && subsets_.tally(reproducer).failures < kRunsThatShowSteadiness &&
           subsets_.tally(reproducer).runs <= kRunsBeforeGivingUp)
      subsets_.runOnce({reproducer});
    if (refuted()) return Proof::Refuted;
    culprit_.with = subsets_.tally(reproducer);
    return Proof::Stands;
  }

  /// Collects partners that fail with the suspect and pass without it. Returns a set in which the suspect passed.
  std::optional<Ranks> tryPartners() {
    const Pairing first{hypothesis_.reproducer, hypothesis_.controls.front()};
    partners_ = subsets_.comparable(first.without, first.with) ? 1 : 0;
    std::vector<Pairing> waiting = otherPairings(known_, all_, first, isHost());
    bool passedOver = false;
    while (!waiting.empty() && partners_ < kPartnersWanted && !refuted()) {
      const auto end = waiting.begin() + static_cast<ptrdiff_t>(std::min(waiting.size(), kPartnersWanted - partners_));
      const std::vector<Pairing> batch(waiting.begin(), end);
      waiting.erase(waiting.begin(), end);
      // Each set with the suspect can run beside the next partner's set without it.
      std::vector<Ranks> sets;
      for (size_t i = 0; i < batch.size(); ++i)
        sets.insert(sets.end(), {batch[i].with, batch[(i + 1) % batch.size()].without});
      for (const Ranks& set : sets) before_.try_emplace(set, subsets_.tally(set));
      subsets_.ask(sets);
      for (const Pairing& pairing : batch) {
        if (subsets_.soFar(pairing.with) == Answer::Passes && subsets_.comparable(pairing.with, first.with))
          return pairing.with;
        const bool counts = subsets_.soFar(pairing.with) == Answer::Fails &&
                            subsets_.soFar(pairing.without) == Answer::Passes &&
                            subsets_.comparable(pairing.without, pairing.with);
        passedOver = passedOver || !counts;
        if (!counts) continue;
        ++partners_;
        failing_.insert(pairing.with);
        passing_.front().insert(pairing.without);
      }
    }
    if (passedOver) forgetRuns();
    return std::nullopt;
  }

  Proof blamePartnerToo(const Ranks& passed) {
    if (refuted()) return Proof::Refuted;
    const Ranks& ranks = hypothesis_.reproducer;
    const std::vector<std::string> hosts = known_.hostsOf(ranks);
    const size_t parts = isHost() ? hosts.size() : ranks.size();
    if (parts > 2) {  // Which of the partners it needs is not known.
      culprit_ = parts > kLargestGroup ? Culprit{.kind = CulpritKind::Nobody}
                                       : Culprit{.kind = CulpritKind::Group,
                                                 .ranks = isHost() ? Ranks{} : ranks,
                                                 .hosts = hosts,
                                                 .confidence = Confidence::Suspect};
      hypothesis_.controls.clear();
      return Proof::Replaced;
    }
    culprit_ = isHost() ? Culprit{.kind = CulpritKind::HostPair, .hosts = hosts}
                        : Culprit{.kind = CulpritKind::GpuPair,
                                  .ranks = ranks,
                                  .hosts = hosts,
                                  .links = {{ranks[0], ranks[1]}, {ranks[1], ranks[0]}}};
    hypothesis_.controls.push_back(passed);
    return Proof::Replaced;
  }

  /// With two partners, two bad links would look like a bad suspect. It must fail alone, or each way with both.
  bool isMoreThanTwoLinks() {
    if (subsets_.seeksSlowness()) return false;
    const Ranks suspect = ranksWithout(hypothesis_.reproducer, hypothesis_.controls.front());
    const Ranks standIn = ranksWithout(hypothesis_.controls.front(), hypothesis_.reproducer);
    return subsets_.ask({suspect, standIn}) == std::vector{Answer::Fails, Answer::Passes} ||
           std::ranges::all_of(failing_, [&](const Ranks& set) {
             return subsets_.failsSending(set, suspect) && subsets_.failsSending(set, ranksWithout(set, suspect));
           });
  }

  Proof conclude() {
    culprit_.with = newRuns(failing_);
    for (const Sets& controls : passing_) culprit_.without.runs += newRuns(controls).runs;
    culprit_.luck = luckOf(culprit_.with);
    // A single death may have come from outside, so it does not show that the suspect fails with that partner.
    const auto diedOnce = [&](const Ranks& set) {
      return subsets_.trialOf(set).outcome == Outcome::Crash && subsets_.tally(set).failures == 1;
    };
    if (partners_ > 1) partners_ -= std::min<size_t>(partners_ - 1, std::ranges::count_if(failing_, diedOnce));
    culprit_.partners = static_cast<int>(partners_);
    const auto comparable = [&](const Ranks& control) { return subsets_.comparable(control, hypothesis_.reproducer); };
    culprit_.transport_changed =
        hasPartners() ? partners_ == 0 : !std::ranges::all_of(hypothesis_.controls, comparable);
    // Swapping one of three or more also changes who sends to whom among the others.
    const bool earned = culprit_.luck < kLuckAllowed && culprit_.kind != CulpritKind::Group &&
                        (!hasPartners() || partners_ > 2 || (partners_ == 2 && isMoreThanTwoLinks()));
    culprit_.confidence = culprit_.transport_changed ? Confidence::Suspect
                          : earned                   ? Confidence::Proven
                                                     : Confidence::Likely;
    return Proof::Stands;
  }

  const Evidence& known_;
  const Ranks& all_;
  SubsetTrials& subsets_;
  Hypothesis& hypothesis_;
  Culprit& culprit_;
  Sets failing_;               ///< The culprit takes part in these.
  std::vector<Sets> passing_;  ///< For each part of the culprit, the sets with another in its place.
  std::map<Ranks, Tally> before_;
  size_t partners_ = 0;
  bool seemedSteady_;
};

}  // namespace

Proof prove(const Evidence& known, const Ranks& all, SubsetTrials& subsets, Hypothesis& hypothesis) {
  return Prover(known, all, subsets, hypothesis).run();
}

}  // namespace ncclprobe::repro
