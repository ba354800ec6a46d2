#pragma once

#include <array>
#include <string_view>

#include "model/logs.hpp"

// What the functions in a stack mean.
namespace ncclprobe::knowledge {

struct KnownFunction {
  std::string_view start;  ///< The start of its name. The first row that fits counts.
  Doing doing;
  std::string_view collective;
};

/// The files that hold PyTorch's and vLLM's Python interfaces to NCCL.
inline constexpr auto kCollectiveFiles =
    std::to_array<std::string_view>({"distributed_c10d.py", "_functional_collectives.py", "pynccl.py"});

/// The functions in those files.
inline constexpr auto kPythonCalls = std::to_array<KnownFunction>({
    {"all_reduce", Doing::InCollective, "allreduce"},
    {"all_gather", Doing::InCollective, "allgather"},
    {"all_to_all", Doing::InCollective, "alltoall"},
    {"reduce_scatter", Doing::InCollective, "reducescatter"},
    {"reduce", Doing::InCollective, "reduce"},
    {"broadcast", Doing::InCollective, "broadcast"},
    {"gather", Doing::InCollective, "gather"},
    {"scatter", Doing::InCollective, "scatter"},
    {"barrier", Doing::InCollective, "barrier"},
    {"monitored_barrier", Doing::InCollective, "barrier"},
    {"destroy_process_group", Doing::InCollective, "destroy"},
    {"init_process_group", Doing::InNccl},
    {"new_group", Doing::InNccl},
    {"batch_isend_irecv", Doing::InNccl},
    {"send", Doing::InNccl},
    {"recv", Doing::InNccl},
    {"isend", Doing::InNccl},
    {"irecv", Doing::InNccl},
    {"wait_tensor", Doing::InNccl},
});

/// Only the functions that a program calls are here, so NCCL's own service, proxy and RAS threads match none.
inline constexpr auto kNativeCalls = std::to_array<KnownFunction>({
    {"ncclAllReduce", Doing::InCollective, "allreduce"},
    {"ncclAllGather", Doing::InCollective, "allgather"},
    {"ncclAlltoAll", Doing::InCollective, "alltoall"},
    {"ncclReduceScatter", Doing::InCollective, "reducescatter"},
    {"ncclReduce", Doing::InCollective, "reduce"},
    {"ncclBroadcast", Doing::InCollective, "broadcast"},
    {"ncclBcast", Doing::InCollective, "broadcast"},
    {"c10d::ProcessGroupNCCL::allreduce", Doing::InCollective, "allreduce"},
    {"c10d::ProcessGroupNCCL::allgather", Doing::InCollective, "allgather"},
    {"c10d::ProcessGroupNCCL::_allgather", Doing::InCollective, "allgather"},
    {"c10d::ProcessGroupNCCL::alltoall", Doing::InCollective, "alltoall"},
    {"c10d::ProcessGroupNCCL::reduce_scatter", Doing::InCollective, "reducescatter"},
    {"c10d::ProcessGroupNCCL::_reduce_scatter", Doing::InCollective, "reducescatter"},
    {"c10d::ProcessGroupNCCL::broadcastUniqueNCCLID", Doing::InNccl},
    {"c10d::ProcessGroupNCCL::broadcast", Doing::InCollective, "broadcast"},
    {"c10d::ProcessGroupNCCL::barrier", Doing::InCollective, "barrier"},
    {"c10d::ProcessGroupNCCL::WorkNCCL::wait", Doing::InNccl},
    {"c10d::ProcessGroupNCCL::WorkNCCL::synchronize", Doing::InNccl},
    {"ncclGroupEnd", Doing::InNccl},
    {"ncclSend", Doing::InNccl},
    {"ncclRecv", Doing::InNccl},
    {"ncclCommInit", Doing::InNccl},
    {"ncclCommSplit", Doing::InNccl},
    {"ncclCommFinalize", Doing::InNccl},
    {"ncclCommDestroy", Doing::InNccl},
    {"ncclCommAbort", Doing::InNccl},
    {"cudaStreamSynchronize", Doing::WaitsForGpu},
    {"cudaDeviceSynchronize", Doing::WaitsForGpu},
    {"cudaEventSynchronize", Doing::WaitsForGpu},
    {"cudaMemcpy", Doing::WaitsForGpu},
    {"cudaFree", Doing::WaitsForGpu},
    {"cuStreamSynchronize", Doing::WaitsForGpu},
    {"cuCtxSynchronize", Doing::WaitsForGpu},
    {"cuEventSynchronize", Doing::WaitsForGpu},
    {"cuMemcpy", Doing::WaitsForGpu},
    {"testStreamSynchronize", Doing::WaitsForGpu},
});

/// A thread with one of these in a function's name serves NCCL or PyTorch. It waits in a healthy job too.
inline constexpr auto kServiceFunctions =
    std::to_array<std::string_view>({"ncclProxyService", "ncclProxyProgress", "rasThreadMain", "ncclCommWatchdog",
                                     "Watchdog::run", "heartbeatMonitor", "HeartbeatMonitor::run"});

/// A thread in one of these is dying.
inline constexpr auto kCrashFunctions = std::to_array<std::string_view>(
    {"abort", "__GI_abort", "std::terminate", "__cxa_throw", "__assert_fail", "ucs_handle_error"});

/// A Python frame with one of these in its path saves or loads a checkpoint, or compiles. That can take minutes.
inline constexpr auto kSlowWorkPaths = std::to_array<std::string_view>(
    {"torch/serialization.py", "distributed/checkpoint/", "safetensors/", "dist_checkpointing/", "checkpoint_engine/",
     "orbax/checkpoint/", "_inductor/compile_fx.py", "_dynamo/convert_frame.py", "triton/compiler/",
     "utils/cpp_extension.py"});

/// A Python file with one of these in its path belongs to a library, not to the job.
inline constexpr auto kLibraryPaths =
    std::to_array<std::string_view>({"/site-packages/", "/dist-packages/", "/lib/python", "/lib64/python"});

/// Python files that only start the program's own code.
inline constexpr auto kStarterFiles =
    std::to_array<std::string_view>({"process.py", "spawn.py", "runpy.py", "<frozen runpy>", "<string>"});

}  // namespace ncclprobe::knowledge
