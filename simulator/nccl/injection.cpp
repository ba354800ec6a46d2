#include "simulator/nccl/injection.hpp"

#include <algorithm>
#include <thread>

#include "simulator/nccl/library.hpp"
#include "simulator/nccl/log_lines.hpp"

namespace ncclprobe::simulator {
namespace {

constexpr double kCallLatency = 8e-6;
constexpr Seconds kSlowInitDelay{1};
constexpr size_t kSmallestToNeedEqualBuffers = 64 << 10;

struct ActiveFault {
  Effect effect = Effect::Hang;
  std::optional<Transport> transport;
  Address peer;
  int card = 0;
};

/// The worst effects come first, so that a hang cannot hide a crash. A slow fault takes `delay`.
void applyFaults(const std::vector<ActiveFault>& active, const Waiter& waiter, Seconds delay) {
  for (const ActiveFault& fault : active) stopProcessOn(fault.effect);
  for (const ActiveFault& fault : active) {
    if (fault.effect == Effect::Error) failOn(fault.transport, fault.peer, fault.card);
  }
  if (std::ranges::any_of(active, losesData, &ActiveFault::effect)) waiter.hang();
  if (std::ranges::count(active, Effect::Slow, &ActiveFault::effect) > 0) std::this_thread::sleep_for(delay);
}

/// An edge from a rank to itself stays on its GPU.
Transfer transferOn(const Connections& connections, const Edge& edge, FaultStage stage) {
  const Topology& topology = connections.topology();
  Transfer transfer{.stage = stage,
                    .from = topology.peer(edge.from).location,
                    .to = topology.peer(edge.to).location,
                    .version = libraryVersion(),
                    .ranks = topology.size()};
  if (edge.from != edge.to) transfer.transport = topology.transport(edge, edge.from);
  if (transfer.transport != Transport::Ib) return transfer;
  transfer.cards = {topology.peer(edge.from).settings.cards, topology.peer(edge.to).settings.cards};
  for (const Peer* end : {&topology.peer(edge.from), &topology.peer(edge.to)}) {
    transfer.gpu_memory = transfer.gpu_memory || end->settings.gdr;
    if (end->settings.miscabled_card >= 0) transfer.miscabled = {end->location.host, end->settings.miscabled_card};
  }
  return transfer;
}

Transfer transferOf(const Connections& connections, const Edge& edge, const Call& call) {
  Transfer transfer = transferOn(connections, edge, FaultStage::Collective);
  transfer.bytes = call.bytes();
  if (!transfer.transport) return transfer;
  transfer.protocol = call.choice.protocol;
  if (edge.graph == Graph::Ring) transfer.algorithm = Algorithm::Ring;
  if (edge.graph == Graph::Tree) transfer.algorithm = Algorithm::Tree;
  return transfer;
}

ActiveFault activeOn(const Connections& connections, const Edge& edge, const Fault& fault, const Transfer& transfer) {
  return {fault.effect, transfer.transport,
          connections.topology().peer(edge.from == connections.rank() ? edge.to : edge.from).address,
          fault.nic.value_or(0)};
}

/// Gives the time that the call takes if this edge is its slowest.
double modelledSeconds(const Connections& connections, const Edge& edge, const Call& call) {
  const Topology& topology = connections.topology();
  auto traffic = static_cast<double>(call.bytes());
  if (edge.from == edge.to) return kCallLatency + traffic / kLocalRate;
  const double share = 1 - 1.0 / topology.size();
  if (call.function == Function::AllReduce) traffic *= 2 * share;
  if (splitsAmongRanks(call.function)) traffic *= share;
  const Transport transport = topology.transport(edge, edge.from);
  double rate = connections.self().settings.rates.at(static_cast<size_t>(transport));
  if (transport == Transport::Ib && !topology.peer(edge.from).settings.gdr) rate *= 0.75;
  if (call.choice.protocol == Protocol::Ll) rate *= 0.5;
  if (call.choice.protocol == Protocol::Ll128) rate *= 120.0 / 128;
  if (call.choice.graph == Graph::Tree) rate *= 0.8;
  return kCallLatency + traffic / rate;
}

bool buffersDiffer(const Topology& topology, const Edge& edge, const Call& call) {
  return !call.direct() && call.bytes() >= kSmallestToNeedEqualBuffers &&
         topology.peer(edge.from).settings.buffer_bytes != topology.peer(edge.to).settings.buffer_bytes;
}

}  // namespace

void injectBeforeBootstrap(const std::vector<Fault>& faults, const GpuLocation& location, int ranks) {
  const Transfer transfer{
      .stage = FaultStage::Init, .from = location, .to = location, .version = libraryVersion(), .ranks = ranks};
  std::vector<ActiveFault> active;
  for (const Fault& fault : faults) {
    if (matches(fault, transfer)) active.push_back({fault.effect});
  }
  applyFaults(active, Waiter(), kSlowInitDelay);
}

void injectAfterBootstrap(const std::vector<Fault>& faults, const Connections& connections) {
  std::vector<ActiveFault> active;
  for (const Graph graph : {Graph::Ring, Graph::Tree, Graph::Nvls}) {
    for (const Edge& edge : connections.topology().edges(graph)) {
      const Transfer transfer = transferOn(connections, edge, FaultStage::Init);
      for (const Fault& fault : faults) {
        if (matches(fault, transfer) && showsAt(fault, transfer, connections.self().location)) {
          active.push_back(activeOn(connections, edge, fault, transfer));
        }
      }
    }
  }
  applyFaults(active, connections.waiter(), kSlowInitDelay);
}

CallEffects injectIntoCall(const std::vector<Fault>& faults, const Connections& connections, const Call& call) {
  const int rank = connections.rank();
  std::vector<Edge> edges = call.edges(connections.topology(), rank);
  if (edges.empty()) edges.push_back({call.choice.graph, rank, rank});
  CallEffects effects;
  std::vector<ActiveFault> active;
  for (const Edge& edge : edges) {
    const Transfer transfer = transferOf(connections, edge, call);
    bool slow = false;
    bool corrupt = buffersDiffer(connections.topology(), edge, call);
    for (const Fault& fault : faults) {
      if (!matches(fault, transfer)) continue;
      slow |= fault.effect == Effect::Slow;
      corrupt |= fault.effect == Effect::Corrupt;
      const bool stuck = losesData(fault.effect) && (edge.from == rank || edge.to == rank);
      if (stuck || showsAt(fault, transfer, connections.self().location))
        active.push_back(activeOn(connections, edge, fault, transfer));
    }
    if (corrupt && edge.to == rank) effects.corrupt_senders.insert(edge.from);
    effects.seconds = std::max(effects.seconds, modelledSeconds(connections, edge, call) * (slow ? kSlowdown : 1));
  }
  applyFaults(active, connections.waiter(), slowTransferDelay(call.bytes()));
  return effects;
}

}  // namespace ncclprobe::simulator
