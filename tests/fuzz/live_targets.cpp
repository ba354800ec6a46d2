#include "evidence/live/nccl_memory.hpp"
#include "evidence/live/ras_answer.hpp"
#include "tests/fuzz/checks.hpp"
#include "tests/fuzz/targets.hpp"

namespace ncclprobe::fuzz {
namespace {

constexpr uint64_t kMagicOffset = 1 << 20;

/// Each member is one byte, so that any byte is a pointer into the input. The magic numbers lie outside it.
MemoryLayout smallLayout() {
  const LayoutRequest request = evidence::ncclLayoutRequest();
  MemoryLayout layout;
  for (const std::string& member : request.members) {
    uint64_t& size = layout.type_sizes[member.substr(0, member.find('.'))];
    if (member == "ncclKernelPlan.comm") ++size;  // A plan begins with the link to the next.
    layout.members[member] = member.ends_with("Magic") ? MemberLayout{kMagicOffset, 8} : MemberLayout{size++, 1, 4};
  }
  for (const std::string& enumerator : request.enumerators)
    layout.enumerators[enumerator] = std::ssize(layout.enumerators) % 5;
  for (const std::string& variable : request.variables)
    layout.variables[variable] = {256 + 8 * layout.variables.size(), 16};
  return layout;
}

/// Gives a communicator with one call and one send. Chance would hardly ever link up so many tables.
std::string soundMemory(const MemoryLayout& layout) {
  enum Place : char {
    kComm = 8,
    kPeers = 32,
    kShared = 40,
    kProxy = 42,
    kArgs = 46,
    kConnection = 64,
    kResources = 68,
    kFifo = 80,
    kPlan = 88,
    kTask = 96,
    kTable = 104,
    kNet = 112
  };
  std::string memory(320, '\0');
  const auto set = [&](size_t place, const char* member, int value) {
    memory[place + layout.members.at(member).offset] = static_cast<char>(value);
  };
  memory[layout.variables.at("ncclComms").address] = kTable;
  memory[layout.variables.at("nNcclComms").address] = 1;
  memory[kTable] = kComm;
  memory[kNet] = kNet + 8;
  memory.replace(kNet + 8, 2, "IB");
  set(kComm, "ncclComm.nRanks", 4);
  set(kComm, "ncclComm.peerInfo", kPeers);
  set(kComm, "ncclComm.callbackQueue.head", kPlan);
  set(kComm, "ncclComm.ncclNet", kNet);
  set(kComm, "ncclComm.proxyState", kProxy);
  set(kComm, "ncclComm.sharedRes", kShared);
  set(kPlan, "ncclKernelPlan.comm", kComm);
  set(kPlan, "ncclKernelPlan.p2pTaskQueue.head", kTask);
  set(kShared, "ncclSharedResources.owner", kComm);
  set(kProxy, "ncclProxyState.progressState.active", kArgs);
  set(kArgs, "ncclProxyArgs.state", static_cast<int>(layout.enumerators.at("ncclProxyOpProgress")));
  set(kArgs, "ncclProxyArgs.nsubs", 1);
  const size_t sub = kArgs + layout.members.at("ncclProxyArgs.subs").offset;
  set(sub, "ncclProxySubArgs.connection", kConnection);
  set(sub, "ncclProxySubArgs.nsteps", 8);
  set(sub, "ncclProxySubArgs.posted", 4);
  set(kConnection, "ncclProxyConnection.send", 1);
  set(kConnection, "ncclProxyConnection.transport", 2);
  set(kConnection, "ncclProxyConnection.transportResources", kResources);
  set(kResources, "sendNetResources.recvMem", kFifo);
  return memory;
}

}  // namespace

void fuzzNcclMemory(std::string_view input) {
  const MemoryLayout layout = smallLayout();
  std::string memory = soundMemory(layout);
  for (size_t index = 0; index < std::min(input.size(), memory.size()); ++index)
    memory[index] = static_cast<char>(memory[index] ^ input[index]);
  const auto read = [&](uint64_t address, size_t size) {
    constexpr uint64_t kMagic = 0x0280028002800280;
    if (address >> 8 == kMagicOffset >> 8) return std::string(reinterpret_cast<const char*>(&kMagic), sizeof kMagic);
    return memory.substr(std::min<uint64_t>(address, memory.size()), size);
  };
  JobCalls job{.attached = true};
  job.samples.push_back({.memory_read = true, .communicators = evidence::readNcclState(layout, read).communicators});
  for (const CommunicatorSample& own : job.samples.front().communicators)
    insist(own.rank >= 0 && own.rank < own.size, "a rank lies within its communicator");
  explain({.calls = std::move(job)});
}

void fuzzRasAnswer(std::string_view input) {
  JobCalls job{.attached = true};
  job.samples = distinctRanks(evidence::processesInRasAnswer(input));
  explain({.calls = std::move(job)});
}

}  // namespace ncclprobe::fuzz
