#include "benchmarks/fabric/model_fabric.hpp"

#include "repro/stages/fabric/card_test.hpp"
#include "schema/fabric.hpp"
#include "simulator/cards.hpp"

namespace ncclprobe::benchmarks {

ModelFabric::ModelFabric(const std::string& spec) {
  const simulator::Spec parsed = simulator::parseSpec(spec);
  const int hosts = parsed.hosts.value_or(1);
  evidence.plan = Plan{.all_stages = {Stage::Preflight, Stage::Fabric}};
  evidence.stages["preflight"] = Outcome::Pass;
  for (int host = 0; host < hosts; ++host) {
    const simulator::ClusterView view = simulator::makeClusterView(parsed, {host, hosts, 0, 1});
    evidence.ranks.push_back({.rank = host, .host = view.host_name});
    evidence.hosts.push_back({.name = view.host_name, .rdma = simulator::rdmaOf(parsed, host)});
    cards_.push_back(simulator::makeCards(view));
  }
}

FabricResult ModelFabric::test() {
  repro::rdma::Cluster cluster(evidence, [&](const auto& requests) { return ask(requests); });
  cluster.open();
  evidence.hosts.size() == 1 ? repro::rdma::testOwnPorts(cluster)
                             : repro::rdma::testBetweenHosts(cluster, evidence.plan && evidence.plan->all_pairs);
  FabricResult result = cluster.result();
  evidence.stages["fabric"] = outcomeOf(result);
  evidence.stage_results["fabric"] = encode(result);
  return result;
}

std::map<int, FabricReply> ModelFabric::ask(const std::map<int, FabricRequest>& requests) {
  constexpr Seconds kTimeout{8 * 4.096e-6 * (1 << 14)};
  ++steps;
  std::map<int, FabricReply> replies;
  bool timedOut = false;
  for (const auto& [host, request] : requests) {
    const std::string asked = encode(request);
    const Instant start = now();
    FabricReply reply = cards_.at(host)(decode<FabricRequest>(asked));
    const bool lives = !tamper || tamper(host, request, reply);
    const std::string answered = encode(reply);
    hosts_cpu += since(start);
    if (lives) replies[host] = decode<FabricReply>(answered);

    message_bytes += asked.size() + answered.size();
    most_queue_pairs = std::max(most_queue_pairs, request.queue_pairs.size());
    if (request.task == FabricTask::Connect) patient_ = request.patient;
    if (request.task == FabricTask::Write) timed_ = Seconds(request.seconds);
    timedOut = timedOut || std::ranges::count(reply.writes, kRetriesExceeded, &WriteResult::status) > 0;
  }
  if (!requests.empty() && requests.begin()->second.task == FabricTask::Check)
    waited += timed_ + (timedOut ? kTimeout * (patient_ ? 2 : 1) : Seconds(0));
  return replies;
}

}  // namespace ncclprobe::benchmarks
