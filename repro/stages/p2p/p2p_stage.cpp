#include "repro/stages/p2p/p2p_stage.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "model/topology.hpp"

namespace ncclprobe::repro {
namespace {

constexpr double kSlowBelowStaged = 0.5;
constexpr double kSlowBelowPeers = 0.4;  // Some boards join their GPUs by one NVLink or by two.
// Each round with a failed worker costs a deadline. Three are enough to tell a bad GPU from a bad link.
constexpr int kMostTroubledRounds = 3;

class LinkTest {
 public:
  LinkTest(ProbeRun& probe, RankWorkers& workers)
      : probe_(probe), workers_(workers), topology_(probe.evidence()), bytes_(probe.plan().peer_bytes) {
    for (const std::vector<int>& sharers : ranksSharingGpus(probe.evidence().ranks)) {
      sharing_.insert(sharers.begin(), sharers.end());
    }
  }

  void run() {
    const auto rounds = pairingRounds(ranksByHost(probe_.evidence().ranks));
    if (rounds.empty()) return;
    exportMemory(workers_);
    for (const std::vector<Link>& round : rounds) runRound(round);
    compareWithPeers();
    measureSlowLinksAlone();
    replace(probe_.askEach(
                workers_, [](int) { return Request{.task = Task::PeerClose}; }, Stage::P2p),
            false);
  }

  /// The links that a round has reached so far.
  [[nodiscard]] std::vector<LinkResult> links() const {
    std::vector<LinkResult> links;
    for (const auto& [link, result] : results_) links.push_back(result);
    return links;
  }

 private:
  void exportMemory(const RankWorkers& workers) {
    const auto request = [&](int) { return Request{.task = Task::PeerExport, .peer_bytes = bytes_}; };
    const std::vector<BatchResult> results = probe_.askEach(workers, request, Stage::P2p);
    for (const BatchResult& result : results) {
      if (!result.incident) exports_.insert(result.replies.begin(), result.replies.end());
    }
    replace(results, false);
  }

  /// Replaces the workers that failed, since one is of no use after a hang or a CUDA error. Returns whether any did.
  bool replace(const std::vector<BatchResult>& results, bool exportAgain) {
    const std::vector<int> ranks = probe_.dropFailed(workers_, results);
    if (ranks.empty()) return false;
    for (int rank : ranks) exports_.erase(rank);
    const RankWorkers fresh = probe_.openWorkers(ranks, Stage::P2p);
    workers_.insert(fresh.begin(), fresh.end());
    if (exportAgain) exportMemory(fresh);
    return true;
  }

  void runRound(std::vector<Link> links) {
    for (const Link& link : links)
      results_.try_emplace(link, LinkResult{.link = link, .note = "not tested, after failures"});
    std::erase_if(links, [&](const Link& link) { return !exports_.contains(link[0]) || !exports_.contains(link[1]); });
    if (troubledRounds_ >= kMostTroubledRounds) return;

    const uint64_t seed = probe_.nextSeed();
    std::vector<Batch> copies;
    copies.reserve(links.size());
    for (const auto& [initiator, owner] : links) {
      copies.push_back({{workers_.at(initiator),
                         {.task = Task::PeerCopy,
                          .peer = owner,
                          .peer_pci = probe_.facts(owner).identity.pci,
                          .seed = seed,
                          .handle = exports_.at(owner).handle}}});
    }
    std::vector<BatchResult> results = perform(copies);
    std::vector<Link> written;
    std::vector<Batch> checks;
    for (size_t i = 0; i < links.size(); ++i) {
      const auto& [initiator, owner] = links[i];
      LinkResult& result = results_[links[i]] = {.link = links[i], .staged_gbps = stagedGbps(links[i])};
      if (!note(result, results[i])) continue;
      written.push_back(links[i]);
      checks.push_back({{workers_.at(owner), {.task = Task::PeerCheck, .peer = initiator, .seed = seed}}});
    }
    const std::vector<BatchResult> checked = perform(checks);
    for (size_t i = 0; i < written.size(); ++i) {
      if (note(results_[written[i]], checked[i])) judge(results_[written[i]]);
    }
    results.insert(results.end(), checked.begin(), checked.end());
    if (replace(results, true)) ++troubledRounds_;
  }

  std::vector<BatchResult> perform(const std::vector<Batch>& batches) {
    return probe_.pool().perform(batches, Stage::P2p, probe_.pool().deadlines());
  }

  /// Adds one side's answer to the link's result. Returns false if the link needs no further step.
  bool note(LinkResult& result, const BatchResult& batch) const {
    if (batch.incident) {
      const RankGroup& worker = batch.incident->groups.front();
      // A frozen process says nothing about the link.
      result.outcome = worker.role == Role::Frozen ? Outcome::NotApplicable : batch.incident->outcome;
      result.note = describe(worker);
      return false;
    }
    const Reply& reply = batch.replies.begin()->second;
    result.access = reply.access;
    result.note = reply.note;
    for (const CopyResult& copy : reply.copies) {
      if (copy.mismatch) result.wrong.push_back(copy);
      if (copy.bytes == bytes_ && copy.seconds > 0) result.gbps[name(copy.method)] = gbps(copy.seconds);
    }
    return reply.access == PeerAccess::Mapped;
  }

