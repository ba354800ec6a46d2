#pragma once

#include "knowledge/cause.hpp"

namespace ncclprobe::knowledge {

/// The limits of a run or of an input.
inline constexpr auto kRunCauses = std::to_array<Cause>({
    {"worker-unkillable", Scope::Host, "A process outlives SIGKILL",
     "It is stuck inside the kernel, most often in the GPU driver.", "reboot the host", kSymptom},
    {"contact-lost", Scope::Fabric, "The ranks lost contact with each other",
     "A supervisor died or froze, or MPI's network failed. Silence does not show which side is at fault, so nobody "
     "is blamed.",
     "run it again; if it recurs, look at the launcher's messages and at the network between the hosts"},
    {"member-absent", Scope::Config, "A pod, a host or a rank did not come",
     "Not all processes of the launch reached rank 0 in time, so nothing was tested. The missing ones may not have "
     "started, may be unable to reach it, or may have another NCCLPROBE_TOKEN.",
     "see whether it started, and read its output; if it is only slow, raise --join-timeout"},
    {"mpi-stalled", Scope::Config, "MPI does not start",
     "MPI_Init never returned, so nothing was tested. NCCL has no part in this.",
     "check that every rank was started and that a plain MPI program runs; name the network with --mca "
     "btl_tcp_if_include"},
    {"ended-early", Scope::Config, "The run did not finish",
     "A signal, the time budget or an error of ncclprobe's own ended it.",
     "run it again, with a larger --budget if that ran out"},
    {"hang-unconfirmed", Scope::Fabric, "NCCL did not finish in the short time that the budget allowed",
     "It may hang, but healthy machines can take longer than this wait. Nobody is blamed.",
     "run it again with a larger --budget", kSymptom},
    {"comparison-unfinished", Scope::Config, "The speeds of GPUs and hosts were not all compared",
     "Every stage finished, and the budget ended in the search for slow parts that follows them.",
     "run it again with a larger --budget"},
    {"gpus-uncounted", Scope::Config, "The GPUs could not be counted in time",
     "CUDA started slowly, as it does with a cold driver, so only one rank was started.",
     "run it again, or say how many ranks to start with -g; persistence mode keeps the driver ready"},
    {"host-name-shared", Scope::Config, "Several machines have one host name",
     "Their boot ids differ, so NCCL tells them apart. The report calls them NAME, NAME#2 and so on.",
     "give each machine a name of its own"},
    {"diagnosis-incomplete", Scope::Config, "One of ncclprobe's checks failed",
     "An error in ncclprobe kept it from looking for one cause. The status still follows from what was seen to happen.",
     "send this report to the ncclprobe project"},
    {"single-rank", Scope::Config, "No communication was tested", "One rank has nobody to talk to.",
     "start one rank for each GPU, on two or more GPUs"},
    {"workload-skipped", Scope::Config, "A type or operator is not available",
     "This NCCL or GPU lacks something that was asked for.", "choose another -d or -o, or a newer NCCL"},
    {"replay-passed", Scope::Config, "The recorded calls pass on their own",
     "A replay has the job's last calls, but not its timing, its other GPU work or its memory use.",
     "replay on the job's hosts, with its settings and --repeat 50"},
    {"replay-partial", Scope::Config, "Some recorded calls were not replayed",
     "Only calls that all their ranks made alike are replayed. Any other would hang on healthy hardware too.",
     "run ncclprobe analyze on the recording"},
    {"replay-no-subsets", Scope::Config, "A replay did not look for a guilty GPU or host",
     "The calls that fail involve only some ranks, so other ranks passing would show nothing.",
     "run ncclprobe on the same ranks, with the failing collective and size"},
    {"end-not-shown", Scope::Config, "The log does not show how the job ended",
     "NCCL started without an error. A hang prints nothing, so such a log fits both a hang and a job that ran well.",
     "if the job hung, run ncclprobe on the same hosts, with the same launcher and settings"},
    {"input-unread", Scope::Config, "An input could not be read",
     "It is damaged, cut off, past a limit or no log. The failure may be in the part that was not read.",
     "copy or export it again, or unpack it yourself; if it is no log, leave it out"},
    {"input-left-out", Scope::Config, "Files that are no logs were left out",
     "A folder or an archive holds links, devices, FIFOs or pickles such as checkpoints.",
     "none needed, unless one of them leads to a log; then name that log"},
    {"nothing-recognised", Scope::Config, "The input holds nothing that ncclprobe knows",
     "No NCCL log, PyTorch message or known tool output was found, so nothing can be said.",
     "run the job again with NCCL_DEBUG=INFO, and analyze the output of all ranks"},
});

}  // namespace ncclprobe::knowledge
