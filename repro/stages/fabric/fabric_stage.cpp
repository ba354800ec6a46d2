#include "repro/stages/fabric/fabric_stage.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "diagnosis/fabric_faults.hpp"
#include "diagnosis/fabric_wording.hpp"
#include "repro/stages/fabric/card_test.hpp"
#include "repro/stages/fabric/gpu_direct.hpp"
#include "repro/stages/fabric/host_pairs.hpp"
#include "schema/fabric.hpp"

namespace ncclprobe::repro {
namespace {

/// Each worker is asked on its own. Those that fail or stall are added to `failed`.
rdma::AskHosts askerOf(ProbeRun& probe, const RankWorkers& workers, std::vector<int>& failed) {
  return [&](const std::map<int, FabricRequest>& requests) {
    std::vector<Batch> batches;
    batches.reserve(requests.size());
    for (const auto& [rank, request] : requests)
      batches.push_back({{workers.at(rank), taskRequest(Stage::Fabric, request)}});
    const std::vector<BatchResult> results = probe.pool().perform(batches, Stage::Fabric, probe.pool().deadlines());
    std::map<int, FabricReply> replies;
    auto result = results.begin();
    for (const auto& [rank, request] : requests) {
      if (result->incident) {
        failed.push_back(rank);
      } else {
        replies[rank] = decode<FabricReply>(result->replies.at(rank).handle);
      }
      ++result;
    }
    return replies;
  };
}

std::string whyNoCards(const Evidence& evidence) {
  const auto anyPort = [&](auto test) {
    return std::ranges::any_of(evidence.hosts,
                               [&](const HostFacts& host) { return std::ranges::any_of(host.rdma.ports, test); });
  };
  if (anyPort(&IbPort::efa)) return "EFA has no reliable connections to test";
  return anyPort(&IbPort::active) ? "NCCL's settings leave no two hosts an RDMA card"
                                  : "no two hosts show an InfiniBand or RoCE port";
}

/// Under --repeat, what one cycle saw stands, even if it did not fail the stage.
void keepEarlierFaults(const Evidence& evidence, FabricResult& result) {
  const FabricResult earlier = stageResult<FabricResult>(evidence).value_or(FabricResult{});
  for (const FabricFault& fault : earlier.faults) {
    const auto same = [&](const FabricFault& other) { return other.kind == fault.kind && other.nics == fault.nics; };
    if (std::ranges::none_of(result.faults, same)) result.faults.push_back(fault);
  }
  if (result.silent_hosts.empty()) result.silent_hosts = earlier.silent_hosts;
}

class FabricStage final : public ProbeStage {
 public:
  explicit FabricStage(FabricTasks tasks) : tasks_(std::move(tasks)) {}

  [[nodiscard]] Stage key() const override { return Stage::Fabric; }

  [[nodiscard]] bool applies(const StageContext& context) const override {
    const Plan& plan = context.probe.plan();
    if (plan.onlyFabric()) return context.probe.evidence().outcomeOf(Stage::Preflight) == Outcome::Pass;
    return ProbeStage::applies(context) &&
           (context.probe.firstRankOfEachHost().size() > 1 || (plan.own_ports && hasPorts(context)));
  }

