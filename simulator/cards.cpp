#include "simulator/cards.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <memory>

#include "base/text.hpp"
#include "simulator/cluster/faults.hpp"

namespace ncclprobe::simulator {
namespace {

constexpr int kLidsForEachHost = 256;
constexpr int kVendorRetriesExceeded = 129;

class SimulatedCards {
 public:
  explicit SimulatedCards(ClusterView cluster) : cluster_(std::move(cluster)) {}

  FabricReply perform(const FabricRequest& request) {
    FabricReply reply;
    if (request.task == FabricTask::Open || request.task == FabricTask::GpuMemory) open(request, reply);
    if (request.task == FabricTask::Create) create(request, reply);
    if (request.task == FabricTask::Connect) routes_ = request.routes;
    if (request.task == FabricTask::Check) {
      for (size_t i = 0; i < created_.queue_pairs.size(); ++i) reply.writes.push_back(write(i));
    }
    if (request.task == FabricTask::Observe) reply.ports = observed_;
    if (request.task == FabricTask::GpuMemory) useGpuMemory(reply);
    return reply;
  }

 private:
  void open(const FabricRequest& request, FabricReply& reply) {
    // The modelled rate is not that of a recorded machine's ports, so such hosts say that they share a machine.
    reply.machine = cluster_.spec.machine.value_or(cluster_.host_name);
    numbers_.clear();
    for (const Nic& nic : request.ports) {
      numbers_.push_back(parseNumber<int>(nic.device.substr(nic.device.rfind('_') + 1)).value_or(0) % kMostCards);
      reply.ports.push_back({.mtu = kCardMtu});
    }
    observed_.assign(numbers_.size(), {});
  }

  void create(const FabricRequest& request, FabricReply& reply) {
    created_ = request;
    const bool refused = std::ranges::count(cluster_.spec.hosts_without_memlock, cluster_.location.host) > 0;
    reply.ports.resize(numbers_.size());
    for (const QueuePairSetup& setup : request.queue_pairs) {
      reply.addresses.emplace_back();
      if (refused) {
        reply.ports.at(setup.port).error = {ErrorKind::System, ENOMEM, systemError("ibv_reg_mr", ENOMEM).what()};
      } else {
        reply.addresses.back() = addressOf(reply.addresses.size() - 1);
      }
    }
  }

  [[nodiscard]] QueuePairAddress addressOf(size_t index) const {
    const QueuePairSetup& setup = created_.queue_pairs.at(index);
    return {.lid = cluster_.location.host * kLidsForEachHost + numbers_.at(setup.port),
            .gid = std::to_string(setup.gid_index),
            .seed = mix(created_.seed, index)};
  }

  [[nodiscard]] Transfer transferBetween(const QueuePairAddress& from, const QueuePairAddress& to) const {
    const auto locationOf = [](int lid) { return GpuLocation{.rank = -1, .host = lid / kLidsForEachHost}; };
    const auto cardsOf = [&](const QueuePairAddress& end) {
      return Cards{1U << end.lid % kLidsForEachHost, parseNumber<int>(end.gid).value_or(0)};
    };
    return {.stage = FaultStage::Fabric,
            .from = locationOf(from.lid),
            .to = locationOf(to.lid),
            .transport = Transport::Ib,
            .cards = {cardsOf(from), cardsOf(to)},
            .miscabled = cluster_.spec.miscabled};
  }

  /// Both ends draw the same faults. A recorded machine's cards have none.
  [[nodiscard]] std::vector<Fault> faultsOn(const Transfer& transfer, uint64_t seed) const {
    std::vector<Fault> faults = drawFaults(cluster_.spec, seed);
    std::erase_if(faults, [&](const Fault& fault) { return cluster_.spec.cards == 0 || !matches(fault, transfer); });
    return faults;
  }

  WriteResult write(size_t index) {
    const std::optional<Route>& route = routes_.at(index);
    if (!route) return {};
    const QueuePairAddress own = addressOf(index);
    Transfer transfer = transferBetween(own, route->remote);
    transfer.mtu = route->mtu;
    WriteResult result{.status = 0, .gbps = transportRate(Transport::Ib, cluster_.spec) / 1e9};
    for (const bool large : {false, true}) {
      transfer.bytes = large ? created_.bytes : kSmallWriteBytes;
      for (const Fault& fault : faultsOn(transfer, own.seed ^ route->remote.seed)) {
        const bool here = fault.host.value_or(cluster_.location.host) == cluster_.location.host;
        if (here) stopProcessOn(fault.effect);
        if (fault.effect == Effect::Corrupt) (large ? result.large_wrong : result.small_wrong) = true;
        if (fault.effect == Effect::Slow && large) result.gbps /= kSlowdown;
        if (fault.effect == Effect::Flap && here)
          observed_.at(created_.queue_pairs[index].port) = {.counters = {{"link_downed", 1}}, .went_down = true};
        if (losesData(fault.effect) || fault.effect == Effect::Error) result.status = kRetriesExceeded;
      }
      if (result.status != 0)
        return {.small_done = large, .status = result.status, .vendor_error = kVendorRetriesExceeded};
    }
    result.small_done = true;
    return result;
  }

  void useGpuMemory(FabricReply& reply) const {
    for (size_t i = 0; i < numbers_.size(); ++i) {
      const QueuePairAddress own{.lid = cluster_.location.host * kLidsForEachHost + numbers_[i], .gid = "-1"};
      Transfer transfer = transferBetween(own, own);
      transfer.bytes = kFullWriteBytes;
      transfer.gpu_memory = reply.ports[i].gpu_tested = true;
      const std::vector<Fault> faults = faultsOn(transfer, randomSeed());
      if (std::ranges::any_of(faults,
                              [](const Fault& fault) { return fault.gpu_memory && fault.effect != Effect::Slow; }))
        reply.ports[i].error = {.message =
                                    fmt::format("a write to GPU memory ends with status {}", kLocalProtectionError)};
    }
  }

  ClusterView cluster_;
  std::vector<int> numbers_;  ///< For each open port, the number in its card's name.
  std::vector<PortState> observed_;
  FabricRequest created_;
  std::vector<std::optional<Route>> routes_;
};

}  // namespace

Rdma rdmaOf(const Spec& spec, int host) {
  Rdma rdma{.verbs_library = spec.cards > 0, .verbs_devices = spec.cards > 0, .peermem = spec.cards > 0};
  for (int card = 0; card < spec.cards; ++card) {
    IbPort& port =
        rdma.ports.emplace_back(IbPort{.device = cardName(card),
                                       .pci = fmt::format("0000:{:02x}:00.0", 0xc0 + card),
                                       .roce = spec.roce,
                                       .state = "ACTIVE",
                                       .gbits = std::ceil(transportRate(Transport::Ib, spec) / 12.5e9) * 100});
    const std::string local = fmt::format("fe80::{:x}:{:x}", card, host + 1);
    const std::string routed =
        fmt::format("198.{}.{}.{}", 18 + card / 16, card % 16 * 16 + host / 250 % 16, host % 250 + 1);
    if (spec.roce) port.gids = {{0, false, local}, {1, true, local}, {2, false, routed}, {kUsualGid, true, routed}};
  }
  return rdma;
}

FabricTasks makeCards(const ClusterView& cluster) {
  return [cards = std::make_shared<SimulatedCards>(cluster)](const FabricRequest& request) {
    return cards->perform(request);
  };
}

}  // namespace ncclprobe::simulator
