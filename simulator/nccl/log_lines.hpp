#pragma once

#include <optional>

#include "simulator/nccl/call.hpp"

// Writes the lines that real NCCL logs about its communicators.
namespace ncclprobe::simulator {

void logNetwork(const TransportSettings& settings);
void logCommunicator(const Connections& connections, const void* handle);
void logConnection(const Connections& connections, const Edge& edge);
void logChoice(const Call& call);
/// Obeys NCCL_TOPO_DUMP_FILE and NCCL_TOPO_DUMP_FILE_RANK.
void dumpTopology(const Connections& connections);

/// Warns and throws as NCCL does when this transport fails or, if there is none, when the GPU itself fails.
[[noreturn]] void failOn(std::optional<Transport> transport, const Address& peer, int card = 0);

}  // namespace ncclprobe::simulator
