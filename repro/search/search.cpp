#include "repro/search/search.hpp"

#include <algorithm>
#include <utility>

#include "diagnosis/fabric_faults.hpp"
#include "diagnosis/failure.hpp"
#include "diagnosis/link_faults.hpp"
#include "diagnosis/setting_differences.hpp"
#include "model/topology.hpp"
#include "repro/replay/shrink.hpp"
#include "repro/search/culprits.hpp"
#include "repro/search/fabric_leads.hpp"
#include "repro/search/lookahead.hpp"
#include "repro/search/workaround.hpp"

namespace ncclprobe::repro {
namespace {

constexpr uint64_t kSmallestBytes = 8;
constexpr uint64_t kShowsBandwidth = 1 << 20;
constexpr int kReproducerTries = 12;

class Search {
 public:
  Search(const Evidence& known, Experiments& experiments)
      : known_(known),
        experiments_(experiments),
        lookahead_([this](const std::vector<TrialSpec>& specs) {
          std::vector<Trial> trials = experiments_.run(specs);
          anyPassed_ = anyPassed_ || std::ranges::count(trials, Outcome::Pass, &Trial::outcome) > 0;
          std::ranges::copy_if(trials, std::back_inserter(warned_),
                               [](const Trial& trial) { return !trial.warnings.empty(); });
          return trials;
        }),
        run_(std::bind_front(&Lookahead::run, &lookahead_)),
        warned_(known.trials) {}

  void searchFailure(const Trial& failure) {
    result_.unchanged = {static_cast<int>(known_.trials.size()), 1};
    // In a cluster, whom to exclude matters more than a setting that slows every host.
    const bool cluster = known_.hostsOf(failure.spec.ranks).size() > 2;
    WorkaroundSearch workarounds(
        known_, run_, failure, result_, [this] { publish(); }, experiments_.divisible());
    if (!experiments_.divisible()) {
      workarounds.tryCorroborated(true);
      workarounds.tryEach(remediesForStuckCards(known_));
      workarounds.tryCorroborated(false);
      workarounds.tryTheRest();
      if (!result_.workaround) workarounds.awaitSecondFailure();
      return finish();
    }
    if (followFabric(failure, workarounds)) return finish();
    workarounds.tryCorroborated(cluster);
    const Trial& equalized = workarounds.failureWithEqualSettings();
    if (!cluster && !gpusStillWork(failure)) return finish();

    Trial smallest = findFewestRanks(equalized.spec.workload.script ? shrinkCalls(run_, equalized) : equalized);
    if (cluster && !gpusStillWork(failure)) return finish();
    findSmallestSize(smallest);
    if (!result_.workaround) unmaskErrors(smallest, workarounds);
    if (!result_.workaround) leaveOutWarnedCards(workarounds);
    // No setting repairs a GPU that fails by itself, or a wire that preflight found cut.
    const bool hopeless = smallest.spec.ranks.size() == 1 && failure.spec.ranks.size() > 1;
    const bool cut = !known_.network.blocked.empty() && known_.network.working.empty();
    if (result_.workaround || (!hopeless && !cut)) workarounds.tryTheRest();
    if (!result_.workaround && result_.culprits.empty()) workarounds.awaitSecondFailure();
    if (!result_.workaround) cureRemainder();
    finish();
    timeRemainder();
  }

  void searchSlowness(const Trial& baseline) {
    compareSpeeds(baseline, run_);
    if (baseline.outcome == Outcome::Slow) {
      result_.unchanged = {1, 1};
      WorkaroundSearch(
          known_, run_, baseline, result_, [this] { publish(); }, experiments_.divisible())
          .tryTheRest();
    }
    finish();
  }

  [[nodiscard]] const SearchResult& result() const { return result_; }

