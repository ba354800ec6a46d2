// NCCL pairs cards by their order on the PCI bus. A card that is down or hidden would shift that order, so a host is
// matched against the layout that most hosts have.
#include "repro/stages/fabric/rails.hpp"

#include <algorithm>
#include <set>

namespace ncclprobe::repro::rdma {
namespace {

/// A port of one host. The card is null if the port is inactive.
struct Slot {
  const IbPort* port = nullptr;
  Card* card = nullptr;
};
using Slots = std::vector<Slot>;

std::string layoutOf(const Slots& slots) {
  std::string layout;
  for (const Slot& slot : slots) layout += slot.port->pci + " " + slot.port->device + " ";
  return layout;
}

std::vector<size_t> activePlaces(const Slots& slots) {
  std::vector<size_t> places;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].card != nullptr) places.push_back(i);
  }
  return places;
}

/// Of the hosts with the commonest layout, it takes one with the most active ports.
const Slots& usualSlots(const std::vector<Slots>& hosts) {
  std::map<std::string, size_t> counts;
  for (const Slots& slots : hosts) counts[layoutOf(slots)] += slots.empty() ? 0 : 1;
  return *std::ranges::max_element(
      hosts, {}, [&](const Slots& slots) { return std::pair(counts[layoutOf(slots)], activePlaces(slots).size()); });
}

/// Gives the place of each of the host's active ports among the usual ones. A further port gets a place beyond them.
std::vector<size_t> matchPlaces(const Slots& own, const Slots& usual) {
  std::vector<size_t> places = activePlaces(own);
  if (layoutOf(own) == layoutOf(usual)) return places;
  if (places.size() == activePlaces(usual).size()) return activePlaces(usual);
  std::vector<std::optional<size_t>> matched(places.size());
  std::set<size_t> taken;
  const auto matchBy = [&](auto alike) {
    for (size_t i = 0; i < places.size(); ++i) {
      for (size_t place = 0; !matched[i] && place < usual.size() + own.size(); ++place) {
        if (alike(*own[places[i]].port, place < usual.size() ? usual[place] : Slot{}) && taken.insert(place).second)
          matched[i] = place;
      }
    }
  };
  for (const auto member : {&IbPort::pci, &IbPort::device}) {
    matchBy([&](const IbPort& port, Slot slot) {
      return slot.port != nullptr && !(port.*member).empty() && port.*member == slot.port->*member &&
             port.port == slot.port->port;
    });
  }
  matchBy([](const IbPort&, Slot slot) { return slot.card != nullptr || slot.port == nullptr; });
  for (size_t i = 0; i < places.size(); ++i) places[i] = matched[i].value_or(0);
  return places;
}

/// The job's network is the kind of rail that carries most in all. Much slower rails, and lesser ones of the other link
/// layer, are usually for storage and management.
void markSpareRails(std::vector<Card>& cards, int rails) {
  using Kind = std::pair<bool, double>;  // Whether it is RoCE, and its fastest port's rate.
  std::vector<Kind> kinds(rails);
  for (const Card& card : cards) {
    if (card.usable) kinds[card.result.rail] = std::max(kinds[card.result.rail], {card.port->roce, card.port->gbits});
  }
  const auto total = [&](const Kind& kind) {
    return kind.second * static_cast<double>(std::ranges::count(kinds, kind));
  };
  for (Card& card : cards) {
    if (!card.usable || card.named) continue;
    const Kind main = std::ranges::max(kinds, {}, total);
    const Kind own = kinds[card.result.rail];
    card.spare = total(own) < total(main) && (own.first != main.first || 2 * own.second <= main.second);
  }
}

}  // namespace

int assignRails(const std::vector<Host>& hosts, const std::vector<std::vector<ChosenPort>>& chosen,
                std::vector<Card>& cards) {
  for (Card& card : cards) card.result.rail = -1;
  int rails = 0;
  for (bool roce : {false, true}) {
    std::vector<Slots> slotsByHost(hosts.size());
    for (size_t host = 0; host < hosts.size(); ++host) {
      auto next = hosts[host].cards.begin();
      for (const ChosenPort& port : chosen[host]) {
        Card* card = port.port->active() ? &cards[*next++] : nullptr;
        if (port.port->roce == roce && (card == nullptr || card->usable))
          slotsByHost[host].push_back({port.port, card});
      }
    }
    if (slotsByHost.empty()) break;
    const Slots& usual = usualSlots(slotsByHost);
    std::map<size_t, std::vector<Card*>> cardsByPlace;
    for (const Slots& slots : slotsByHost) {
      const std::vector<size_t> own = activePlaces(slots);
      const std::vector<size_t> places = matchPlaces(slots, usual);
      for (size_t i = 0; i < own.size(); ++i) {
        cardsByPlace[places[i]].push_back(slots[own[i]].card);
        slots[own[i]].card->rail_guessed = layoutOf(slots) != layoutOf(usual);
      }
    }
    for (const auto& [place, onRail] : cardsByPlace) {
      for (Card* card : onRail) card->result.rail = rails;
      ++rails;
    }
  }
  markSpareRails(cards, rails);
  return rails;
}

}  // namespace ncclprobe::repro::rdma