  void judge(LinkResult& result) const {
    const bool timeSliced = sharing_.contains(result.link[0]) || sharing_.contains(result.link[1]);
    const auto usual = usualGbps_.find(classOf(result.link));
    const bool belowPeers = usual != usualGbps_.end() && result.bestGbps() < kSlowBelowPeers * usual->second;
    const bool slow = !timeSliced && (belowPeers || result.bestGbps() < kSlowBelowStaged * result.staged_gbps);
    if (slow && belowPeers) result.note = fmt::format("{:.1f} GB/s on like links", usual->second);
    result.outcome = !result.wrong.empty() ? Outcome::Corrupt : slow ? Outcome::Slow : Outcome::Pass;
  }

  using LinkClass = std::pair<std::string, Distance>;

  [[nodiscard]] LinkClass classOf(const Link& link) const {
    return {probe_.facts(link[0]).identity.gpu_name, topology_.distanceBetween(link[0], link[1])};
  }

  /// Only NVLinks, and paths through one switch, are alike enough: a VM hides the rest of its PCI tree.
  void compareWithPeers() {
    std::map<LinkClass, std::vector<double>> rates;
    for (const auto& [link, result] : results_) {
      const LinkClass kind = classOf(link);
      if (result.outcome == Outcome::Pass && kind.second <= Distance::Pix) rates[kind].push_back(result.bestGbps());
    }
    for (auto& [kind, alike] : rates) {
      std::ranges::sort(alike);
      usualGbps_[kind] = alike[alike.size() / 2];
    }
    for (auto& [link, result] : results_) {
      if (result.outcome == Outcome::Pass) judge(result);
    }
  }

  /// Measures each slow link again by itself, because pairs that ran at the same time may have shared a switch.
  void measureSlowLinksAlone() {
    std::map<std::string, size_t> nextRound;
    std::vector<std::vector<Link>> rounds;
    for (const auto& [link, result] : results_) {
      if (result.outcome != Outcome::Slow) continue;
      const size_t round = nextRound[probe_.facts(link[0]).host]++;
      rounds.resize(std::max(rounds.size(), round + 1));
      rounds[round].push_back(link);
    }
    for (const std::vector<Link>& round : rounds) runRound(round);
  }

  [[nodiscard]] double gbps(double seconds) const {
    return seconds > 0 ? static_cast<double>(bytes_) / seconds / 1e9 : 0;
  }
  [[nodiscard]] double stagedGbps(const Link& link) const {
    return gbps(exports_.at(link[0]).to_host_seconds + exports_.at(link[1]).from_host_seconds);
  }

  ProbeRun& probe_;
  RankWorkers& workers_;
  Topology topology_;
  uint64_t bytes_;
  std::set<int> sharing_;
  std::map<int, Reply> exports_;
  std::map<Link, LinkResult> results_;
  std::map<LinkClass, double> usualGbps_;
  int troubledRounds_ = 0;
};

Outcome worstOutcome(const Evidence& evidence) {
  const auto incident = std::ranges::find(evidence.incidents, Stage::P2p, &Incident::stage);
  if (incident != evidence.incidents.end()) return incident->outcome;
  for (Outcome outcome : {Outcome::Corrupt, Outcome::Slow, Outcome::Pass}) {
    if (std::ranges::count(evidence.links, outcome, &LinkResult::outcome) > 0) return outcome;
  }
  return Outcome::NotApplicable;
}

class P2pStage final : public ProbeStage {
  [[nodiscard]] Stage key() const override { return Stage::P2p; }

  StageResult run(StageContext& context) override {
    Evidence& evidence = context.probe.evidence();
    LinkTest test(context.probe, context.workers);
    try {
      test.run();
    } catch (const RunEnded& ended) {
      // An interrupted stage can fail, but it cannot pass. A slow link is dropped, since it was not measured alone.
      evidence.links = test.links();
      std::erase_if(evidence.links, [&](const LinkResult& link) {
        return link.outcome == Outcome::Slow || ended.mayExplain(link.outcome);
      });
      std::erase_if(evidence.incidents, [&](const Incident& incident) {
        return incident.stage == key() && ended.mayExplain(incident.outcome);
      });
      if (const Outcome worst = worstOutcome(evidence); isFailure(worst)) evidence.stages[name(key())] = worst;
      throw;
    }
    evidence.links = test.links();
    return {worstOutcome(evidence)};
  }
};

}  // namespace

std::unique_ptr<ProbeStage> p2pStage() { return std::make_unique<P2pStage>(); }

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

}  // namespace ncclprobe::repro
