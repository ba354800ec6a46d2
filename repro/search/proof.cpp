#include "repro/search/proof.hpp"

#include <algorithm>
#include <set>

#include "repro/search/partners.hpp"

namespace ncclprobe::repro {
namespace {

constexpr size_t kPartnersWanted = 4;  // Three bad links of one GPU must not look like a bad GPU.
constexpr size_t kLargestGroup = 4;
constexpr int kMostCulpritRuns = 100;
constexpr double kFarRarer = 0.25;

class Prover {
 public:
  Prover(const Evidence& known, const Ranks& all, SubsetTrials& subsets, Hypothesis& hypothesis, int attempt)
      : known_(known),
        all_(all),
        subsets_(subsets),
        hypothesis_(hypothesis),
        culprit_(hypothesis.culprit),
        attempt_(attempt),
        seemedSteady_(subsets.repeats() == 1) {
    for (const Ranks& control : hypothesis.controls) pairings_.push_back({hypothesis.reproducer, control});
    forgetRuns();
  }

  Proof run() {
    if (refuted()) return Proof::Refuted;
    if (pairings_.empty()) return showThatItRecurs();
    if (hasPartners()) {
      if (const auto passed = tryPartners()) return blamePartnerToo(*passed);
    }
    while (!refuted()) {
      const Tally with = newRunsWith();
      // A rare fault suggests many hypotheses, and each has its chance to pass by luck, so later ones get less.
      const double allowed = kLuckAllowed / attempt_ / (with.failures == with.runs ? 1 : 2 * (attempt_ + 1));
      const bool enough = luckOf(with) < allowed || with.runs > kMostCulpritRuns;
      const auto matched = [&](const Pairing& one) {
        return lag(one, pairings_) <= 0 && subsets_.decided(one.without);
      };
      if (enough && std::ranges::all_of(pairings_, matched)) return conclude();
      runRound(pairings_, [&](const Ranks&) { return !enough; });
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
    for (const Pairing& pairing : pairings_) {
      for (const Ranks& set : {pairing.with, pairing.without}) before_[set] = subsets_.tally(set);
    }
  }

  [[nodiscard]] Tally newRuns(const Ranks& set) const {
    const Tally now = subsets_.tally(set);
    const Tally& before = before_.at(set);
    return {now.runs - before.runs, now.failures - before.failures};
  }

  [[nodiscard]] std::set<Ranks> distinct(Ranks Pairing::*side) const {
    std::set<Ranks> sets;
    for (const Pairing& pairing : pairings_) sets.insert(pairing.*side);
    return sets;
  }

  [[nodiscard]] std::set<Ranks> failing() const { return distinct(&Pairing::with); }

  [[nodiscard]] Tally newRunsWith() const {
    Tally sum;
    for (const Ranks& set : failing()) {
      sum.runs += newRuns(set).runs;
      sum.failures += newRuns(set).failures;
    }
    return sum;
  }

  /// How many runs with the culprit the control has yet to match. Two partners may have the same control.
  [[nodiscard]] int lag(const Pairing& pairing, const std::vector<Pairing>& among) const {
    int runs = -newRuns(pairing.without).runs;
    for (const Pairing& one : among) runs += one.without == pairing.without ? newRuns(one.with).runs : 0;
    return runs;
  }

  [[nodiscard]] bool refuted() const {
    const auto fails = [&](const Ranks& set) { return subsets_.soFar(set) == Answer::Fails; };
    const auto holds = [&](const Pairing& one) {
      return subsets_.soFar(one.without).value_or(Answer::Passes) == Answer::Passes;
    };
    return !fails(hypothesis_.reproducer) || !std::ranges::all_of(failing(), fails) ||
           !std::ranges::all_of(pairings_, holds) ||
           (seemedSteady_ && subsets_.repeats() > 1);  // The fault is rare, so earlier passes may be luck.
  }

  /// Controls that lag come first, so that failing and passing runs alternate. Then comes a set with the culprit that
  /// is `wanted`. The ranks that are still idle run the controls of other partners ahead.
  void runRound(const std::vector<Pairing>& all, const std::function<bool(const Ranks&)>& wanted) {
    std::vector<Pairing> pairings = all;
    std::ranges::stable_sort(pairings, {}, [&](const Pairing& one) { return newRuns(one.with).runs; });
    std::vector<Ranks> sets;
    for (const Pairing& pairing : pairings) {
      if (lag(pairing, all) > 0) sets.push_back(pairing.without);
    }
    for (const Pairing& pairing : pairings) {
      if (wanted(pairing.with)) sets.push_back(pairing.with);
    }
    std::erase_if(pairings, [&](const Pairing& one) { return lag(one, all) < 0 && subsets_.decided(one.without); });
    std::ranges::stable_sort(
        pairings, {}, [&](const Pairing& one) { return std::pair(!wanted(one.with), newRuns(one.without).runs); });
    for (const Pairing& pairing : pairings) sets.push_back(pairing.without);
    subsets_.runRound(sets);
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
    const Pairing first = pairings_.front();
    std::vector<Pairing> waiting = otherPairings(known_, all_, first, isHost());
    bool passedOver = false;
    while (!waiting.empty() && partners() < kPartnersWanted && !refuted()) {
      const auto end = waiting.begin() + static_cast<ptrdiff_t>(std::min(waiting.size(), kPartnersWanted - partners()));
      const std::vector<Pairing> batch(waiting.begin(), end);
      waiting.erase(waiting.begin(), end);
      meet(batch);
      if (refuted()) break;
      for (const Pairing& pairing : batch) {
        if (subsets_.soFar(pairing.with) == Answer::Passes && subsets_.comparable(pairing.with, first.with))
          return pairing.with;
        const bool counts = subsets_.soFar(pairing.with) == Answer::Fails && counted(pairing);
        passedOver = passedOver || !counts;
        if (counts) pairings_.push_back(pairing);
      }
    }
    if (passedOver) forgetRuns();
    return std::nullopt;
  }

  /// Runs new partners until each has its answer beside the suspect, and has run without it.
  void meet(const std::vector<Pairing>& batch) {
    std::vector<Pairing> all = pairings_;
    for (const Pairing& pairing : batch) {
      for (const Ranks& set : {pairing.with, pairing.without}) before_.try_emplace(set, subsets_.tally(set));
      all.push_back(pairing);
    }
    const auto open = [&](const Ranks& with) { return !subsets_.decided(with) || diedAtOnce(with); };
    const auto unmet = [&](const Pairing& one) {
      return open(one.with) || (subsets_.soFar(one.without) != Answer::Passes && !subsets_.decided(one.without));
    };
    while (std::ranges::any_of(all, unmet) && !refuted()) {
      const bool anyOpen = std::ranges::any_of(all, open, &Pairing::with);
      runRound(all, [&](const Ranks& with) { return anyOpen ? open(with) : newRuns(with).runs == 0; });
    }
  }

  /// Whether the partners passed without the suspect, in a group that is like the one with it.
  [[nodiscard]] bool counted(const Pairing& pairing) const {
    return subsets_.soFar(pairing.without) == Answer::Passes && subsets_.comparable(pairing.without, pairing.with);
  }

  /// The first partner's control may not have run yet.
  [[nodiscard]] size_t partners() const {
    return std::ranges::count_if(pairings_,
                                 [&](const Pairing& one) { return !subsets_.soFar(one.without) || counted(one); });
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
    if (subsets_.ask({suspect, standIn}) == std::vector{Answer::Fails, Answer::Passes}) {
      if (diedAtOnce(suspect)) subsets_.runOnce({suspect});
      if (!diedByChance(suspect)) return true;
    }
    return std::ranges::all_of(failing(), [&](const Ranks& set) {
      return subsets_.failsSending(set, suspect) && subsets_.failsSending(set, ranksWithout(set, suspect));
    });
  }

  /// Whether a worker died in the set's only run.
  [[nodiscard]] bool diedAtOnce(const Ranks& set) const {
    return subsets_.tally(set).runs == 1 && subsets_.trialOf(set).outcome == Outcome::Crash;
  }

  /// Deaths may have come from outside if there was only one, or if they are far rarer than with another partner.
  [[nodiscard]] bool diedByChance(const Ranks& set) const {
    const auto rate = [&](const Ranks& one) { return 1.0 * subsets_.tally(one).failures / subsets_.tally(one).runs; };
    const double highest = rate(std::ranges::max(failing(), {}, rate));
    return subsets_.trialOf(set).outcome == Outcome::Crash &&
           (subsets_.tally(set).failures == 1 || rate(set) < kFarRarer * highest);
  }

  Proof conclude() {
    culprit_.with = newRunsWith();
    for (const Ranks& set : distinct(&Pairing::without)) culprit_.without.runs += newRuns(set).runs;
    culprit_.luck = luckOf(culprit_.with);
    const size_t doubtful = std::ranges::count_if(failing(), [&](const Ranks& set) { return diedByChance(set); });
    size_t met = hasPartners() ? partners() : 0;
    if (met > 1) met -= std::min(met - 1, doubtful);
    culprit_.partners = static_cast<int>(met);
    const auto comparable = [&](const Ranks& control) { return subsets_.comparable(control, hypothesis_.reproducer); };
    culprit_.transport_changed = hasPartners() ? met == 0 : !std::ranges::all_of(hypothesis_.controls, comparable);
    // Swapping one of three or more also changes who sends to whom among the others.
    const bool earned = culprit_.luck < kLuckAllowed && culprit_.kind != CulpritKind::Group &&
                        (!hasPartners() || met > 2 || (met == 2 && isMoreThanTwoLinks()));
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
  std::vector<Pairing> pairings_;  ///< One for each part of the culprit, and then one for each further partner.
  std::map<Ranks, Tally> before_;
  int attempt_;
  bool seemedSteady_;
};

}  // namespace

Proof prove(const Evidence& known, const Ranks& all, SubsetTrials& subsets, Hypothesis& hypothesis, int attempt) {
  return Prover(known, all, subsets, hypothesis, attempt).run();
}

}  // namespace ncclprobe::repro
