#pragma once

#include "knowledge/instruction.hpp"

// The commands that several causes share for a job, its processes and its settings.
namespace ncclprobe::knowledge {

// Checks
inline constexpr Instruction kProbeOneHost{"Test this host's GPUs and NCCL, with the job's settings.", "ncclprobe"};
inline constexpr Instruction kProbeAllHosts{
    "Test the job's hosts together, with its settings. srun and torchrun can start it too.",
    "mpirun -np RANKS -H HOST1:GPUS,HOST2:GPUS ncclprobe"};
inline constexpr Instruction kProbeLonger{"Run the same test again, with more time.", "ncclprobe --budget 1800"};
inline constexpr Instruction kProbeOtherNccl{"Test another NCCL on the same GPUs.",
                                             "ncclprobe --nccl-lib OTHER_LIBNCCL"};
inline constexpr Instruction kAttach{
    "While the job hangs, see which rank or link holds it up. For all nodes of a Slurm job, add --job and its id.",
    "ncclprobe attach"};
inline constexpr Instruction kWatch{
    "Run the job with its NCCL calls recorded. If it hangs, this says which rank waits for which, and in what call.",
    "ncclprobe watch -- COMMAND"};
inline constexpr Instruction kBisect{"Search for a setting with which the job passes.", "ncclprobe bisect -- COMMAND",
                                     "This runs the job many times."};
inline constexpr Instruction kRunLogged{"Run the job with NCCL's log on, and diagnose the output.",
                                        "NCCL_DEBUG=INFO COMMAND 2>&1 | tee job.log; ncclprobe analyze job.log"};
inline constexpr Instruction kFirstWarnings{
    "Read NCCL's first warnings, since later ones mostly follow from them. LOG is the job's output with "
    "NCCL_DEBUG=WARN or INFO.",
    "grep -m 5 'NCCL WARN' LOG"};
inline constexpr Instruction kFirstTraceback{"Read the first Python traceback in the job's output.",
                                             "grep -m 1 -A 40 'Traceback' LOG"};
inline constexpr Instruction kTransportsInLog{
    "Count NCCL's connections by transport. LOG is the job's output with NCCL_DEBUG=INFO.",
    "grep -o ' via [A-Z].*' LOG | sort | uniq -c"};
inline constexpr Instruction kNcclSettings{"Show NCCL's settings, from the environment and from its two files.",
                                           "env | grep ^NCCL_; grep -s . /etc/nccl.conf ~/.nccl.conf"};
inline constexpr Instruction kNcclVersions{
    "List the NCCL versions that the job loaded. LOG is its output with NCCL_DEBUG=INFO.",
    "grep -o 'NCCL version .*' LOG | sort | uniq -c"};
inline constexpr Instruction kLoadedLibraries{"List the NVIDIA libraries that a running rank has loaded.",
                                              "grep -oE '/.*lib(nccl|cudart|cudnn|cublas).*' /proc/PID/maps | sort -u"};
inline constexpr Instruction kPythonStack{"Show where a rank is in its Python code. This pauses the rank for a moment.",
                                          "sudo \"$(command -v py-spy)\" dump --pid PID"};
inline constexpr Instruction kOomKiller{"See whether the kernel killed a process for lack of memory.",
                                        "sudo dmesg -T | grep -iE 'out of memory|oom-kill'"};
inline constexpr Instruction kSlurmEnd{
    "In Slurm, see how the job ended. Look for TIMEOUT, PREEMPTED, CANCELLED, NODE_FAIL or OUT_OF_MEMORY.",
    "sacct -j JOB_ID --format=JobID,State%20,ExitCode,Elapsed,MaxRSS"};
inline constexpr Instruction kPodEnd{"In Kubernetes, read the pod's state and its events.", "kubectl describe pod POD"};
inline constexpr Instruction kSharedMemory{
    "Show the size of /dev/shm and how much is free. Run this inside the job's container.", "df -h /dev/shm"};
inline constexpr Instruction kLauncherVariables{
    "Show what the launcher tells a process. Run this in place of the program, under the same launcher.",
    "env | grep -E '^(RANK|LOCAL_RANK|WORLD_SIZE|MASTER_ADDR|MASTER_PORT)='"};

// Repairs
inline constexpr Instruction kExcludeNode{"As a workaround in Slurm, run the job without that node.",
                                          "sbatch --exclude=NODE JOB_SCRIPT"};
inline constexpr Instruction kOtherNccl{
    "If another NCCL passes, run the job with it on every host. This has no effect where NCCL is linked statically.",
    "LD_PRELOAD=OTHER_LIBNCCL COMMAND"};
inline constexpr Instruction kCumemHostOff{
    "As a workaround, let NCCL share host memory through /dev/shm, without cuMem.", "export NCCL_CUMEM_HOST_ENABLE=0"};
inline constexpr Instruction kEndLeftover{"If the process is left from an earlier run of yours, end it.", "kill PID",
                                          "Its unsaved work is lost, so make sure whose it is."};

}  // namespace ncclprobe::knowledge
