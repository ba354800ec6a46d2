#include "simulator/nccl/injection.hpp"

#include <algorithm>
#include <thread>

#include "simulator/nccl/library.hpp"
#include "simulator/nccl/messages.hpp"

namespace ncclprobe::simulator {
namespace {

constexpr double kCallLatency = 8e-6;
constexpr size_t kSmallestToNeedEqualBuffers = 64 << 10;

struct Hit {
  Effect effect = Effect::Hang;
  std::optional<Transport> transport;
  Address peer;
};

/// The gravest first, so that a hang cannot hide a crash.
void suffer(const std::vector<Hit>& hits, const Waiter& waiter) {
  for (const Hit& hit : hits) stopProcessOn(hit.effect);
  for (const Hit& hit : hits) {
    if (hit.effect == Effect::Error) failOn(hit.transport, hit.peer);
  }
  if (std::ranges::count(hits, Effect::Hang, &Hit::effect) > 0) waiter.hang();
}

void sufferInInit(const std::vector<Hit>& hits, const Waiter& waiter) {
  suffer(hits, waiter);
  if (std::ranges::count(hits, Effect::Slow, &Hit::effect) > 0) std::this_thread::sleep_for(std::chrono::seconds(1));
}

/// An edge from a rank to itself stays on its GPU.
Movement movementOn(const Mesh& mesh, const Edge& edge, Phase stage) {
  const Topology& topology = mesh.topology();
  Movement movement{.stage = stage,
                    .from = topology.peer(edge.from).seat,
                    .to = topology.peer(edge.to).seat,
                    .version = libraryVersion(),
                    .ranks = topology.size()};
  if (edge.from != edge.to) movement.transport = topology.transport(edge, edge.from);
  return movement;
}

Movement movementOf(const Mesh& mesh, const Edge& edge, const Call& call) {
  Movement movement = movementOn(mesh, edge, Phase::Collective);
  movement.bytes = call.bytes();
  if (!movement.transport) return movement;
  movement.protocol = call.choice.protocol;
  if (edge.graph == Graph::Ring) movement.algorithm = Algorithm::Ring;
  if (edge.graph == Graph::Tree) movement.algorithm = Algorithm::Tree;
  return movement;
}

Hit hitOn(const Mesh& mesh, const Edge& edge, const Fault& fault, const Movement& movement) {
  return {fault.effect, movement.transport,
          mesh.topology().peer(edge.from == mesh.rank() ? edge.to : edge.from).address};
}

/// The time of a call whose pace this edge sets.
double modelledSeconds(const Mesh& mesh, const Edge& edge, const Call& call) {
  const Topology& topology = mesh.topology();
  auto traffic = static_cast<double>(call.bytes());
  if (edge.from == edge.to) return kCallLatency + traffic / kLocalRate;
  const double share = 1 - 1.0 / topology.size();
  if (call.function == Function::AllReduce) traffic *= 2 * share;
  if (call.function == Function::AllGather || call.function == Function::ReduceScatter) traffic *= share;
  const Transport transport = topology.transport(edge, edge.from);
  double rate = transportRate(transport);
  if (transport == Transport::Ib && !topology.peer(edge.from).switches.gdr) rate *= 0.75;
  if (call.choice.protocol == Protocol::Ll) rate *= 0.5;
  if (call.choice.protocol == Protocol::Ll128) rate *= 120.0 / 128;
  if (call.choice.graph == Graph::Tree) rate *= 0.8;
  return kCallLatency + traffic / rate;
}

bool buffersDiffer(const Topology& topology, const Edge& edge, const Call& call) {
  return !call.direct() && call.bytes() >= kSmallestToNeedEqualBuffers &&
         topology.peer(edge.from).switches.buffer_bytes != topology.peer(edge.to).switches.buffer_bytes;
}

}  // namespace

void injectBeforeBootstrap(const std::vector<Fault>& faults, const Seat& seat, int ranks) {
  const Movement movement{.stage = Phase::Init, .from = seat, .to = seat, .version = libraryVersion(), .ranks = ranks};
  std::vector<Hit> hits;
  for (const Fault& fault : faults) {
    if (matches(fault, movement)) hits.push_back({fault.effect});
  }
  sufferInInit(hits, Waiter());
}

void injectAfterBootstrap(const std::vector<Fault>& faults, const Mesh& mesh) {
  std::vector<Hit> hits;
  for (const Graph graph : {Graph::Ring, Graph::Tree, Graph::Nvls}) {
    for (const Edge& edge : mesh.topology().edges(graph)) {
      const Movement movement = movementOn(mesh, edge, Phase::Init);
      for (const Fault& fault : faults) {
        if (matches(fault, movement) && strikesAt(fault, movement, mesh.self().seat)) {
          hits.push_back(hitOn(mesh, edge, fault, movement));
        }
      }
    }
  }
  sufferInInit(hits, mesh.waiter());
}

Damage injectIntoCall(const std::vector<Fault>& faults, const Mesh& mesh, const Call& call) {
  const int rank = mesh.rank();
  std::vector<Edge> edges = call.edges(mesh.topology(), rank);
  if (edges.empty()) edges.push_back({call.choice.graph, rank, rank});
  Damage damage;
  std::vector<Hit> hits;
  for (const Edge& edge : edges) {
    const Movement movement = movementOf(mesh, edge, call);
    bool slow = false;
    bool corrupt = buffersDiffer(mesh.topology(), edge, call);
    for (const Fault& fault : faults) {
      if (!matches(fault, movement)) continue;
      slow |= fault.effect == Effect::Slow;
      corrupt |= fault.effect == Effect::Corrupt;
      const bool stuck = fault.effect == Effect::Hang && (edge.from == rank || edge.to == rank);
      if (stuck || strikesAt(fault, movement, mesh.self().seat)) hits.push_back(hitOn(mesh, edge, fault, movement));
    }
    if (corrupt && edge.to == rank) damage.corrupt_senders.insert(edge.from);
    damage.seconds = std::max(damage.seconds, modelledSeconds(mesh, edge, call) * (slow ? kSlowdown : 1));
  }
  suffer(hits, mesh.waiter());
  if (std::ranges::count(hits, Effect::Slow, &Hit::effect) > 0) dawdle(call.bytes());
  return damage;
}

}  // namespace ncclprobe::simulator
