#pragma once

#include <array>
#include <cstddef>

#include "model/data_type.hpp"

// The part of NCCL's C interface that we call, so that one binary serves every release and builds without nccl.h.
namespace ncclprobe::collectives::abi {

using Result = int;
using Comm = void*;
using Stream = void*;
using Op = int;

constexpr Result kSuccess = 0;
constexpr Result kInProgress = 7;
constexpr int kScalarOnHost = 1;

struct UniqueId {
  std::array<char, 128> bytes;
};

using GetVersion = Result(int*);
using GetErrorString = const char*(Result);
using GetLastError = const char*(Comm);
using GetUniqueId = Result(UniqueId*);
using CommInitRank = Result(Comm*, int ranks, UniqueId, int rank);
using CommSplit = Result(Comm, int colour, int key, Comm*, void* config);
using CommDestroy = Result(Comm);
using CommGetAsyncError = Result(Comm, Result*);
using RedOpCreatePreMulSum = Result(Op*, void* scalar, DataType, int residence, Comm);
using RedOpDestroy = Result(Op, Comm);
using Group = Result();
using AllReduce = Result(const void*, void*, size_t, DataType, Op, Comm, Stream);
using ReduceScatter = AllReduce;
using AllGather = Result(const void*, void*, size_t, DataType, Comm, Stream);
using Broadcast = Result(const void*, void*, size_t, DataType, int root, Comm, Stream);
using Reduce = Result(const void*, void*, size_t, DataType, Op, int root, Comm, Stream);
using Send = Result(const void*, size_t, DataType, int peer, Comm, Stream);
using Recv = Result(void*, size_t, DataType, int peer, Comm, Stream);

}  // namespace ncclprobe::collectives::abi
