#pragma once

#include <vector>

#include "simulator/nccl/socket.hpp"
#include "simulator/nccl/topology.hpp"

namespace ncclprobe::simulator {

/// The contents of an ncclUniqueId.
struct Rendezvous {
  uint64_t hash = 0;
  Address root;
};

/// Starts a thread that serves one communicator's check-in.
Rendezvous openRendezvous();
/// Returns all ranks' details, once every one has checked in.
std::vector<Peer> checkIn(const Rendezvous& rendezvous, int rank, int ranks, const Peer& self, const Waiter& waiter);

}  // namespace ncclprobe::simulator