 private:
  /// What raw RDMA has named needs no search, only a way round it. Returns whether one was found.
  bool followFabric(const Trial& failure, WorkaroundSearch& workarounds) {
    const FabricLeads leads = fabricLeads(known_, failure);
    if (!leads.rest.empty()) {
      const Trial rest = run_({{Purpose::Subset, failure.spec.change, leads.rest, failure.spec.workload}}).front();
      if (rest.outcome != Outcome::Pass) return false;  // There is a second fault.
      result_.remainders = {{rest}};
      result_.followed_fabric = true;
      publish();
    }
    workarounds.tryEach(leads.remedies);
    if (result_.followed_fabric && !result_.workaround) workarounds.awaitSecondFailure();
    return result_.followed_fabric = result_.followed_fabric || result_.workaround;
  }

  /// Where a culprit's own errors name one card, it is left out on that host alone.
  void leaveOutWarnedCards(WorkaroundSearch& workarounds) {
    std::vector<Nic> cards;
    for (const Culprit& culprit : result_.culprits) {
      if (!culprit.named() || culprit.hosts.size() != 1) continue;
      if (const auto card = diagnosis::cardInWarnings(known_, warned_, culprit.hosts.front())) cards.push_back(*card);
    }
    if (const auto remedy = remedyWithoutCards(known_, cards)) workarounds.tryEach({*remedy});
  }

  /// Gives the set-up in which groups of these ranks are timed, if their speed means something.
  [[nodiscard]] std::optional<TrialSpec> timingOf(TrialSpec spec) const {
    Workload& workload = spec.workload;
    if (!experiments_.divisible() || workload.script || workload.collectives.empty() ||
        workload.max_bytes < kShowsBandwidth || !ranksSharingGpus(known_.ranks).empty())
      return std::nullopt;
    workload = {.collectives = {workload.collectives.front()},
                .min_bytes = workload.sizes().back(),
                .max_bytes = workload.sizes().back()};
    return spec;
  }

  void compareSpeeds(Trial passed, const RunTrials& run) {
    const auto timing = timingOf(passed.spec);
    if (!timing) return;
    passed.spec = *timing;
    findSlowParts(known_, run, passed, result_, [this] { publish(); });
  }

  /// While a suspect is being proven, the idle ranks time what will be left without it.
  void timeRemainderAhead(TrialSpec rest) {
    const std::vector<Culprit>& culprits = result_.culprits;
    const bool expected = !culprits.empty() && std::ranges::all_of(culprits, &Culprit::named) && !remainderFailed();
    rest.ranks = expected ? ranksLeft(known_, rest.ranks, culprits) : Ranks{};
    if (std::exchange(timedAhead_, rest.ranks) == rest.ranks) return;
    const auto timing = rest.ranks.empty() ? std::nullopt : timingOf(rest);
    lookahead_.expect(timing ? groupsToTime(known_, *timing) : std::vector<TrialSpec>{});
  }

  [[nodiscard]] bool remainderFailed() const {
    return std::ranges::any_of(result_.remainders,
                               [](const Remainder& rest) { return rest.trial.incident.has_value(); });
  }

  /// A setting may cure what still fails without the culprits, although none cures the whole job.
  void cureRemainder() {
    for (Remainder& rest : result_.remainders) {
      if (!rest.trial.incident || !rest.trial.spec.change.empty()) continue;
      SearchResult own{.unchanged = {1, 1}};
      WorkaroundSearch(known_, run_, rest.trial, own, [] {}).tryTheRest();
      if (own.workaround && own.workaround->confidence == Confidence::Proven) rest.workaround = own.workaround;
    }
  }

  /// What passes without the culprits may still have slow parts, or a bad link that only a smaller group uses.
  void timeRemainder() {
    std::vector<Remainder>& remainders = result_.remainders;
    if (remainders.empty() || remainderFailed()) return;
    compareSpeeds(remainders.front().trial, [&](const std::vector<TrialSpec>& specs) {
      std::vector<Trial> trials = run_(specs);
      for (const Trial& trial : trials) {
        if (!trial.incident || trial.outcome == Outcome::Crash || remainderFailed()) continue;
        remainders.push_back({trial});
        publish();
      }
      return trials;
    });
  }

