#include "repro/stages/preflight/preflight_stage.hpp"

#include <algorithm>

#include "diagnosis/diagnosis.hpp"
#include "repro/stages/preflight/gpu_queries.hpp"

namespace ncclprobe::repro {
namespace {

constexpr size_t kAllPairsUpTo = 64;

/// A host, with the worker that listens on its interfaces.
struct Listener {
  int rank = 0;
  std::string name;
  std::vector<Interface> interfaces;
  std::vector<Endpoint> endpoints;  ///< One for each interface.
  std::set<size_t> chosen;          ///< The interfaces that NCCL would choose for its ranks.
  bool lost = false;                ///< Its worker died or froze.
};

struct Connection {
  size_t from = 0;
  size_t to = 0;
  size_t interface = 0;
  Reach result = Reach::Reached;
};

/// In a small cluster, a host's peers are all other hosts. In a large one, they are the hosts whose distance in either
/// direction is a power of two, as in NCCL's rings and trees.
std::set<size_t> peersOf(size_t host, size_t hosts) {
  std::set<size_t> peers;
  for (size_t distance = 1; distance < hosts; distance = hosts <= kAllPairsUpTo ? distance + 1 : distance * 2) {
    peers.insert({(host + distance) % hosts, (host + hosts - distance) % hosts});
  }
  return peers;
}

/// Lists each host's interfaces and, between machines, connects to the one that NCCL would choose, in both directions.
/// Where that fails, it looks for an interface that works.
class NetworkCheck {
 public:
  explicit NetworkCheck(ProbeRun& probe) : probe_(probe), facts_(probe.evidence().network) {}

  void run() {
    const auto groups = ranksByHost(probe_.evidence().ranks);
    workers_ = probe_.start(probe_.firstRankOfEachHost(), {});
    const bool remote = probe_.spansMachines() && groups.size() > 1;
    const auto results = probe_.askEach(
        workers_, [&](int) { return taskRequest(Stage::Preflight, ReachRequest{.listen = remote}); }, Stage::Preflight);
    for (size_t i = 0; i < groups.size(); ++i) {
      if (!results[i].incident) {
        addHost(groups[i], decode<ReachReply>(results[i].replies.begin()->second.handle));
      } else if (remote) {
        facts_.untested.push_back(probe_.facts(groups[i].front()).host);
      }
    }
    if (remote) connectToChosen();
    if (!facts_.blocked.empty()) findWorkingInterfaces();
    probe_.stop(workers_);
  }

 private:
  void addHost(const std::vector<int>& ranks, const ReachReply& reply) {
    Listener& host = hosts_.emplace_back(
        Listener{ranks.front(), probe_.facts(ranks.front()).host, reply.interfaces, reply.endpoints});
    facts_.interfaces[host.name] = host.interfaces;
    for (int rank : ranks) {
      if (const Interface* chosen = probe_.facts(rank).chosenInterface(host.interfaces))
        host.chosen.insert(chosen - host.interfaces.data());
    }
  }

  void connectToChosen() {
    const auto wanted = [](const Listener& host, size_t interface) { return host.chosen.contains(interface); };
    for (const Connection& connection : connect(wanted)) {
      ++facts_.paths_tested;
      const Listener& to = hosts_[connection.to];
      if (connection.result == Reach::Reached) continue;
      facts_.blocked.push_back({hosts_[connection.from].name, to.name, to.interfaces[connection.interface],
                                to.endpoints[connection.interface].port, connection.result});
    }
  }

  void findWorkingInterfaces() {
    std::vector<std::map<size_t, bool>> reachedByAll(hosts_.size());
    const auto wanted = [](const Listener& host, size_t interface) {
      return host.interfaces[interface].running && !host.interfaces[interface].local();
    };
    for (const Connection& connection : connect(wanted)) {
      bool& reached = reachedByAll[connection.to].try_emplace(connection.interface, true).first->second;
      reached = reached && connection.result == Reach::Reached;
    }
    std::map<std::string, std::string> working;
    for (size_t host = 0; host < hosts_.size(); ++host) {
      const Listener& listener = hosts_[host];
      if (listener.lost) continue;
      std::vector<std::string> names;
      for (const auto& [interface, reached] : reachedByAll[host]) {
        if (reached) names.push_back(listener.interfaces[interface].name);
      }
      if (names.empty()) return;
      // Advice should only narrow the user's own choice.
      const std::string filter = probe_.facts(listener.rank).setting("NCCL_SOCKET_IFNAME").value_or("");
      const auto allowed =
          std::ranges::find_if(names, [&](const std::string& one) { return passesFilter(one, filter); });
      working[listener.name] = allowed == names.end() ? names.front() : *allowed;
    }
    facts_.working = working;
  }

  std::vector<Connection> connect(const std::function<bool(const Listener&, size_t)>& wanted) {
    std::vector<std::vector<Connection>> connections(hosts_.size());
    std::vector<ReachRequest> requests(hosts_.size());
    for (size_t from = 0; from < hosts_.size(); ++from) {
      for (size_t to : peersOf(from, hosts_.size())) {
        const Listener& host = hosts_[to];
        for (size_t interface = 0; interface < host.endpoints.size() && !host.lost; ++interface) {
          // The scope of an IPv6 link-local address means nothing on another host, so that one stays untested.
          const Endpoint& endpoint = host.endpoints[interface];
          if (endpoint.port == 0 || endpoint.address.starts_with("fe80") || !wanted(host, interface)) continue;
          connections[from].push_back({from, to, interface});
          requests[from].targets.push_back(endpoint);
        }
      }
    }
    std::vector<Connection> made;
    for (const auto& [from, reply] : ask(requests)) {
      for (size_t i = 0; i < connections[from].size(); ++i)
        made.emplace_back(connections[from][i]).result = reply.reached.at(i);
    }
    // A worker that died or froze fails connections too, even if it had made its own. So each must answer once more.
    if (std::ranges::any_of(made, [](const Connection& one) { return one.result != Reach::Reached; }))
      ask(std::vector<ReachRequest>(hosts_.size()));
    std::erase_if(made, [&](const Connection& one) { return hosts_[one.to].lost; });
    return made;
  }

