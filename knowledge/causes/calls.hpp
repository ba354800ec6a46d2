#pragma once

#include "knowledge/cause.hpp"

namespace ncclprobe::knowledge {

/// Causes that only the records of a job's calls, or samples of the running job, show.
inline constexpr auto kCallCauses = std::to_array<Cause>({
    {"rank-behind", Scope::Application, "A rank no longer sees its calls finish",
     "Its peers have finished later collectives with it, so NCCL moved the data. A CUDA error or a blocked CUDA call "
     "in its process has this effect.",
     "look for a CUDA error in that rank's output, and for Xid lines in dmesg on its host", kSymptom},
    {"link-stuck", Scope::Link, "Data between two ranks does not arrive",
     "NCCL's own counters show that one rank has sent, or is ready to send, what another waits for. A card is named "
     "only if it is on every stuck link and those lead to several hosts, or if its port is down.",
     "check the cards, cables and switch ports on that path with ibstat, and test them once the job has ended",
     kSymptom},
    {"kernel-stuck", Scope::Application, "A rank's own GPU work never ends",
     "Work that is not NCCL's keeps one rank's stream from reaching its next call, and the other ranks wait for that "
     "call. It is mostly a kernel in an endless loop, or one that waits for a flag that nobody sets.",
     "find the kernel with cuda-gdb -p PID, or run again with CUDA_LAUNCH_BLOCKING=1; look for Xid lines in dmesg",
     kSymptom},
});

}  // namespace ncclprobe::knowledge
