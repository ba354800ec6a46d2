// The network operations of NCCL's proxy thread. The numbers here are macros in NCCL, which DWARF does not hold.
#include <algorithm>

#include "evidence/live/nccl_tables.hpp"

namespace ncclprobe::evidence {
namespace {

constexpr int kNetTransport = 2;
enum Protocol : int { kLowLatency = 0, kLowLatency128 = 1 };
enum Algorithm : int { kTree = 0, kRing = 1 };
constexpr size_t kMostOperations = 1 << 13;

std::string deviceName(TypedMemory& memory, const std::string& network, uint64_t index) {
  constexpr size_t kLongestName = 128;
  if (network != "IB" && network != "Socket") return "";
  const auto table = memory.layout().variables.find(network == "IB" ? "ncclIbMergedDevs" : "ncclNetSocketDevs");
  if (table == memory.layout().variables.end()) return "";
  const StructView first(memory, network == "IB" ? "ncclIbMergedDev" : "ncclNetSocketDev", table->second.address);
  if (!first.has("devName") || first[index].address() - first.address() >= table->second.size) return "";
  return memory.text(first[index].addressOf("devName"), kLongestName);
}

/// Makes the test that the proxy thread makes before it sends. With the low-latency protocols the GPU gives a step's
/// size first, and each line of data then ends in the step's number.
bool nextStepIsWritten(TypedMemory& memory, const StructView& resources, const NetworkOperation& send) {
  if (send.transmitted >= send.posted) return false;
  const StructView fifo = resources.target("recvMem", "ncclRecvMem");
  const uint64_t slots = std::max<uint64_t>(fifo.layoutOf("connFifo").count, 1);
  const uint64_t step = send.base + send.transmitted;
  const int size = fifo.element("connFifo", step % slots, "ncclConnFifo").integer("size");
  if (size < 0 || (send.protocol != kLowLatency && fifo.number("tail") <= step)) return false;
  const bool flagged =
      send.protocol == kLowLatency || (send.protocol == kLowLatency128 && resources.number("useGdr") == 0);
  if (!flagged || size == 0) return true;
  const uint64_t line = send.protocol == kLowLatency ? 16 : 128;
  const uint64_t flag = send.protocol == kLowLatency ? 4 : 8;
  const uint64_t start = resources.number("buffers", send.protocol) +
                         step % slots * (resources.number("buffSizes", send.protocol) / slots);
  const uint64_t end = start + (size + line - 1) / line * line;
  return static_cast<uint32_t>(memory.number(end - flag, flag)) == static_cast<uint32_t>(step + 1);
}

NetworkOperation readEnd(TypedMemory& memory, const StructView& comm, const StructView& args, const StructView& sub,
                         const std::string& network) {
  const StructView connection = sub.target("connection", "ncclProxyConnection");
  const bool send = connection.number("send") != 0;
  const StructView resources = connection.target("transportResources", send ? "sendNetResources" : "recvNetResources");
  const bool transfer = (args.number("opCount") & 1) != 0;
  NetworkOperation end{
      .send = send,
      .sender = resources.integer(send ? "tpRank" : "tpRemoteRank"),
      .receiver = resources.integer(send ? "tpRemoteRank" : "tpRank"),
      .channel = sub.integer("channelId"),
      .connection = resources.integer("connIndex"),
      .device = deviceName(memory, network, resources.number("netDev")),
      .function = !transfer ? functionOf(memory.layout(), args.number("coll"))
                  : send    ? Function::Send
                            : Function::Recv,
      .number = args.number("opCount") >> 1,
      .protocol = args.integer("protocol"),
      .grouped = !send && sub.integer("groupSize") > 1,
      .base = sub.number("base"),
      .steps = sub.number("nsteps"),
      .posted = sub.number("posted"),
      .received = send ? 0 : sub.number("received"),  // A send leaves an earlier operation's value there.
      .transmitted = sub.number("transmitted"),
      .done = sub.number("done")};
  const int algorithm = transfer || !args.has("algorithm") ? -1 : args.integer("algorithm");
  end.begins_call = send && algorithm == kRing && !hasRoot(end.function);
  end.follows_send = !send && algorithm == kTree &&
                     comm.element("channels", end.channel, "ncclChannel").integer("tree.up") == end.sender;
  try {
    end.ready = send && nextStepIsWritten(memory, resources, end);
  } catch (const Error& error) {  // Some drivers keep outside readers from the memory that they share with the GPU.
    if (error.kind() != ErrorKind::Input) throw;
    end.begins_call = false;
  }
  return end;
}

}  // namespace

std::vector<NetworkOperation> readOperations(TypedMemory& memory, const StructView& comm, const std::string& network) {
  const StructView proxy = comm.target("proxyState", "ncclProxyState");
  const auto running = memory.layout().enumerators.find("ncclProxyOpProgress");
  if (running == memory.layout().enumerators.end()) throw Error(ErrorKind::Library, "it has no ncclProxyOpProgress");
  // Split communicators can share a proxy. It numbers the ranks as the first of them does.
  if (!proxy || comm.target("sharedRes", "ncclSharedResources").number("owner") != comm.address()) return {};
  std::vector<NetworkOperation> operations;
  for (const StructView& args :
       listFrom(proxy.target("progressState.active", "ncclProxyArgs"), "ncclProxyArgs", kMostOperations)) {
    if (args.integer("state") != running->second) continue;  // Its counters are left over from an earlier one.
    for (uint64_t index = 0, count = args.number("nsubs"); index < count; ++index) {
      const StructView sub = args.element("subs", index, "ncclProxySubArgs");
      const StructView connection = sub.target("connection", "ncclProxyConnection");
      if (!connection || connection.integer("transport") != kNetTransport) continue;
      NetworkOperation end = readEnd(memory, comm, args, sub, network);
      if (end.done < end.steps && operations.size() < kMostOperations) operations.push_back(std::move(end));
    }
  }
  return operations;
}

}  // namespace ncclprobe::evidence
