#include "simulator/nccl/rendezvous.hpp"

#include <map>
#include <thread>

#include "simulator/nccl/log.hpp"
#include "simulator/world/hash.hpp"

namespace ncclprobe::simulator {
namespace {

struct Arrival {
  uint64_t hash = 0;
  int rank = 0;
  int ranks = 0;
  Peer peer;
};

void serve(const Listener& listener, uint64_t hash) {
  const Waiter waiter;
  std::vector<Peer> peers;
  std::map<int, Socket> sockets;
  while (peers.empty() || sockets.size() < peers.size()) {
    Socket socket = listener.accept(waiter);
    const auto arrival = socket.receiveValue<Arrival>(waiter);
    if (arrival.hash != hash) continue;
    if (peers.empty()) peers.resize(arrival.ranks);
    if (std::ssize(peers) != arrival.ranks) {
      warn("bootstrap.cc:312",
           compose("Bootstrap Root : mismatch in rank count from procs ", peers.size(), " : ", arrival.ranks));
      waiter.hang();
    }
    if (sockets.contains(arrival.rank)) {
      warn("bootstrap.cc:319",
           compose("Bootstrap Root : rank ", arrival.rank, " of ", arrival.ranks, " ranks has already checked in"));
      waiter.hang();
    }
    peers.at(arrival.rank) = arrival.peer;
    sockets.emplace(arrival.rank, std::move(socket));
  }
  for (const auto& [rank, socket] : sockets) socket.send(std::as_bytes(std::span(peers)), waiter);
}

}  // namespace

Rendezvous openRendezvous() {
  Listener listener;
  const Rendezvous rendezvous{randomSeed(), listener.address()};
  std::thread([listener = std::move(listener), hash = rendezvous.hash] {
    try {
      serve(listener, hash);
    } catch (const std::exception& error) {
      info("INIT,BOOTSTRAP", "Bootstrap Root : stopped: ", error.what());
    }
  }).detach();
  return rendezvous;
}

std::vector<Peer> checkIn(const Rendezvous& rendezvous, int rank, int ranks, const Peer& self, const Waiter& waiter) {
  const Socket root = Socket::dial(rendezvous.root, waiter);
  root.sendValue(Arrival{rendezvous.hash, rank, ranks, self}, waiter);
  std::vector<Peer> peers(ranks);
  root.receive(std::as_writable_bytes(std::span(peers)), waiter);
  return peers;
}

}  // namespace ncclprobe::simulator
