#include "simulator/nccl/communicator.hpp"

#include <algorithm>
#include <fstream>
#include <functional>
#include <mutex>

#include "simulator/nccl/injection.hpp"
#include "simulator/nccl/library.hpp"
#include "simulator/nccl/log.hpp"
#include "simulator/nccl/log_lines.hpp"

namespace ncclprobe::simulator {
namespace {

std::string describe(const void* handle, int rank, int ranks, int gpu) {
  return fmt::format(" comm {} rank {} nranks {} cudaDev {} nvmlDev {} busId {:x}", pointerText(handle), rank, ranks,
                     gpu, gpu, busId(gpu));
}

/// Of NCCL_GRAPH_FILE, it reads only which GPUs the graphs name. Each must be among this host's ranks.
void checkGraphFile(const Connections& connections) {
  const auto path = textSetting(library().environment, "NCCL_GRAPH_FILE");
  if (!path) return;
  std::ifstream file(*path);
  if (!file) fail(ncclSystemError, "graph/xml.cc:1053", "Could not open XML graph file " + *path);
  const Topology& topology = connections.topology();
  for (std::string tag, attribute; file >> tag;) {
    if (!tag.ends_with("<gpu") || !(file >> attribute)) continue;
    const auto named = [&](int rank) {
      return attribute.starts_with(fmt::format("dev=\"{}\"", topology.peer(rank).location.gpu));
    };
    if (std::ranges::none_of(topology.localRanks(connections.rank()), named))
      fail(ncclSystemError, "graph/search.cc:804", "XML Import Channel : " + attribute + " not found.");
  }
}

void checkVersions(const Connections& connections) {
  for (int rank = 0; rank < connections.topology().size(); ++rank) {
    const int version = connections.topology().peer(rank).version;
    if (version == connections.self().version) continue;
    fail(ncclInvalidUsage, "init.cc:735",
         fmt::format("Mismatched NCCL version detected : rank {} version {} rank {} version {}", rank, version,
                     connections.rank(), connections.self().version));
  }
}

/// One rank's arguments to ncclCommSplit.
struct SplitRequest {
  int color = 0;
  int key = 0;
  int parent_rank = 0;
  Peer peer;
};

}  // namespace

Communicator::Communicator(Spec spec, uint64_t hash, int rank, std::vector<Peer> peers, Listener listener)
    : spec_(std::move(spec)),
      faults_(drawFaults(spec_, hash)),
      tuning_(library().environment),
      connections_(hash, rank, Topology(std::move(peers)), std::move(listener)) {}

std::shared_ptr<Communicator> Communicator::join(const BootstrapHandle& bootstrap, int rank, int ranks,
                                                 const void* handle) {
  const Environment& environment = library().environment;
  const ClusterView cluster = readClusterView(environment, {rank, ranks, rank, ranks});
  setLogPrefix(cluster.host_name, cluster.location.gpu);
  injectBeforeBootstrap(drawFaults(cluster.spec, bootstrap.hash), cluster.location, ranks);

  Listener listener;
  const Peer self{cluster.location, hashText(textSetting(environment, "NCCL_HOSTID").value_or(cluster.host_name)),
                  libraryVersion(), readTransportSettings(environment, cluster.spec, cluster.location.host),
                  listener.address()};
  logNetwork(self.settings);
  const std::string title = fmt::format("ncclCommInitRank{} commId 0x{:x}",
                                        describe(handle, rank, ranks, cluster.location.gpu), bootstrap.hash);
  info("INIT", "{} - Init START", title);
  auto communicator = std::make_shared<Communicator>(cluster.spec, bootstrap.hash, rank,
                                                     checkIn(bootstrap, rank, ranks, self), std::move(listener));
  communicator->finishInit(handle);
  info("INIT", "{} - Init COMPLETE", title);
  return communicator;
}

std::shared_ptr<Communicator> Communicator::split(int color, int key, const void* handle) {
  Listener listener;
  SplitRequest mine{color, key, rank(), connections_.self()};
  mine.peer.address = listener.address();
  std::vector<SplitRequest> members = connections_.gather(mine);
  const uint64_t childHash = mix(mix(hash(), ++splits_), color);
  if (color == NCCL_SPLIT_NOCOLOR) return nullptr;

  std::erase_if(members, [color](const SplitRequest& other) { return other.color != color; });
  std::ranges::sort(members, {}, [](const SplitRequest& member) { return std::pair(member.key, member.parent_rank); });
  std::vector<Peer> peers(members.size());
  std::ranges::transform(members, peers.begin(), &SplitRequest::peer);
  const auto childRank =
      static_cast<int>(std::ranges::find(members, rank(), &SplitRequest::parent_rank) - members.begin());
  auto child = std::make_shared<Communicator>(spec_, childHash, childRank, std::move(peers), std::move(listener));
  const std::string title = fmt::format("ncclCommSplit{} splitCount {} color {} key {}",
                                        describe(handle, childRank, child->size(), gpu()), splits_, color, key);
  info("INIT", "{} - Init START", title);
  child->finishInit(handle);
  info("INIT", "{} - Init COMPLETE", title);
  return child;
}

void Communicator::finishInit(const void* handle) {
  const Topology& topology = connections_.topology();
  checkVersions(connections_);
  connections_.gather(0);
  dumpTopology(connections_);
  checkGraphFile(connections_);
  logCommunicator(connections_, handle);
  try {
    injectAfterBootstrap(faults_, connections_);
  } catch (const Error&) {
    // Real NCCL keeps a failed communicator's sockets, so the other ranks wait instead of seeing it go.
    static auto& failed = *new std::vector<std::shared_ptr<Communicator>>;
    static std::mutex guard;
    const std::scoped_lock lock(guard);
    failed.push_back(shared_from_this());
    throw;
  }
  if (!std::ranges::all_of(topology.peers(), [](const Peer& peer) { return peer.settings.lazy; })) {
    connect(topology.edges(Graph::Ring));
    connect(topology.edges(Graph::Tree));
  }
  connections_.gather(0);
}

void Communicator::connect(const std::vector<Edge>& edges) {
  const Topology& topology = connections_.topology();
  const std::vector<Edge> made = connections_.connect(edges);
  for (const Edge& edge : made) logConnection(connections_, edge);
  for (const Edge& edge : made) {
    // Ends whose settings choose different transports never finish connecting.
    if (topology.transport(edge, edge.from) != topology.transport(edge, edge.to)) connections_.waiter().hang();
  }
  if (std::ranges::count(made, Graph::Ring, &Edge::graph) > 0) info("INIT", "Connected all rings");
  if (std::ranges::count(made, Graph::Tree, &Edge::graph) > 0) info("INIT", "Connected all trees");
}

void Communicator::prepare(std::vector<Call>& calls) {
  requireWorking();
  const Topology& topology = connections_.topology();
  std::vector<Edge> edges;
  for (Call& call : calls) {
    if (size() == 1) break;
    call.choice = tuning_.choose(call.function, call.bytes(), topology.hosts(), topology.nvls());
    if (rank() == 0 && !call.direct()) logChoice(call);
    const auto needed = call.direct() ? call.edges(topology, rank()) : topology.edges(call.choice.graph);
    edges.insert(edges.end(), needed.begin(), needed.end());
  }
  connect(edges);
}

void Communicator::launch(std::vector<Call> calls, const StreamHook* stream) {
  using Job = std::function<double()>;
  ++launches_;
  ++pending_;
  Job job = [self = shared_from_this(), calls = std::move(calls), stream] {
    const double seconds = self->run(calls, stream != nullptr);
    --self->pending_;
    self->pending_.notify_all();
    return seconds;
  };
  if (stream != nullptr) {
    const auto work = [](void* argument) { return (*std::unique_ptr<Job>(static_cast<Job*>(argument)))(); };
    stream->enqueue(stream->context, work, std::make_unique<Job>(std::move(job)).release());
    return;
  }
  job();
  requireWorking();
}

void Communicator::requireWorking() const {
  if (asyncError_ != ncclSuccess) throw Error(ErrorKind::Nccl, "the communicator has failed", asyncError_);
}

double Communicator::run(const std::vector<Call>& calls, bool onStream) noexcept {
  try {
    if (asyncError_ == ncclSuccess) return runCalls(connections_, faults_, calls);
  } catch (...) {
    asyncError_ = currentFailure();
  }
  try {
    // A kernel knows nothing of the error, and spins on.
    if (onStream) connections_.waiter().hang();
  } catch (const Error&) {
    // The communicator was aborted.
  }
  return 0;
}

void Communicator::drain() {
  for (int pending = pending_; pending != 0; pending = pending_) pending_.wait(pending);
}

ncclResult_t currentFailure() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Nccl) return static_cast<ncclResult_t>(error.code());
    warn("init.cc:1", error.what());
    return error.kind() == ErrorKind::Usage ? ncclInvalidUsage : ncclSystemError;
  } catch (const boost::system::system_error& error) {
    warn("misc/socket.cc:1", "A socket call failed : " + error.code().message());
    return ncclSystemError;
  } catch (const std::exception& error) {
    warn("init.cc:1", error.what());
    return ncclInternalError;
  }
}

}  // namespace ncclprobe::simulator
