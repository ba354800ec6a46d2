#include "evidence/live/nccl_memory.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "evidence/live/nccl_tables.hpp"

namespace ncclprobe::evidence {
namespace {

constexpr uint64_t kLiveCommunicator = 0x0280028002800280;
constexpr uint64_t kMostSlots = 4096;
constexpr size_t kMostPlans = 4096;
constexpr size_t kMostTasks = 1 << 16;
constexpr size_t kKeptCalls = 16;

/// Each line is a type, and then its members.
constexpr std::string_view kWantedMembers = R"(
ncclComm startMagic endMagic commHash rank nRanks node localRanks busId peerInfo initState asyncResult seqNumber
ncclComm localPersistentRefs opCount reclaimSteps callbackQueue.head memPool_ncclTaskColl.head planner.nTasksColl
ncclComm ncclNet proxyState sharedRes channels
ncclPeerInfo hostHash pidHash version
ncclSharedResources owner
ncclChannel tree.up
ncclCommCallback next
ncclKernelPlan comm persistent collTaskQueue.head p2pTaskQueue.head
ncclTaskColl next func count datatype opHost root
ncclTaskP2p next func count datatype root
ncclProxyState asyncResult progressState.active
ncclProxyArgs next state nsubs subs opCount coll protocol algorithm
ncclProxySubArgs connection channelId nsteps base posted received transmitted done groupSize
ncclProxyConnection send transport transportResources
sendNetResources tpRank tpRemoteRank netDev connIndex recvMem buffers buffSizes useGdr
recvNetResources tpRank tpRemoteRank netDev connIndex
ncclRecvMem tail connFifo
ncclConnFifo size
ncclIbMergedDev devName
ncclNetSocketDev devName)";

Call callOfTask(const MemoryLayout& layout, const StructView& task) {
  Call call{.function = functionOf(layout, task.number("func")), .count = task.number("count")};
  if (const uint64_t type = task.number("datatype"); type < namesOf(DataType{}).size())
    call.type = static_cast<DataType>(type);
  if (reduces(call.function) && task.has("opHost"))
    call.op = static_cast<ReduceOp>(std::min<uint64_t>(task.number("opHost"), namesOf(ReduceOp{}).size() - 1));
  if (hasRoot(call.function) || isTransfer(call.function)) call.peer = task.integer("root");
  return call;
}

/// NCCL frees its launches in batches, so the last few are still queued for that. Failing those, the newest collective
/// heads the list of free ones, unless a call that was not launched has taken it from there.
std::vector<Call> readLastCalls(TypedMemory& memory, const StructView& comm, const CommunicatorSample& sample) {
  std::vector<Call> calls;
  for (const StructView& callback :
       listFrom(comm.target("callbackQueue.head", "ncclCommCallback"), "ncclCommCallback", kMostPlans)) {
    const StructView plan(memory, "ncclKernelPlan", callback.address());
    if (plan.number("comm") != comm.address() || plan.number("persistent") != 0) continue;
    for (const auto& [queue, type] :
         {std::pair("collTaskQueue.head", "ncclTaskColl"), {"p2pTaskQueue.head", "ncclTaskP2p"}}) {
      for (const StructView& task : listFrom(plan.target(queue, type), type, kMostTasks))
        calls.push_back(callOfTask(memory.layout(), task));
    }
  }
  const StructView freed = comm.target("memPool_ncclTaskColl.head", "ncclTaskColl");
  if (freed && !sample.has_graphs && comm.number("planner.nTasksColl") == 0 &&
      std::ranges::all_of(calls, isTransfer, &Call::function))
    calls.insert(calls.begin(), callOfTask(memory.layout(), freed));
  calls.erase(calls.begin(), calls.end() - static_cast<ptrdiff_t>(std::min(calls.size(), kKeptCalls)));
  uint64_t sequence = sample.allLaunched();
  for (auto call = calls.rbegin(); call != calls.rend() && sequence > 0; ++call) {
    if (!isTransfer(call->function)) call->sequence = sequence--;
  }
  return calls;
}

int errorOf(const StructView& comm) {
  const StructView proxy = comm.target("proxyState", "ncclProxyState");
  for (const int result : {comm.integer("asyncResult"), proxy ? proxy.integer("asyncResult") : 0}) {
    if (result != 0 && result != kInProgress) return result;
  }
  return 0;
}

CommunicatorSample readCommunicator(TypedMemory& memory, const StructView& comm, const StructView& peers) {
  const uint64_t bus = comm.number("busId");
  // RAS names a communicator by the same three numbers.
  CommunicatorSample sample{
      .id = fmt::format("{:x}:{:x}:{:x}", comm.number("commHash"), peers.number("hostHash"), peers.number("pidHash")),
      .rank = comm.integer("rank"),
      .size = comm.integer("nRanks"),
      .node = comm.integer("node"),
      .node_ranks = comm.integer("localRanks"),
      .pci = fmt::format("{:04x}:{:02x}:{:02x}.{:x}", bus >> 20, bus >> 12 & 0xff, bus >> 4 & 0xff, bus & 0xf),
      .starting = comm.number("initState") != 0,
      .has_graphs = comm.number("localPersistentRefs") != 0,
      .error = errorOf(comm)};
  if (sample.rank < 0 || sample.rank >= sample.size || sample.size > kLargestCommunicator)
    throw Error(ErrorKind::Input, "its tables hold an impossible rank");
  if (sample.starting) return sample;
  // A network's table begins with its name.
  if (const uint64_t net = comm.number("ncclNet"); net != 0) sample.network = memory.text(memory.number(net, 8), 32);
  const uint64_t kinds = comm.has("seqNumber") ? comm.layoutOf("seqNumber").count : 0;
  for (uint64_t kind = 0; kind < std::min<uint64_t>(kinds, kNcclFunctions.size()); ++kind) {
    if (const uint64_t count = comm.number("seqNumber", kind); count > 0)
      sample.launched[name(functionOf(memory.layout(), kind))] += count;
  }
  sample.calls = readLastCalls(memory, comm, sample);
  sample.operations = readOperations(memory, comm, sample.network);
  return sample;
}

uint64_t progressOf(uint64_t hash, const StructView& comm, const CommunicatorSample& sample) {
  for (const char* counter : {"opCount", "reclaimSteps", "callbackQueue.head"})
    hash = mixHash(hash, comm.has(counter) ? comm.number(counter) : 0);
  hash = mixHash(mixHash(mixHash(hash, comm.address()), sample.allLaunched()), sample.starting ? 1 : 0);
  for (const NetworkOperation& one : sample.operations) {
    for (const uint64_t counter : {one.base, one.posted, one.received, one.transmitted, one.done})
      hash = mixHash(hash, counter);
  }
  return hash;
}

}  // namespace

