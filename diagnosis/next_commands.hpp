#pragma once

// The commands that several detectors offer to settle a suspicion. A comment says what each does.
namespace ncclprobe::diagnosis {

inline constexpr const char* kProbeHost = "ncclprobe    # on the job's host: tests its GPUs and NCCL";
inline constexpr const char* kProbeJob =
    "mpirun -np RANKS -H HOST1:GPUS,HOST2:GPUS ncclprobe    # tests the job's hosts; srun or torchrun can start it too";
inline constexpr const char* kWatchJob = "ncclprobe watch -- COMMAND    # runs your job and records its NCCL calls";
inline constexpr const char* kRunWithLog = "NCCL_DEBUG=INFO COMMAND 2>&1 | tee job.log; ncclprobe analyze job.log";
inline constexpr const char* kAnalyzeOutput = "ncclprobe analyze LOG    # LOG is the job's output";
inline constexpr const char* kAnalyzeFolders = "ncclprobe analyze DIR...    # reads the folders of all hosts together";

}  // namespace ncclprobe::diagnosis
