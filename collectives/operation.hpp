#pragma once

#include <vector>

#include "collectives/nccl.hpp"
#include "collectives/pattern_spec.hpp"

namespace ncclprobe::collectives {

/// One collective call, as one rank sees it.
struct Operation {
  Communicator communicator;
  Collective collective = Collective::AllReduce;
  DataType type = DataType::Float;
  ReduceOp op = ReduceOp::Sum;
  uint64_t count = 0;  ///< As NCCL takes it: per rank, where a buffer has a part for each.
  int root = 0;
  uint64_t seed = 0;
};

struct Buffers {
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  abi::Stream stream = nullptr;
};

/// The count that nccl-tests uses for a size; 0 if the size is too small.
uint64_t countFor(Collective collective, DataType type, uint64_t bytes, int ranks);
/// nccl-tests' size column, which is also the size of the larger buffer.
uint64_t bytesOf(const Operation& operation);

PatternSpec inputOf(const Operation& operation);
/// The parts of this rank's output, which lie end to end. None where it receives nothing.
std::vector<PatternSpec> outputOf(const Operation& operation);

/// Queues the operation `times` times.
void issue(const Operation& operation, const Buffers& buffers, int times);

}  // namespace ncclprobe::collectives