Function functionOf(const MemoryLayout& layout, uint64_t value) {
  for (const auto& [enumerator, function] : kNcclFunctions) {
    const auto found = layout.enumerators.find(enumerator);
    if (found != layout.enumerators.end() && static_cast<uint64_t>(found->second) == value) return function;
  }
  return Function::Other;
}

std::vector<StructView> listFrom(StructView first, std::string_view type, size_t most) {
  std::vector<StructView> list;
  for (; first; first = first.target("next", type)) {
    if (list.size() == most) throw Error(ErrorKind::Input, "one of its lists has no end");
    list.push_back(first);
  }
  return list;
}

LayoutRequest ncclLayoutRequest() {
  LayoutRequest request{.enumerators = {"ncclProxyOpProgress"},
                        .variables = {"ncclComms", "nNcclComms", "ncclIbMergedDevs", "ncclNetSocketDevs"}};
  for (const NcclFunction& known : kNcclFunctions) request.enumerators.emplace_back(known.enumerator);
  for (const std::string& line : split(kWantedMembers, '\n')) {
    const std::vector<std::string> names = words(line);
    for (size_t index = 1; index < names.size(); ++index) request.members.push_back(names[0] + "." + names[index]);
  }
  return request;
}

NcclState readNcclState(const MemoryLayout& layout, const ReadMemory& read) {
  if (!layout.variables.contains("ncclComms") || !layout.variables.contains("nNcclComms"))
    throw Error(ErrorKind::Library, "it has no table of communicators, which came with NCCL 2.24");
  TypedMemory memory(layout, read);
  const uint64_t table = memory.number(layout.variables.at("ncclComms").address, 8);
  const uint64_t slots = memory.number(layout.variables.at("nNcclComms").address, 4);
  if (slots > kMostSlots) throw Error(ErrorKind::Input, "its table of communicators is too large, or damaged");
  NcclState state;
  for (uint64_t slot = 0; slot < slots; ++slot) {
    const StructView comm(memory, "ncclComm", memory.number(table + 8 * slot, 8));
    if (!comm) continue;
    if (comm.number("startMagic") != kLiveCommunicator || comm.number("endMagic") != kLiveCommunicator)
      throw Error(ErrorKind::Input, "its communicators do not look as its debug information says");
    const StructView peers = comm.target("peerInfo", "ncclPeerInfo");
    if (!peers) continue;  // It has not met the other ranks yet.
    const CommunicatorSample& sample = state.communicators.emplace_back(readCommunicator(memory, comm, peers));
    if (peers.has("version")) state.version = std::max(state.version, peers[sample.rank].integer("version"));
    state.progress += progressOf(0, comm, sample);  // The order does not count, because a query of RAS sorts the table.
  }
  return state;
}

}  // namespace ncclprobe::evidence