  /// Gives each host its request, and returns the replies by host. A host that does not reply is lost from then on.
  std::map<size_t, ReachReply> ask(const std::vector<ReachRequest>& requests) {
    std::vector<size_t> asked;
    std::vector<Batch> batches;
    for (size_t host = 0; host < hosts_.size(); ++host) {
      if (hosts_[host].lost) continue;
      asked.push_back(host);
      batches.push_back({{workers_.at(hosts_[host].rank), taskRequest(Stage::Preflight, requests[host])}});
    }
    Deadlines deadlines = probe_.pool().deadlines();
    deadlines.init = std::max(deadlines.init, deadlines.contact);
    const auto results = probe_.pool().perform(batches, Stage::Preflight, deadlines);
    std::map<size_t, ReachReply> replies;
    for (size_t i = 0; i < asked.size(); ++i) {
      if (results[i].incident) {
        hosts_[asked[i]].lost = true;
        facts_.untested.push_back(hosts_[asked[i]].name);
      } else {
        replies[asked[i]] = decode<ReachReply>(results[i].replies.begin()->second.handle);
      }
    }
    return replies;
  }

  ProbeRun& probe_;
  NetworkFacts& facts_;
  RankWorkers workers_;
  std::vector<Listener> hosts_;
};

/// NVML can hang, so each host is read by a worker of its own, while the ranks' workers load CUDA and NCCL.
void readHostsAndRanks(ProbeRun& probe, const RankWorkers& workers) {
  Evidence& evidence = probe.evidence();
  const std::vector<int> leaders = probe.firstRankOfEachHost();
  const RankWorkers inspectors = probe.start(leaders, {});

  std::vector<Batch> batches;
  for (const auto& [rank, worker] : workers) batches.push_back({{worker, probe.identifyRequest(rank, {})}});
  for (const auto& [rank, worker] : inspectors) batches.push_back({{worker, {.task = Task::Inspect}}});
  std::vector<BatchResult> results = probe.pool().perform(batches, Stage::Preflight, probe.pool().deadlines());
  const std::vector<BatchResult> inspections(results.begin() + std::ssize(workers), results.end());
  results.resize(workers.size());

  for (size_t i = 0; i < results.size(); ++i) {
    for (const auto& [rank, reply] : results[i].replies)
      evidence.ranks[i].identity = reply.identity.value_or(Identity{});
    // Raw RDMA needs only NCCL's settings and its version, so nothing about the GPUs may stop it.
    Identity& identity = evidence.ranks[i].identity;
    if (probe.plan().onlyFabric())
      identity = {.nccl_version = identity.nccl_version, .nccl_path = identity.nccl_path, .process = identity.process};
  }
  for (size_t i = 0; i < inspections.size(); ++i) {
    HostFacts& host = evidence.hosts.emplace_back();
    for (const auto& [rank, reply] : inspections[i].replies) host = reply.host.value_or(HostFacts{});
    host.name = probe.facts(leaders[i]).host;
  }
  probe.recordIncidents(workers, results);
  probe.recordIncidents(inspectors, inspections);
  probe.stop(inspectors);
}

class PreflightStage final : public ProbeStage {
 public:
  explicit PreflightStage(std::function<ReachReply(const ReachRequest&)> testNetwork)
      : testNetwork_(std::move(testNetwork)) {}

  [[nodiscard]] Stage key() const override { return Stage::Preflight; }
  /// It runs once, whatever --stages and --repeat say.
  [[nodiscard]] bool applies(const StageContext& context) const override {
    return !context.probe.evidence().outcomeOf(key());
  }

  StageResult run(StageContext& context) override {
    ProbeRun& probe = context.probe;
    context.workers = probe.start(probe.allRanks(), {});
    readHostsAndRanks(probe, context.workers);
    NetworkCheck(probe).run();
    if (probe.plan().onlyFabric() && probe.evidence().incidents.empty()) return {Outcome::Pass};
    // No CUDA context is made before we know that the GPUs are ours to use.
    if (diagnosis::mayUseGpus(probe.evidence())) {
      probe.openGpus(context.workers, key());
      if (context.allRanksReady()) return {Outcome::Pass};
    }
    Evidence& evidence = probe.evidence();
    const Outcome outcome = evidence.incidents.empty() ? Outcome::Error : evidence.incidents.front().outcome;
    evidence.stages[name(key())] = outcome;  // The failure stands even if the run ends while the workers are stopped.
    probe.stop(std::exchange(context.workers, {}));
    return {outcome};
  }

  std::string workerTask(const std::string& request, const StepPublisher& /*publish*/) override {
    if (auto output = answerGpuQuery(request)) return std::move(*output);
    return encode(testNetwork_(decode<ReachRequest>(request)));
  }

 private:
  std::function<ReachReply(const ReachRequest&)> testNetwork_;
};

}  // namespace

std::unique_ptr<ProbeStage> preflightStage(std::function<ReachReply(const ReachRequest&)> testNetwork) {
  return std::make_unique<PreflightStage>(std::move(testNetwork));
}

}  // namespace ncclprobe::repro