  /// The cards get a worker of their own on each host, which may be left blocked in a verbs call.
  StageResult run(StageContext& context) override {
    ProbeRun& probe = context.probe;
    RankWorkers workers;
    std::vector<int> stopped;
    rdma::Cluster cluster(probe.evidence(), askerOf(probe, workers, stopped));
    const bool alone = probe.firstRankOfEachHost().size() == 1;
    if (cluster.hosts.size() < (alone ? 1 : 2))
      return resultOf(probe.evidence(), {.not_tested = whyNoCards(probe.evidence())});

    std::vector<int> leaders;
    leaders.reserve(cluster.hosts.size());
    for (const rdma::Host& host : cluster.hosts) leaders.push_back(host.ranks.front()->rank);
    workers = probe.start(leaders, {});
    try {
      cluster.open();
      alone ? rdma::testOwnPorts(cluster) : rdma::testBetweenHosts(cluster, probe.plan().all_pairs);
      probe.stop(workers);
      if (!probe.plan().onlyFabric()) testWithGpus(context, cluster);
    } catch (const RunEnded&) {
      // An interrupted stage can fail, but it cannot pass.
      if (const FabricResult soFar = cluster.result(); isFailure(outcomeOf(soFar))) {
        probe.evidence().stages[name(key())] = outcomeOf(soFar);
        probe.evidence().stage_results[name(key())] = encode(soFar);
      }
      throw;
    }

    FabricResult result = cluster.result();
    keepEarlierFaults(probe.evidence(), result);
    const auto tested = [](const CardResult& card) { return card.outcome != Outcome::NotApplicable; };
    if (result.faults.empty() && std::ranges::none_of(result.cards, tested))
      result.not_tested = fmt::format("no card could be used ({})", result.cards.front().note);
    return resultOf(probe.evidence(), result);
  }

  /// NCCL covers the pairs of hosts if the raw test could not, or if NCCL turns out to use another network.
  std::optional<StageResult> finish(StageContext& context) override {
    const Evidence& evidence = context.probe.evidence();
    FabricResult result = stageResult<FabricResult>(evidence).value_or(FabricResult{});
    if (result.not_tested.empty() && !diagnosis::ncclAvoidsRdma(evidence)) return std::nullopt;
    const Outcome outcome = evidence.outcomeOf(key()).value_or(Outcome::NotApplicable);
    const std::optional<size_t> pairs = coverHostPairs(context);
    if (!pairs) return std::nullopt;
    result.host_pairs_by_nccl = *pairs;
    const Trial* failure = evidence.firstFailure();
    const size_t all = pairsAmong(context.probe.firstRankOfEachHost().size());
    return StageResult{outcome,
                       failure != nullptr
                           ? "through NCCL instead: between all hosts, " + describeSymptom(*failure->incident)
                           : fmt::format("through NCCL instead: {} of {} pairs of hosts verified", *pairs, all),
                       encode(result)};
  }

  std::string workerTask(const std::string& request, const StepPublisher& publish) override {
    publish({.activity = Activity::StageTask, .phase = Phase::Calling});
    const FabricReply reply = tasks_(decode<FabricRequest>(request));
    publish({.activity = Activity::StageTask, .phase = Phase::Completed});
    return encode(reply);
  }

 private:
  static bool hasPorts(const StageContext& context) {
    const std::vector<HostFacts>& hosts = context.probe.evidence().hosts;
    return !hosts.empty() && std::ranges::any_of(hosts.front().rdma.ports, &IbPort::active);
  }

  static StageResult resultOf(const Evidence& evidence, const FabricResult& result) {
    return {outcomeOf(result), diagnosis::summarize(evidence, result), encode(result)};
  }

  /// A rank whose worker is lost here gets a new one for the stages that follow.
  static void testWithGpus(StageContext& context, rdma::Cluster& cluster) {
    ProbeRun& probe = context.probe;
    std::vector<int> failed;
    rdma::testGpuDirect(cluster, askerOf(probe, context.workers, failed));
    if (failed.empty()) return;
    RankWorkers lost;
    for (int rank : failed) lost.insert(context.workers.extract(rank));
    probe.stop(lost);
    context.workers.merge(probe.openWorkers(failed, Stage::Preflight));
    for (std::string& host : probe.evidence().hostsOf(failed)) cluster.found.silent_hosts.push_back(std::move(host));
  }

  FabricTasks tasks_;
};

}  // namespace

std::unique_ptr<ProbeStage> fabricStage(FabricTasks tasks) { return std::make_unique<FabricStage>(std::move(tasks)); }

}  // namespace ncclprobe::repro
