#pragma once

#include <optional>
#include <string>

#include "simulator/nccl/call.hpp"
#include "simulator/nccl/mesh.hpp"

// What real NCCL says about its communicators, in its own grammar.
namespace ncclprobe::simulator {

void logNetwork(const Switches& switches);
void logShape(const Mesh& mesh, const void* handle);
void logConnections(const Mesh& mesh, const std::vector<Edge>& edges);
void logChoice(const Call& call);
/// Obeys NCCL_TOPO_DUMP_FILE and NCCL_TOPO_DUMP_FILE_RANK.
void dumpTopology(const Mesh& mesh);

/// Warns and throws as NCCL does when this transport fails; without one, as when the GPU itself does.
[[noreturn]] void failOn(std::optional<Transport> transport, const Address& peer);

}  // namespace ncclprobe::simulator
