#pragma once

#include "evidence/calls/plain_data.hpp"
#include "model/calls.hpp"

namespace ncclprobe::evidence {

/// What one entry of a Flight Recorder dump says of its call; not its communicator or number. Empty if it is not
/// NCCL's.
std::optional<Call> torchCall(PlainData::Value entry);

}  // namespace ncclprobe::evidence
