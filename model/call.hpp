#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "model/workload.hpp"

namespace ncclprobe {

/// One NCCL call of a user's job.
struct Call {
  size_t communicator = 0;  ///< Index into the process's memberships.
  /// Collectives are numbered from 1 in each communicator, and sends and receives from 1 for each peer. Calls that
  /// belong together therefore have equal numbers. It is 0 if it is not known.
  uint64_t sequence = 0;
  Function function = Function::Other;
  CallState state = CallState::Unknown;
  std::optional<uint64_t> count;  ///< Count, type and op are empty if they were not seen or may differ by rank.
  std::optional<DataType> type;
  std::optional<ReduceOp> op;  ///< Mulsum for every operator that the job made itself.
  int peer = -1;               ///< The root or the peer, as a rank of the communicator; -1 if none or not seen.
  uint64_t group = 0;          ///< Shared by the calls of one outermost ncclGroupStart of this process; 0 outside one.
  uint64_t stream = 0;
  double time = 0;         ///< When the call was made.
  std::string note;        ///< What the source adds for a reader: its own name for the call, a file and line.
  double finish_time = 0;  ///< When it was seen to be completed. Lateness across hosts is measured from it.
  bool held_back = false;  ///< The GPU has not come to it, because earlier work on its stream is unfinished.

  [[nodiscard]] bool outstanding() const { return state == CallState::Called || state == CallState::Returned; }
};

/// "allreduce of 1024 float (sum)", "send of 8 half to 3"
std::string describe(const Call& call);

/// The running hash after one more collective, from 0. It leaves out what may differ: the operator of a call that
/// does not reduce, the root of one that has none.
uint64_t extendHash(uint64_t hash, const Call& call);

}  // namespace ncclprobe
