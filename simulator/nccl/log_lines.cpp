#include "simulator/nccl/log_lines.hpp"

#include <algorithm>
#include <fstream>

#include "simulator/nccl/library.hpp"
#include "simulator/nccl/log.hpp"

namespace ncclprobe::simulator {
namespace {

const char* networkName(Transport network) { return network == Transport::Ib ? "IB" : "Socket"; }

std::string bridge(int bus, const std::string& inside) {
  return fmt::format("<pci busid=\"ffff:{:02x}:{:02x}.0\" class=\"0x060400\">\n{}</pci>\n", bus >> 5, bus & 31, inside);
}

std::string gpusAsXml(const Connections& connections) {
  std::map<int, std::map<int, std::string>> pcieSwitches;
  for (const int rank : connections.topology().localRanks(connections.rank())) {
    const int gpu = connections.topology().peer(rank).location.gpu;
    pcieSwitches[gpu / 4][gpu / 2] += fmt::format(
        "<pci busid=\"{}\" class=\"0x030200\" vendor=\"0x10de\" link_speed=\"16.0 GT/s PCIe\" link_width=\"16\">\n<gpu "
        "dev=\"{}\" sm=\"90\" rank=\"{}\" gdr=\"1\"/>\n</pci>\n",
        pciAddress(gpu), gpu, rank);
  }
  std::string xml;
  for (const auto& [outer, pairs] : pcieSwitches) {
    std::string inside;
    for (const auto& [inner, gpus] : pairs) inside += bridge(2 * inner + 1, gpus);
    xml += fmt::format("<cpu numaid=\"{}\" arch=\"x86_64\" vendor=\"Simulated\">\n{}</cpu>\n", outer,
                       bridge(2 * outer, inside));
  }
  return xml;
}

}  // namespace

void logNetwork(const TransportSettings& settings) {
  const Interface& interface = library().interface;
  const std::string where = interface.name + ":" + addressText(interface.address);
  if (settings.network == Transport::Ib) {
    info("INIT,NET", "NET/IB : Using [0]mlx5_0:1/IB [RO]; OOB {}", where);
  } else {
    info("INIT,NET", "NET/Socket : Using [0]{}", where);
  }
  info("INIT", "Using network {}", networkName(settings.network));
}

void logCommunicator(const Connections& connections, const void* handle) {
  const Topology& topology = connections.topology();
  const int rank = connections.rank();
  const std::vector<int>& local = topology.localRanks(rank);
  const auto localRank = std::ranges::find(local, rank) - local.begin();
  info("INIT", "NVLS multicast support is {}available on dev {}", connections.self().settings.nvls ? "" : "not ",
       connections.self().location.gpu);
  info("INIT", "comm {} rank {} nRanks {} nNodes {} localRanks {} localRank {} MNNVL 0", pointerText(handle), rank,
       topology.size(), topology.hosts(), local.size(), localRank);
  if (rank == 0) {
    std::string order;
    for (int step = 0; step < topology.size(); ++step) order += fmt::format(" {}", topology.ringNeighbour(0, step));
    info("INIT", "Channel 00/01 :{}", order);
  }
  const int nvlsChannels = topology.nvlsAt(rank) ? 1 : 0;
  if (nvlsChannels > 0) {
    info("INIT,NVLS", "NVLS comm {} headRank {} nHeads {} buffSize 1048576 nvlsPerRankSize 2097152 nvlsTotalSize {}",
         pointerText(handle), localRank, local.size(), local.size() << 21);
  }
  info("INIT", "1 coll channels, 0 collnet channels, {} nvls channels, 1 p2p channels, 1 p2p channels per peer",
       nvlsChannels);
}

void logConnection(const Connections& connections, const Edge& edge) {
  const Topology& topology = connections.topology();
  const TransportSettings& settings = connections.self().settings;
  const Transport transport = topology.transport(edge, connections.rank());
  const bool sends = edge.from == connections.rank();
  const bool direct = edge.graph == Graph::Direct;
  const std::string channel = direct ? "Channel 00/1 : " : "Channel 00/0 : ";
  const std::string ends = fmt::format("{}[{}] -> {}[{}]", edge.from, topology.peer(edge.from).location.gpu, edge.to,
                                       topology.peer(edge.to).location.gpu);
  if (transport == Transport::Ib || transport == Transport::Socket) {
    info("INIT,NET", "{}{}{} via NET/{}/0{}{}", channel, ends, sends ? " [send]" : " [receive]", networkName(transport),
         transport == Transport::Ib && settings.gdr ? "/GDRDMA" : "", direct ? "/Shared" : "");
  } else if (sends && transport == Transport::P2p) {
    info("INIT,P2P", "{}{} via P2P/{}", channel, ends, settings.cumem ? "CUMEM" : "IPC");
  } else if (sends && transport == Transport::Shm) {
    info("INIT,SHM", "Channel 00 : {} via SHM/direct/direct", ends);
  }
}

void logChoice(const Call& call) {
  constexpr std::array kAlgorithms{"TREE", "RING", "NVLS"};
  constexpr std::array kProtocols{"LL", "LL128", "SIMPLE"};
  info("TUNING", "{}: {} Bytes -> Algo {} proto {} channel{{Lo..Hi}}={{0..0}}", ncclName(call.function), call.bytes(),
       kAlgorithms.at(static_cast<size_t>(call.choice.graph)),
       kProtocols.at(static_cast<size_t>(call.choice.protocol)));
}

void dumpTopology(const Connections& connections) {
  const Environment& environment = library().environment;
  const auto path = textSetting(environment, "NCCL_TOPO_DUMP_FILE");
  if (!path || integerSetting(environment, "NCCL_TOPO_DUMP_FILE_RANK", 0) != connections.rank()) return;
  std::ofstream file(*path);
  file << "<system version=\"1\">\n" << gpusAsXml(connections) << "</system>\n";
  if (!file) info("INIT,GRAPH", "Unable to open {}, not dumping topology.", *path);
}

void failOn(std::optional<Transport> transport, const Address& peer, int card) {
  if (!transport) fail(ncclUnhandledCudaError, "enqueue.cc:1556", "Cuda failure 'unspecified launch failure'");
  switch (*transport) {
    case Transport::P2p:
      fail(ncclUnhandledCudaError, "transport/p2p.cc:277", "Cuda failure 101 'invalid device ordinal'");
    case Transport::Shm:
      fail(ncclSystemError, "misc/shmutils.cc:128",
           "Error while attaching to shared memory segment /dev/shm/nccl-XXXXXX (size 9637888), error: No such file or "
           "directory (2)");
    case Transport::Nvls:
      fail(ncclUnhandledCudaError, "transport/nvls.cc:284",
           "Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 1 'invalid argument'.");
    case Transport::Ib:
      fail(ncclRemoteError, "transport/net_ib.cc:2453",
           fmt::format("NET/IB: Got completion from peer {} with status=12 opcode=0 len=0 vendor err 129 (Send) hca {}",
                       addressText(peer), cardName(card)));
    case Transport::Socket:
      break;
  }
  fail(ncclRemoteError, "misc/socket.cc:45",
       fmt::format("socketProgressOpt: Call to recv from {} failed : Connection timed out", addressText(peer)));
}

}  // namespace ncclprobe::simulator
