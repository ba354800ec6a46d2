#pragma once

#include "knowledge/cause.hpp"
#include "knowledge/instructions/gpus.hpp"
#include "knowledge/instructions/network.hpp"

namespace ncclprobe::knowledge {

/// Causes that only the records of a job's calls, or samples of the running job, show.
inline constexpr auto kCallCauses = std::to_array<Cause>({
    {"rank-behind",
     Scope::Application,
     "A rank shows calls as unfinished that its peers have finished",
     "Its peers have finished later collectives with it, so NCCL did move the data. A CUDA error or a blocked CUDA "
     "call in its process has this effect.",
     "look for a CUDA error in that rank's output, and for Xid lines in dmesg on its host",
     {Instruction{"Look for a CUDA error in that rank's output.", "grep -i -m 5 'cuda error' RANK_LOG"}, kXidsInDmesg},
     {},
     kSymptom},
    {"link-stuck",
     Scope::Link,
     "Data between two ranks does not arrive",
     "NCCL's own counters show that one rank has sent, or is ready to send, what another waits for. A network card is "
     "named only if its port is down, or if every stuck link uses it and they lead to several hosts.",
     "check the cards, cables and switch ports on that path with ibstat, and test them once the job has ended",
     {kPortState, kPortErrors, kCardMessages, kProbeFabric},
     {},
     kSymptom},
    {"kernel-stuck",
     Scope::Application,
     "A rank's own GPU work never ends",
     "Work that is not NCCL's keeps one rank's stream from reaching its next call, and the other ranks wait for that "
     "call. Most often it is a kernel in an endless loop, or one that waits for a flag that nobody sets.",
     "find the kernel with cuda-gdb -p PID, or run again with CUDA_LAUNCH_BLOCKING=1; look for Xid lines in dmesg",
     {Instruction{"While the job hangs, list the kernels that run on that rank's GPU.",
                  "cuda-gdb -p PID -batch -ex 'info cuda kernels'",
                  "This stops the rank while it looks, and needs the right to ptrace it."},
      Instruction{"Run the job so that a stack shows the call that launched the kernel. This slows the job.",
                  "CUDA_LAUNCH_BLOCKING=1 ncclprobe watch -- COMMAND"},
      kXidsInDmesg},
     {},
     kSymptom},
});

}  // namespace ncclprobe::knowledge
