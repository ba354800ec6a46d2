#include "benchmarks/search/model_cluster.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"

namespace ncclprobe::benchmark {
namespace {

constexpr uint64_t kLl128From = 32 << 10;
constexpr uint64_t kSimpleFrom = 512 << 10;
constexpr double kSlowdown = 20;
constexpr double kNvlinkGbps = 450;
constexpr double kPortGbits = 400;
constexpr double kEfficiency = 0.8;

struct BudgetSpent {};

/// The usual protocol for the size, or else the first that NCCL_PROTO allows.
std::string protoFor(const TrialSpec& spec, uint64_t bytes) {
  const auto found = spec.change.settings.find("NCCL_PROTO");
  const std::string wanted = found == spec.change.settings.end() ? "^" : found->second.value_or("^");
  const bool excludes = wanted.starts_with('^');
  const std::vector<std::string> listed = split(wanted.substr(excludes ? 1 : 0), ',');
  for (const char* proto : {bytes < kLl128From ? "LL" : bytes < kSimpleFrom ? "LL128" : "Simple", "Simple", "LL"}) {
    if ((std::ranges::count(listed, proto) > 0) != excludes) return proto;
  }
  return "LL128";
}

std::string pciOf(int localRank) { return "0000:1" + std::to_string(localRank) + ":00.0"; }

}  // namespace

ModelCluster::ModelCluster(int hosts, int ranksPerHost, std::vector<ModelFault> faults, uint64_t seed)
    : hosts_(hosts), ranksPerHost_(ranksPerHost), faults_(std::move(faults)), random_(seed) {}

std::vector<ModelCluster::Edge> ModelCluster::edgesOf(const TrialSpec& spec) const {
  const auto set = [&](const char* key) { return spec.change.settings.contains(key); };
  const std::string network = set("NCCL_IB_DISABLE") || set("NCCL_NET") ? "NET/Socket" : "NET/IB";
  const std::string local = !set("NCCL_P2P_DISABLE") ? "P2P/CUMEM" : !set("NCCL_SHM_DISABLE") ? "SHM/direct" : network;
  const std::string inRack = set("NCCL_P2P_DISABLE") || set("NCCL_MNNVL_ENABLE") ? network : "P2P/MNNVL";
  const size_t count = spec.ranks.size();
  const bool oneWay = spec.workload.collectives == std::vector{Collective::Broadcast};
  std::vector<Edge> edges;
  for (size_t i = 0; i < (oneWay || count == 1 ? count - 1 : count); ++i) {
    const int from = spec.ranks[i];
    const int to = spec.ranks[(i + 1) % count];
    const auto share = [&](int ranks) { return from / ranks == to / ranks; };
    edges.push_back({from, to,
                     share(ranksPerHost_)                    ? local
                     : share(ranksPerHost_ * hosts_per_rack) ? inRack
                                                             : network});
  }
  return edges;
}

bool ModelCluster::meets(const ModelFault& fault, const TrialSpec& spec, const Edge& edge) const {
  const auto onHost = [&](int host) { return [=, this](int rank) { return rank / ranksPerHost_ == host; }; };
  const std::array ends{edge.from, edge.to};
  if (spec.ranks.size() < fault.min_ranks || !edge.transport.starts_with(fault.transport) ||
      (fault.link && fault.link != ends) || (fault.rank && std::ranges::count(ends, *fault.rank) == 0))
    return false;
  return std::ranges::all_of(fault.hosts, [&](int host) {
    return fault.neighbours || host == fault.hosts.front() ? std::ranges::any_of(ends, onHost(host))
                                                           : std::ranges::any_of(spec.ranks, onHost(host));
  });
}

std::optional<uint64_t> ModelCluster::strikesAt(const ModelFault& fault, const TrialSpec& spec,
                                                const std::vector<Edge>& edges) const {
  if (std::ranges::none_of(edges, [&](const Edge& edge) { return meets(fault, spec, edge); })) return std::nullopt;
  for (uint64_t bytes : spec.workload.sizes()) {
    if (bytes >= fault.min_bytes && (fault.proto.empty() || fault.proto == protoFor(spec, bytes))) return bytes;
  }
  return std::nullopt;
}

bool ModelCluster::exposedTo(const ModelFault& fault, const TrialSpec& spec) const {
  return strikesAt(fault, spec, edgesOf(spec)).has_value();
}

bool ModelCluster::exposed(const TrialSpec& spec) const {
  return std::ranges::any_of(
      faults_, [&](const ModelFault& fault) { return fault.effect != Outcome::Slow && exposedTo(fault, spec); });
}

/// A ring is as fast as its slowest connection. Each GPU of a host adds a port.
double ModelCluster::rateOf(const TrialSpec& spec, const std::vector<Edge>& edges) const {
  std::map<int, int> ranksOn;
  for (int rank : spec.ranks) ++ranksOn[rank / ranksPerHost_];
  double slowest = kNvlinkGbps;
  for (const Edge& edge : edges) {
    const int ports = std::min(ranksOn[edge.from / ranksPerHost_], ranksOn[edge.to / ranksPerHost_]);
    const double rate = edge.transport.starts_with("P2P") ? kNvlinkGbps
                        : edge.transport == "NET/IB"      ? ports * kPortGbits / 8
                                                          : kNvlinkGbps / 50;
    const bool slow = std::ranges::any_of(
        faults_, [&](const ModelFault& fault) { return fault.effect == Outcome::Slow && meets(fault, spec, edge); });
    slowest = std::min(slowest, slow ? rate / kSlowdown : rate);
  }
  return kEfficiency * slowest;
}

void ModelCluster::fail(Trial& trial, Outcome outcome, uint64_t bytes) {
  if (trial.incident && trial.incident->at.bytes <= bytes) return;
  const TrialSpec& spec = trial.spec;
  const Step at{.activity = Activity::Collective,
                .phase = Phase::Enqueued,
                .operation = bytes == spec.workload.min_bytes ? 1U : 2U,
                .collective = spec.workload.collectives.front(),
                .bytes = bytes};
  trial.outcome = outcome;
  trial.incident = {.outcome = outcome, .at = at, .groups = {{.step = at, .ranks = spec.ranks}}};
  if (outcome == Outcome::Crash)
    trial.incident->groups = {
        {.role = Role::Crashed, .step = at, .ranks = {spec.ranks[random_() % spec.ranks.size()]}}};
}

Trial ModelCluster::runOne(const TrialSpec& spec) {
  const std::vector<Edge> edges = edgesOf(spec);
  std::set<std::string> transports;
  for (const Edge& edge : edges) transports.insert(edge.transport);
  Trial trial{.spec = spec, .transports = {transports.begin(), transports.end()}, .round = rounds_};
  trial.networks = {transports.contains("NET/Socket") ? "Socket" : "IB"};
  for (const ModelFault& fault : faults_) {
    const auto bytes = fault.effect == Outcome::Slow ? std::nullopt : strikesAt(fault, spec, edges);
    if (bytes && std::bernoulli_distribution(fault.chance)(random_)) fail(trial, fault.effect, *bytes);
  }
  strikes_ += trial.incident ? 1 : 0;
  if (kill_chance > 0 && std::bernoulli_distribution(kill_chance)(random_)) {
    const std::vector<uint64_t> sizes = spec.workload.sizes();
    fail(trial, Outcome::Crash, sizes[random_() % sizes.size()]);
  }
  if (!trial.incident) trial.busbw = rateOf(spec, edges) * (1 - noise * std::uniform_real_distribution()(random_));
  return trial;
}

std::vector<Trial> ModelCluster::run(const std::vector<TrialSpec>& specs) {
  ++rounds_;
  std::vector<bool> taken(static_cast<size_t>(hosts_) * ranksPerHost_);
  std::vector<Trial> trials;
  for (const TrialSpec& spec : specs) {
    for (int rank : spec.ranks) {
      if (taken.at(rank)) throw Error(ErrorKind::Usage, "two trials of one round share a rank");
      taken[rank] = true;
    }
    trials.push_back(runOne(spec));
  }
  if (on_round) on_round(trials);
  return trials;
}

HostFacts ModelCluster::factsOf(int host) const {
  HostFacts facts{.name = hostName(host), .rdma = {.verbs_library = true, .verbs_devices = true, .peermem = true}};
  for (int gpu = 0; gpu < ranksPerHost_; ++gpu) {
    facts.gpus.push_back({.index = gpu,
                          .uuid = facts.name + "-" + std::to_string(gpu),
                          .pci = pciOf(gpu),
                          .nvlinks = {.active = 18, .to_switches = 18, .gbps = rated ? kNvlinkGbps : 0},
                          .nvlink_domain = hosts_per_rack > 1 ? std::to_string(host / hosts_per_rack) : ""});
    facts.rdma.ports.push_back(
        {.device = "mlx5_" + std::to_string(gpu), .state = "ACTIVE", .gbits = rated ? kPortGbits : 0});
  }
  return facts;
}

Evidence ModelCluster::afterFirstRun() {
  Evidence evidence;
  TrialSpec everyone;
  for (int rank = 0; rank < hosts_ * ranksPerHost_; ++rank) {
    const std::string host = hostName(rank / ranksPerHost_);
    const int local = rank % ranksPerHost_;
    evidence.ranks.push_back({.rank = rank,
                              .host = host,
                              .local_rank = local,
                              .identity = {.visible_gpus = ranksPerHost_,
                                           .gpu_uuid = host + "-" + std::to_string(local),
                                           .pci = pciOf(local),
                                           .nccl_version = 22707}});
    everyone.ranks.push_back(rank);
  }
  evidence.trials = {runOne(everyone)};
  return evidence;
}

Evidence ModelCluster::afterFirstFailure() {
  Evidence evidence = afterFirstRun();
  const TrialSpec everyone = evidence.trials[0].spec;
  if (!exposed(everyone)) throw Error(ErrorKind::Usage, "no fault strikes the whole job");
  // The search is not told of the runs that passed: it has to find out for itself that the fault is rare.
  while (!evidence.trials[0].incident) evidence.trials = {runOne(everyone)};
  return evidence;
}

Evidence ModelCluster::probe(int mostRounds) {
  Evidence evidence = afterFirstRun();
  for (int host = 0; host < hosts_; ++host) evidence.hosts.push_back(factsOf(host));
  evidence.plan = Plan{};
  evidence.stages = {{name(Stage::Preflight), Outcome::Pass},
                     {name(Stage::Init), Outcome::Pass},
                     {name(Stage::Collective), evidence.trials[0].outcome}};
  on_improved = [&](const SearchResult& result) { evidence.search = result; };
  on_round = [&](std::vector<Trial>& trials) {
    evidence.trials.insert(evidence.trials.end(), trials.begin(), trials.end());
    if (rounds_ >= mostRounds) throw BudgetSpent{};
  };
  try {
    repro::search(Evidence(evidence), *this);
  } catch (const BudgetSpent&) {
    evidence.early_end = {Interruption::Budget, "the budget ran out"};
  }
  on_improved = nullptr;
  on_round = nullptr;
  return evidence;
}

}  // namespace ncclprobe::benchmark
