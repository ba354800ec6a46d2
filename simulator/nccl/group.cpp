#include "simulator/nccl/group.hpp"

#include "simulator/nccl/log.hpp"

namespace ncclprobe::simulator {
namespace {

struct Batch {
  std::shared_ptr<Communicator> communicator;
  const StreamHook* stream = nullptr;
  std::vector<Call> calls;
};

struct Group {
  int depth = 0;
  /// By communicator hash, so that all ranks launch a group's communicators in one order.
  std::map<uint64_t, Batch> batches;
};

Group& threadGroup() {
  thread_local Group group;
  return group;
}

}  // namespace

void startGroup() { ++threadGroup().depth; }

void endGroup() {
  Group& group = threadGroup();
  if (group.depth == 0) fail(ncclInvalidUsage, "group.cc:660", "ncclGroupEnd: not in a group call.");
  if (--group.depth > 0) return;
  auto batches = std::exchange(group.batches, {});
  for (auto& [hash, batch] : batches) batch.communicator->prepare(batch.calls);
  for (auto& [hash, batch] : batches) batch.communicator->launch(std::move(batch.calls), batch.stream);
}

void submit(std::shared_ptr<Communicator> communicator, const Call& call, const StreamHook* stream) {
  startGroup();
  Batch& batch = threadGroup().batches[communicator->hash()];
  batch.communicator = std::move(communicator);
  batch.stream = stream;
  batch.calls.push_back(call);
  endGroup();
}

}  // namespace ncclprobe::simulator
