#include "repro/stages/fabric/cluster.hpp"

#include <fmt/core.h>

#include <algorithm>

#include <cerrno>
#include <set>
#include <utility>
#include "model/wording.hpp"

#include "base/text.hpp"
#include "repro/stages/fabric/rails.hpp"

namespace ncclprobe::repro::rdma {
namespace {

constexpr size_t kMostPathFaults = 512;
constexpr uint64_t kSeedsForEachHost = 256;

std::string describeStatus(const WriteResult& write) {
  if (write.status == kNoCompletion) return "never complete";
  const std::string vendor = write.vendor_error == 0 ? "" : fmt::format(", vendor error {}", write.vendor_error);
  return fmt::format("{} (status {}{})", write.status == kRetriesExceeded ? "get no answer" : "fail", write.status,
                     vendor);
}

/// A write counts as wrong only if its sender was told that it had arrived.
void judge(Connection& connection, const std::array<WriteResult, 2>& writes, uint64_t bytes) {
  for (size_t from : {0, 1}) {
    const WriteResult& received = writes.at(1 - from);
    const bool smallWrong = writes.at(from).small_done && received.small_wrong;
    if (!smallWrong && (writes.at(from).status != 0 || !received.large_wrong)) continue;
    connection.delivery = Delivery::Wrong;
    connection.detail = fmt::format("writes of {} are acknowledged, but arrive with wrong data",
                                    describeSize(smallWrong ? kSmallWriteBytes : bytes));
    return;
  }
  if (writes[0].status == 0 && writes[1].status == 0) {
    connection.delivery = Delivery::Arrived;
    connection.gbps = std::min(writes[0].gbps, writes[1].gbps);
    return;
  }
  const bool smallArrived = writes[0].small_done && writes[1].small_done;
  connection.delivery = smallArrived ? Delivery::LargeLost : Delivery::Lost;
  const auto telling = [](const WriteResult& write) {
    return std::tuple(write.status > 0 && write.status != kRetriesExceeded, write.status > 0, write.status != 0);
  };
  const WriteResult worst = std::ranges::max(writes, {}, telling);
  if (worst.status != kNoCompletion && worst.status != kRetriesExceeded) connection.loss = FabricFaultKind::Erring;
  const std::string how = describeStatus(worst);
  connection.detail = smallArrived ? fmt::format("writes of {} arrive, but those of {} {}",
                                                 describeSize(kSmallWriteBytes), formatSize(bytes), how)
                                   : "raw RDMA writes " + how;
}

}  // namespace

/// Where each end of a round's connections stands in its host's requests and replies.
struct Cluster::Plans {
  std::vector<std::array<size_t, 2>> places;
  std::map<size_t, FabricReply> created;
  std::map<size_t, FabricRequest> writes;
  std::vector<bool> connected;
};

Cluster::Cluster(const Evidence& evidence, AskHosts ask) : ask_(std::move(ask)) {
  std::map<std::string_view, const HostFacts*> factsByName;
  for (const HostFacts& facts : evidence.hosts) factsByName[facts.name] = &facts;
  for (const std::vector<int>& ranks : ranksByHost(evidence.ranks)) {
    Host host;
    for (int rank : ranks) host.ranks.push_back(findRank(evidence.ranks, rank));
    host.facts = factsByName[host.ranks.front()->host];
    if (host.facts == nullptr) continue;
    std::vector<ChosenPort> chosen = choosePorts(*host.facts, host.ranks);
    for (const ChosenPort& port : chosen) {
      if (!port.port->active()) continue;
      Card& card = cards.emplace_back(Card{port, hosts.size(), host.cards.size()});
      card.result = {.nic = {host.facts->name, port.port->device, port.port->port}, .gbits = port.port->gbits};
      if (port.port->roce) card.result.gid_index = port.gid_index;
      host.cards.push_back(cards.size() - 1);
    }
    if (host.cards.empty()) continue;
    hosts.push_back(std::move(host));
    chosen_.push_back(std::move(chosen));
  }
}

void Cluster::open() {
  std::map<size_t, FabricRequest> requests;
  for (const Card& card : cards) {
    requests[card.host].ports.push_back(card.result.nic);
    requests[card.host].relaxed_ordering = wantsRelaxedOrdering(*hosts[card.host].ranks.front());
  }
  std::set<std::string> machines;
  const auto replies = ask(std::move(requests), FabricTask::Open);
  for (const auto& [host, reply] : replies) {
    machines.insert(reply.machine);
    for (CardId id : hosts[host].cards) {
      Card& card = cards[id];
      const PortState& state = reply.ports.at(card.place);
      card.usable = !state.error;
      card.result.mtu = state.mtu;
      if (state.error) card.result.note = state.error->message;
    }
  }
  found.one_machine = machines.size() < replies.size();
  rails = assignRails(hosts, chosen_, cards);

  // A host without cards falls back to TCP, which the others do not answer.
  const auto usable = [&](CardId card) { return cards[card].usable; };
  if (std::ranges::none_of(cards, &Card::usable)) return;
  for (const Host& host : hosts) {
    if (host.silent || std::ranges::any_of(host.cards, usable)) continue;
    for (CardId card : host.cards)
      blame({.kind = FabricFaultKind::NoDevices, .detail = cards[card].result.note}, {card});
  }
}

void Cluster::run(Connections& connections, const RoundOptions& options) {
  if (connections.empty()) return;
  Plans plans;
  create(connections, options, plans);
  connect(connections, options, plans);
  std::map<size_t, FabricRequest> checks;
  for (const auto& [host, reply] : ask(std::move(plans.writes), FabricTask::Write)) checks[host] = {};
  const auto checked = ask(std::move(checks), FabricTask::Check);

  for (size_t i = 0; i < connections.size(); ++i) {
    Connection& connection = connections[i];
    const auto one = checked.find(cards[connection.ends[0]].host);
    const auto other = checked.find(cards[connection.ends[1]].host);
    // A worker that died or froze fails its partners' writes too, so both ends must have lived to the end.
    if (one == checked.end() || other == checked.end()) {
      connection.delivery = Delivery::Untested;
    } else if (plans.connected[i]) {
      judge(connection, {one->second.writes.at(plans.places[i][0]), other->second.writes.at(plans.places[i][1])},
            options.bytes);
    }
  }
}

void Cluster::create(const Connections& connections, const RoundOptions& options, Plans& plans) {
  std::map<size_t, FabricRequest> requests;
  for (const Connection& connection : connections) {
    std::array<size_t, 2>& places = plans.places.emplace_back();
    for (size_t end : {0, 1}) {
      const Card& card = cards[connection.ends.at(end)];
      std::vector<QueuePairSetup>& setups = requests[card.host].queue_pairs;
      places.at(end) = setups.size();
      setups.push_back({card.place, connection.gid_indices ? connection.gid_indices->at(end) : card.gid_index,
                        connection.default_class ? 0 : card.pkey_index});
    }
  }
  for (auto& [host, request] : requests) {
    request.bytes = options.bytes;
    request.seed = seed_ += kSeedsForEachHost;
  }
  plans.created = ask(std::move(requests), FabricTask::Create);
  for (const auto& [host, reply] : plans.created) {
    for (CardId card : hosts[host].cards) {
      if (const auto& error = reply.ports.at(cards[card].place).error) noteRefusal(card, *error);
    }
  }
}

void Cluster::connect(Connections& connections, const RoundOptions& options, Plans& plans) {
  const auto hostAt = [&](size_t i, size_t end) { return cards[connections[i].ends.at(end)].host; };
  const auto addressAt = [&](size_t i, size_t end) {
    const auto reply = plans.created.find(hostAt(i, end));
    return reply == plans.created.end() ? std::nullopt : reply->second.addresses.at(plans.places[i].at(end));
  };
  std::map<size_t, FabricRequest> requests;
  for (size_t i = 0; i < connections.size(); ++i) {
    const std::array addresses{addressAt(i, 0), addressAt(i, 1)};
    plans.connected.push_back(addresses[0] && addresses[1]);
    for (size_t end : {0, 1}) {
      FabricRequest& request = requests[hostAt(i, end)];
      request.patient = options.patient;
      std::optional<Route>& route = request.routes.emplace_back();
      const auto& remote = addresses.at(1 - end);
      if (!plans.connected[i] || !remote) continue;
      const Card& card = cards[connections[i].ends.at(end)];
      route = {*remote, mtuOf(connections[i]), card.service_level, card.traffic_class};
      if (connections[i].default_class) route->service_level = route->traffic_class = 0;
    }
  }
  const auto replies = ask(std::move(requests), FabricTask::Connect);
  for (const auto& [host, reply] : replies) plans.writes[host].seconds = options.seconds;
  for (size_t i = 0; i < connections.size(); ++i) {
    for (size_t end : {0, 1}) {
      const auto reply = replies.find(hostAt(i, end));
      if (reply != replies.end() && !reply->second.refused.contains(plans.places[i].at(end))) continue;
      plans.connected[i] = false;
      plans.writes[hostAt(i, 1 - end)].idle.push_back(plans.places[i].at(1 - end));
      if (reply == replies.end()) continue;
      connections[i].delivery = Delivery::Lost;
      connections[i].loss = FabricFaultKind::Unrouted;
      connections[i].detail = reply->second.refused.at(plans.places[i].at(end));
    }
  }
}

void Cluster::noteRefusal(CardId card, const WorkError& error) {
  if (!cards[card].usable) return;
  const bool memory = error.code == ENOMEM || error.code == EPERM || error.code == EAGAIN;
  cards[card].result.note = error.message;
  blame({.kind = memory ? FabricFaultKind::LockedMemory : FabricFaultKind::Unusable, .detail = error.message}, {card});
}

void Cluster::observe() {
  std::map<size_t, FabricRequest> requests;
  for (size_t host = 0; host < hosts.size(); ++host) requests[host] = {};
  for (const auto& [host, reply] : ask(std::move(requests), FabricTask::Observe)) {
    for (CardId id : hosts[host].cards) {
      const PortState& state = reply.ports.at(cards[id].place);
      cards[id].result.counters = state.counters;
      cards[id].result.events = state.events;
      cards[id].went_down = state.went_down;
    }
  }
}

std::map<size_t, FabricReply> Cluster::ask(std::map<size_t, FabricRequest>&& requests, FabricTask task) {
  std::map<int, FabricRequest> byRank;
  for (auto& [host, request] : requests) {
    request.task = task;
    if (!hosts[host].silent) byRank[hosts[host].ranks.front()->rank] = std::move(request);
  }
  std::map<int, FabricReply> answers = ask_(byRank);
  std::map<size_t, FabricReply> replies;
  for (const auto& [host, request] : requests) {
    if (const auto answer = answers.find(hosts[host].ranks.front()->rank); answer != answers.end()) {
      replies[host] = std::move(answer->second);
    } else if (!std::exchange(hosts[host].silent, true)) {
      found.silent_hosts.push_back(hosts[host].facts->name);
      for (CardId card : hosts[host].cards) cards[card].usable = false;
    }
  }
  return replies;
}

void Cluster::blame(FabricFault fault, const std::vector<CardId>& culprits) {
  using enum FabricFaultKind;
  const bool ofPath = fault.extent == Extent::Path;
  if (ofPath && found.faults.size() >= kMostPathFaults) {
    found.faults_left_out += stopsTraffic(fault) ? 1 : 0;
    return;
  }
  for (CardId id : culprits) {
    Card& card = cards[id];
    fault.nics.push_back(card.result.nic);
    fault.spare = fault.spare || card.spare;
    if (ofPath || fault.kind == Noisy || fault.kind == Transient || fault.kind == GpuMemory) continue;
    card.usable = card.usable && fault.kind == Slow;
    card.result.outcome = fault.kind == Slow         ? Outcome::Slow
                          : fault.kind == Corrupting ? Outcome::Corrupt
                                                     : Outcome::Error;
  }
  found.faults.push_back(std::move(fault));
}

std::vector<CardId> Cluster::usableOn(int rail) const {
  std::vector<CardId> usable;
  for (CardId card = 0; card < cards.size(); ++card) {
    if (cards[card].usable && railOf(card) == rail) usable.push_back(card);
  }
  return usable;
}

int Cluster::mtuOf(const Connection& connection) const {
  if (connection.mtu > 0) return connection.mtu;
  return std::min(cards[connection.ends[0]].result.mtu, cards[connection.ends[1]].result.mtu);
}

FabricResult Cluster::result() const {
  FabricResult result = found;
  for (const Card& card : cards) {
    CardResult& added = result.cards.emplace_back(card.result);
    if (added.outcome == Outcome::NotApplicable && added.partners > 0) added.outcome = Outcome::Pass;
    if (added.outcome != Outcome::NotApplicable || !added.note.empty()) continue;
    added.note = hosts[card.host].silent ? "its worker stopped" : "no working card on another host matches it";
  }
  return result;
}

}  // namespace ncclprobe::repro::rdma
