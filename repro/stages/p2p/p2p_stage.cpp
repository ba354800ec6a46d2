#include "repro/stages/p2p/p2p_stage.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "model/wording.hpp"
#include "repro/stages/p2p/link_test.hpp"
#include "schema/host_copies.hpp"

namespace ncclprobe::repro {
namespace {

class LiveCopyWorkers final : public CopyWorkers {
 public:
  explicit LiveCopyWorkers(StageContext& context) : probe_(context.probe), workers_(context.workers) {}

  Answers ask(const Requests& requests) override {
    std::vector<Batch> batches;
    for (const auto& [rank, request] : requests) batches.push_back({{workers_.at(rank), request}});
    std::vector<BatchResult> results = probe_.pool().perform(batches, Stage::P2p, probe_.pool().deadlines());
    Answers answers;
    for (const auto& [rank, request] : requests) answers.emplace(rank, std::move(results[answers.size()]));
    return answers;
  }

  std::vector<int> replace(const Answers& failed, const std::set<int>& bystanders) override {
    std::vector<BatchResult> results;
    for (const auto& [rank, answer] : failed) results.push_back(answer);
    std::vector<int> ranks = probe_.dropFailed(workers_, results);
    RankWorkers others;
    for (int rank : bystanders) others.insert(workers_.extract(rank));
    probe_.stop(others);

    ranks.insert(ranks.end(), bystanders.begin(), bystanders.end());
    workers_.merge(probe_.openWorkers(ranks, Stage::P2p));
    std::erase_if(ranks, [&](int rank) { return !workers_.contains(rank); });
    return ranks;
  }

  uint64_t nextSeed() override { return probe_.nextSeed(); }

 private:
  ProbeRun& probe_;
  RankWorkers& workers_;
};

/// Under --repeat, a GPU that was slow in one cycle stays so.
HostCopies worstHostCopies(const Evidence& evidence, const std::vector<HostCopy>& latest) {
  std::map<int, HostCopy> byRank;
  const HostCopies earlier = stageResult<HostCopies>(evidence).value_or(HostCopies{});
  for (const HostCopy& copy : earlier.gpus) byRank[copy.rank] = copy;
  for (const HostCopy& copy : latest) {
    if (!byRank[copy.rank].slow) byRank[copy.rank] = copy;
  }
  HostCopies copies;
  for (const auto& [rank, copy] : byRank) copies.gpus.push_back(copy);
  return copies;
}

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
    LiveCopyWorkers workers(context);
    LinkTest test(evidence, workers);
    try {
      test.run();
    } catch (const RunEnded& ended) {
      keepWhatStands(evidence, test.links(), ended);
      throw;
    }
    evidence.links = test.links();

    const HostCopies copies = worstHostCopies(evidence, test.hostCopies());
    StageResult result{worstOutcome(evidence), "", encode(copies)};
    // The progress line counts links, unless a summary says that the trouble lies elsewhere.
    std::vector<int> slow;
    for (const HostCopy& copy : copies.gpus) {
      if (copy.slow) slow.push_back(copy.rank);
    }
    const auto incident = std::ranges::find(evidence.incidents, key(), &Incident::stage);
    if (incident != evidence.incidents.end()) {
      result.summary = describe(incident->groups.front());
    } else if (!slow.empty() && (result.outcome == Outcome::Pass || result.outcome == Outcome::NotApplicable)) {
      result.outcome = Outcome::Slow;
      result.summary = fmt::format("copies between the host and {} are slow", describeRanks(slow));
    }
    return result;
  }

  /// An interrupted stage can fail, but it cannot pass.
  void keepWhatStands(Evidence& evidence, std::vector<LinkResult> links, const RunEnded& ended) const {
    for (LinkResult& link : links) {
      if (link.untested() || ended.mayExplain(link.outcome)) link = {.link = link.link, .note = "the run ended first"};
    }
    evidence.links = std::move(links);
    std::erase_if(evidence.incidents, [&](const Incident& incident) {
      return incident.stage == key() && ended.mayExplain(incident.outcome);
    });
    if (const Outcome worst = worstOutcome(evidence); isFailure(worst)) evidence.stages[name(key())] = worst;
  }
};

}  // namespace

std::unique_ptr<ProbeStage> p2pStage() { return std::make_unique<P2pStage>(); }

}  // namespace ncclprobe::repro
