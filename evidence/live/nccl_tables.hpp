#pragma once

#include <vector>

#include "evidence/live/struct_view.hpp"
#include "model/sample.hpp"

// The parts that readNcclState puts together.
namespace ncclprobe::evidence {

inline constexpr int kLargestCommunicator = 1 << 20;
inline constexpr int kInProgress = 7;  ///< This ncclResult_t is no error.

struct NcclFunction {
  const char* enumerator;
  Function function;
};

inline constexpr auto kNcclFunctions = std::to_array<NcclFunction>({{"ncclFuncBroadcast", Function::Broadcast},
                                                                    {"ncclFuncReduce", Function::Reduce},
                                                                    {"ncclFuncAllGather", Function::AllGather},
                                                                    {"ncclFuncReduceScatter", Function::ReduceScatter},
                                                                    {"ncclFuncAllReduce", Function::AllReduce},
                                                                    {"ncclFuncSend", Function::Send},
                                                                    {"ncclFuncRecv", Function::Recv}});

/// Translates this build's ncclFunc_t.
Function functionOf(const MemoryLayout& layout, uint64_t value);

/// Follows a linked list, and throws ErrorKind::Input if it is longer than `most`, as a circle is.
std::vector<StructView> listFrom(StructView first, std::string_view type, size_t most);

/// Reads the network operations that the communicator's proxy thread is working on.
std::vector<NetworkOperation> readOperations(TypedMemory& memory, const StructView& comm, const std::string& network);

}  // namespace ncclprobe::evidence
