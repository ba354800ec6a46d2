#pragma once

#include <memory>

#include "simulator/nccl/communicator.hpp"

// ncclGroupStart and ncclGroupEnd, for the calling thread.
namespace ncclprobe::simulator {

void startGroup();
void endGroup();
/// Outside a group, the call is a group of its own.
void submit(std::shared_ptr<Communicator> communicator, const Call& call, const StreamHook* stream);

}  // namespace ncclprobe::simulator
