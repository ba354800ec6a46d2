#include "repro/stages/fabric/gpu_direct.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"

namespace ncclprobe::repro::rdma {
namespace {

struct Pairing {
  std::vector<CardId> cards;
  bool guessed = false;  ///< The PCI tree does not show that NCCL would use them so.
};

/// By default NCCL uses GPU memory with the cards behind the GPU's PCIe switches. A virtual machine hides those, and
/// describes them in a topology file instead.
Pairing cardsOfGpu(const Cluster& cluster, const Host& host, const RankFacts& rank) {
  const std::string level = lowerCase(rank.setting("NCCL_NET_GDR_LEVEL").value_or(""));
  if (level == "loc" || level == "0") return {};
  std::vector<CardId> working = host.cards;
  std::erase_if(working, [&](CardId id) {
    const Card& card = cluster.cards[id];
    return !card.usable || card.spare || card.result.partners == 0 ||
           !passesFilter(card.port->device, rank.setting("NCCL_IB_HCA").value_or(""), card.port->port);
  });
  std::vector<const PciDevice*> bridges = host.facts->bridgesAbove(rank.identity.pci);
  // One switch is two bridges: the port that leads to the GPU, and the one that leads up.
  if (level == "pix" || level == "1") bridges.resize(std::min<size_t>(bridges.size(), 2));
  for (const PciDevice* bridge : bridges) {
    std::vector<CardId> near;
    std::ranges::copy_if(working, std::back_inserter(near), [&](CardId id) {
      return std::ranges::count(host.facts->bridgesAbove(cluster.cards[id].port->pci), bridge) > 0;
    });
    if (!near.empty()) return {near};
  }
  const bool far = level == "phb" || level == "sys" || parseNumber<int>(level).value_or(0) >= 3;
  if (working.empty() || (!far && !rank.setting("NCCL_TOPO_FILE") && !host.facts->pci.empty())) return {};
  return {{working[rank.local_rank * working.size() / host.ranks.size() % working.size()]}, !far};
}

}  // namespace

void testGpuDirect(Cluster& cluster, const AskHosts& askRanks) {
  std::map<int, Pairing> pairings;
  std::map<int, FabricRequest> requests;
  for (const Host& host : cluster.hosts) {
    for (const RankFacts* rank : host.ranks) {
      const Pairing& pairing = pairings[rank->rank] = cardsOfGpu(cluster, host, *rank);
      if (pairing.cards.empty()) continue;
      FabricRequest& request =
          requests[rank->rank] = {.task = FabricTask::GpuMemory,
                                  .relaxed_ordering = wantsRelaxedOrdering(*rank),
                                  .gpu_direct = {rank->setting("NCCL_DMABUF_ENABLE") != "0", host.facts->rdma.peermem,
                                                 rank->setting("NCCL_NET_GDR_READ") != "0"},
                                  .seed = static_cast<uint64_t>(rank->rank) << 8};
      for (CardId id : pairing.cards) {
        request.ports.push_back(cluster.cards[id].result.nic);
        request.queue_pairs.push_back({0, cluster.cards[id].gid_index, cluster.cards[id].pkey_index});
      }
    }
  }
  if (requests.empty()) return;
  for (const auto& [rank, reply] : askRanks(requests)) {
    const Pairing& pairing = pairings.at(rank);
    for (size_t i = 0; i < pairing.cards.size(); ++i) {
      const PortState& state = reply.ports.at(i);
      std::optional<bool>& works = cluster.cards[pairing.cards[i]].result.gpu_memory;
      if (!state.gpu_tested || works == false) continue;
      works = !state.error;
      if (!state.error) continue;
      cluster.blame({.kind = FabricFaultKind::GpuMemory,
                     .detail = fmt::format("with the GPU of rank {}, {}", rank, state.error->message),
                     .spare = pairing.guessed},
                    {pairing.cards[i]});
    }
  }
}

}  // namespace ncclprobe::repro::rdma