  /// Whether the set-up is at fault, or the raw copies or preflight's connections have named the culprits already.
  [[nodiscard]] bool explainedWithoutSubsets() const {
    if (!known_.network.blocked.empty() || diagnosis::warningWith(*known_.firstFailure(), {"shm-full"}) != nullptr)
      return true;
    if (!result_.workaround) return false;
    const bool rawCopyFailed = diagnosis::anyCopyFailed(known_);
    return std::ranges::all_of(result_.workaround->switches, [&](const std::string& name) {
      const knowledge::Switch* row = knowledge::findSwitch(name);
      return row == nullptr || row->cost == Cost::None ||
             (row->bad_copies == knowledge::BadCopies::PointToIt && rawCopyFailed);
    });
  }

  Trial findFewestRanks(const Trial& failure) {
    if (explainedWithoutSubsets()) {
      runWithoutBadCopies(failure);
      return likelyPair(failure);
    }
    const Step& at = failure.incident->at;
    const bool beforeSplits = at.activity <= Activity::Init && at.operation == 0;
    const bool compare = beforeSplits || !failure.spec.workload.script ||
                         (failure.spec.ranks.size() == known_.ranks.size() && subsetsCompare(failure.spec));
    result_.subsets_skipped = !compare;
    return compare ? findCulpritsOf(failure) : failure;
  }

  /// Where raw copies fail on only some GPUs or hosts, leaving those out is a better workaround than a setting.
  void runWithoutBadCopies(const Trial& failure) {
    if (!isSteady(result_) || failure.spec.workload.script) return;
    const bool severalHosts = known_.hostsOf(failure.spec.ranks).size() > 1;
    TrialSpec spec = failure.spec;
    spec.purpose = Purpose::Subset;
    for (const diagnosis::LinkFault& fault : diagnosis::linkFaults(known_)) {
      if (!isFailure(fault.kind) || !fault.affectsNccl()) continue;
      if (!fault.proven || (!severalHosts && fault.scope != Scope::Gpu)) return;
      std::erase_if(spec.ranks, [&](int rank) {
        return severalHosts ? findRank(known_.ranks, rank)->host == fault.host
                            : std::ranges::count(fault.ranks, rank) > 0;
      });
    }
    if (spec.ranks.size() < 2 || spec.ranks == failure.spec.ranks) return;
    const Trial rest = run_({spec}).front();
    if (rest.outcome != Outcome::NotApplicable) result_.remainders = {{rest}};
    publish();
  }

  /// Runs the pair that the evidence points to. Returns that trial if it fails alike, and otherwise `failure`.
  Trial likelyPair(const Trial& failure) {
    if (failure.spec.ranks.size() <= 2) return failure;
    TrialSpec spec = failure.spec;
    spec.purpose = Purpose::Shrink;
    spec.ranks = suspectedPair();
    const Trial trial = run_({spec}).front();
    return failsAlike(trial, failure) ? trial : failure;
  }

  [[nodiscard]] Ranks suspectedPair() const {
    const auto pair = [](int one, int other) { return Ranks{std::min(one, other), std::max(one, other)}; };
    const auto leaderOf = [&](const std::string& host) {
      return std::ranges::find(known_.ranks, host, &RankFacts::host)->rank;
    };
    if (!known_.network.blocked.empty())
      return pair(leaderOf(known_.network.blocked[0].from), leaderOf(known_.network.blocked[0].to));
    for (const LinkResult& link : known_.links) {
      if (isFailure(link.outcome)) return pair(link.link[0], link.link[1]);
    }
    const RankFacts& first = known_.ranks.front();
    const auto unlike = std::ranges::find_if(known_.ranks, [&](const RankFacts& rank) {
      return rank.identity.nccl_version != first.identity.nccl_version ||
             !diagnosis::differingSettings({first, rank}).empty() ||
             (rank.host == first.host && rank.setting("NCCL_SOCKET_IFNAME") != first.setting("NCCL_SOCKET_IFNAME"));
    });
    return pair(first.rank, unlike == known_.ranks.end() ? known_.ranks[1].rank : unlike->rank);
  }

