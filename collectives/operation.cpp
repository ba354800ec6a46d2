#include "collectives/operation.hpp"

#include <array>

#include "collectives/pattern.hpp"

namespace ncclprobe::collectives {
namespace {

using Parts = std::vector<PatternSpec>;
constexpr int kReduced = PatternSpec::kReduced;

/// An operation with all that NCCL needs for it.
struct Call : Operation, Buffers {
  const Nccl& nccl;
  abi::Comm comm;
  abi::Op nccl_op;
};

/// The `index`th run of `count` elements in a rank's input.
PatternSpec part(const Operation& operation, int rank, int index = 0) {
  return {.type = operation.type,
          .op = operation.op,
          .for_reduction = reduces(operation.collective),
          .rank = rank,
          .ranks = operation.communicator.ranks,
          .seed = operation.seed,
          .first = operation.count * index,
          .count = operation.count};
}

Parts partOfEachRank(const Operation& operation, int index) {
  Parts parts;
  parts.reserve(operation.communicator.ranks);
  for (int rank = 0; rank < operation.communicator.ranks; ++rank) parts.push_back(part(operation, rank, index));
  return parts;
}

int neighbour(const Communicator& communicator, int distance) {
  return (communicator.rank + communicator.ranks + distance) % communicator.ranks;
}

void exchange(const Call& c, int to, int from, size_t offset) {
  c.nccl.call(c.nccl.send, c.input + offset, c.count, c.type, to, c.comm, c.stream);
  c.nccl.call(c.nccl.recv, c.output + offset, c.count, c.type, from, c.comm, c.stream);
}

void issueAllToAll(const Call& c) {
  c.nccl.call(c.nccl.groupStart);
  for (int peer = 0; peer < c.communicator.ranks; ++peer) exchange(c, peer, peer, c.count * elementSize(c.type) * peer);
  c.nccl.call(c.nccl.groupEnd);
}

void issueSendRecv(const Call& c) {
  c.nccl.call(c.nccl.groupStart);
  exchange(c, neighbour(c.communicator, 1), neighbour(c.communicator, -1), 0);
  c.nccl.call(c.nccl.groupEnd);
}

struct Recipe {
  bool input_per_rank = false;  ///< Whether the buffer has `count` elements for each rank.
  bool output_per_rank = false;
  void (*issue)(const Call&) = nullptr;
  Parts (*output)(const Operation&) = nullptr;
};

constexpr Recipe kAllReduce{.issue =
                                [](const Call& c) {
                                  c.nccl.call(c.nccl.allReduce, c.input, c.output, c.count, c.type, c.nccl_op, c.comm,
                                              c.stream);
                                },
                            .output = [](const Operation& o) { return Parts{part(o, kReduced)}; }};
constexpr Recipe kAllGather{
    .output_per_rank = true,
    .issue = [](const Call& c) { c.nccl.call(c.nccl.allGather, c.input, c.output, c.count, c.type, c.comm, c.stream); },
    .output = [](const Operation& o) { return partOfEachRank(o, 0); }};
constexpr Recipe kReduceScatter{
    .input_per_rank = true,
    .issue =
        [](const Call& c) {
          c.nccl.call(c.nccl.reduceScatter, c.input, c.output, c.count, c.type, c.nccl_op, c.comm, c.stream);
        },
    .output = [](const Operation& o) { return Parts{part(o, kReduced, o.communicator.rank)}; }};
constexpr Recipe kBroadcast{.issue =
                                [](const Call& c) {
                                  c.nccl.call(c.nccl.broadcast, c.input, c.output, c.count, c.type, c.root, c.comm,
                                              c.stream);
                                },
                            .output = [](const Operation& o) { return Parts{part(o, o.root)}; }};
constexpr Recipe kReduce{
    .issue =
        [](const Call& c) {
          c.nccl.call(c.nccl.reduce, c.input, c.output, c.count, c.type, c.nccl_op, c.root, c.comm, c.stream);
        },
    .output = [](const Operation& o) { return o.communicator.rank == o.root ? Parts{part(o, kReduced)} : Parts{}; }};
constexpr Recipe kAllToAll{
    .input_per_rank = true, .output_per_rank = true, .issue = issueAllToAll, .output = [](const Operation& o) {
      return partOfEachRank(o, o.communicator.rank);
    }};
constexpr Recipe kSendRecv{.issue = issueSendRecv,
                           .output = [](const Operation& o) { return Parts{part(o, neighbour(o.communicator, -1))}; }};

const Recipe& recipeOf(Collective collective) {
  static constexpr std::array kRecipes{kAllReduce, kAllGather, kReduceScatter, kBroadcast,
                                       kReduce,    kAllToAll,  kSendRecv};
  static_assert(kRecipes.size() == namesOf(Collective{}).size());
  return kRecipes.at(static_cast<size_t>(collective));
}

bool splitsAmongRanks(Collective collective) {
  return recipeOf(collective).input_per_rank || recipeOf(collective).output_per_rank;
}

}  // namespace

uint64_t countFor(Collective collective, DataType type, uint64_t bytes, int ranks) {
  constexpr uint64_t kPartAlignment = 16;
  if (splitsAmongRanks(collective)) bytes = bytes / ranks / kPartAlignment * kPartAlignment;
  return bytes / elementSize(type);
}

uint64_t bytesOf(const Operation& operation) {
  const int parts = splitsAmongRanks(operation.collective) ? operation.communicator.ranks : 1;
  return operation.count * elementSize(operation.type) * parts;
}

PatternSpec inputOf(const Operation& operation) {
  PatternSpec input = part(operation, operation.communicator.rank);
  if (recipeOf(operation.collective).input_per_rank) input.count *= operation.communicator.ranks;
  return input;
}

std::vector<PatternSpec> outputOf(const Operation& operation) {
  return recipeOf(operation.collective).output(operation);
}

void issue(const Operation& operation, const Buffers& buffers, int times) {
  const Nccl& nccl = *operation.communicator.nccl;
  Call call{operation, buffers, nccl, operation.communicator.handle, static_cast<abi::Op>(operation.op)};
  const bool scaled = reduces(operation.collective) && operation.op == ReduceOp::Mulsum;
  if (scaled) {
    uint64_t factor = mulsumFactorBits(operation.type, operation.communicator.rank);  // CUDA's hosts are little-endian
    nccl.call(nccl.redOpCreatePreMulSum, &call.nccl_op, &factor, operation.type, abi::kScalarOnHost, call.comm);
  }
  for (int i = 0; i < times; ++i) recipeOf(operation.collective).issue(call);
  if (scaled) nccl.call(nccl.redOpDestroy, call.nccl_op, call.comm);
}

}  // namespace ncclprobe::collectives