  Trial findCulpritsOf(const Trial& failure) {
    if (failure.spec.ranks.size() == 1) return failure;
    return findCulprits(known_, run_, failure, result_, [&] {
      publish();
      timeRemainderAhead(failure.spec);
    });
  }

  /// A hang can wedge a GPU until it is reset, and every later failure would then mean nothing.
  bool gpusStillWork(const Trial& failure) {
    if (failure.outcome != Outcome::Hang || anyPassed_ || failure.spec.ranks.size() == 1) return true;
    std::vector<TrialSpec> alone;
    for (int rank : failure.spec.ranks)
      alone.push_back({Purpose::KnownGood, {}, {rank}, {.max_bytes = kSmallestBytes}});
    for (const Trial& trial : run_(alone)) {
      if (trial.incident && trial.incident->at.activity <= Activity::OpenDevice)
        result_.wedged_ranks.push_back(trial.spec.ranks.front());
    }
    if (!result_.wedged_ranks.empty()) result_.culprits.clear();
    return result_.wedged_ranks.empty();
  }

  /// Runs the failing operation alone, and finds the first size at which it fails.
  void findSmallestSize(Trial& smallest) {
    const auto tryWith = [&](uint64_t from) {
      const Step at = smallest.incident->at;
      TrialSpec spec = smallest.spec;
      spec.purpose = Purpose::Shrink;
      spec.workload = {{at.collective},
                       {at.type},
                       {at.op},
                       from,
                       at.bytes,
                       2,
                       1,
                       spec.workload.iterations,
                       spec.workload.warmup_iterations};
      for (int tries = isSteady(result_) ? 1 : kReproducerTries; tries > 0; --tries) {
        const Trial trial = run_({spec}).front();
        if (!failsAlike(trial, smallest)) continue;
        smallest = trial;
        return;
      }
    };
    const auto failsAt = [&] { return smallest.incident->at.bytes; };
    const bool sized = smallest.incident->at.activity == Activity::Collective && !smallest.spec.workload.script;
    if (sized && smallest.spec.workload.min_bytes > kSmallestBytes) tryWith(kSmallestBytes);
    // A failure in the sweep's first operation has run on its own already.
    if (sized && smallest.incident->at.operation > 1) tryWith(failsAt());
    result_.smallest = smallest;
    publish();
  }

  /// NCCL reports some network errors only after its own retries, 30 to 60 s later.
  void unmaskErrors(const Trial& failure, WorkaroundSearch& workarounds) {
    const bool overNetwork = failure.uses("NET/") || known_.hostsOf(failure.spec.ranks).size() > 1;
    if (failure.outcome != Outcome::Hang || !overNetwork || !failure.warnings.empty()) return;
    TrialSpec spec = failure.spec;
    spec.purpose = Purpose::Unmask;
    spec.change = combined(spec.change,
                           {{{"NCCL_IB_TIMEOUT", "14"}, {"NCCL_IB_RETRY_CNT", "3"}, {"NCCL_SOCKET_RETRY_CNT", "2"}}});
    workarounds.learnFrom(run_({spec}).front());
  }

  void publish() { experiments_.improved(result_); }

  void finish() {
    result_.finished = true;
    publish();
  }

  const Evidence& known_;
  Experiments& experiments_;
  Lookahead lookahead_;
  RunTrials run_;
  std::vector<Trial> warned_;  ///< It holds every trial in which NCCL warned.
  SearchResult result_;
  Ranks timedAhead_;
  bool anyPassed_ = false;
};

}  // namespace

SearchResult search(const Evidence& known, Experiments& experiments) {
  Search search(known, experiments);
  if (const Trial* failure = known.firstFailure()) {
    search.searchFailure(*failure);
  } else {
    search.searchSlowness(known.trials.back());
  }
  return search.result();
}

}  // namespace ncclprobe::repro
