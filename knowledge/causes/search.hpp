#pragma once

#include "knowledge/cause.hpp"

namespace ncclprobe::knowledge {

/// What experiments on settings and on subsets of the ranks show.
inline constexpr auto kSearchCauses = std::to_array<Cause>({
    {"gpu-at-fault", Scope::Gpu, "NCCL fails only with one GPU",
     "Groups fail with this GPU and pass with another in its place. Its slot or its own NIC may be the real fault.",
     "leave that GPU or its host out; look for Xid lines in dmesg, then reset, reseat or replace it", kSymptom},
    {"host-at-fault", Scope::Host, "NCCL fails only with one host",
     "Groups fail with this host, whichever of its GPUs is used, and pass with another host in its place.",
     "leave that host out; check its NICs, cables, driver and dmesg, and reboot it", kSymptom},
    {"link-at-fault", Scope::Link, "NCCL fails only between two GPUs or two hosts",
     "Each end works with other partners.",
     "check the path between the two: NVLink or PCIe within a host; cables, switch ports and routes between hosts",
     kSymptom},
    {"group-at-fault", Scope::Fabric, "NCCL fails only with several ranks together",
     "Swapping any one of them for another makes the failure go away.",
     "leave one of them out, and look for what they share: a switch, a root complex, a rail", kSymptom},
    {"culprits-inseparable", Scope::Link, "Two suspects that cannot be told apart",
     "With only two GPUs or two hosts, a fault of one looks the same as a fault of the other or of their link.",
     "run again with a third GPU or host that is known to work"},
    {"no-culprit", Scope::Fabric, "No single part stands out",
     "Other ranks fail in the same way, or the failure needs many ranks at once. Excluding a host will not help.",
     "look at what all ranks share: settings, NCCL, the driver, the switches"},
    {"group-fails", Scope::Fabric, "A smaller group fails although the whole job passes",
     "The group uses a link or transport that the whole job does not, or it met a rare fault.",
     "test that group by itself, with --ranks and --repeat, so that the search can corner it"},
    {"gpu-wedged", Scope::Gpu, "A GPU stopped working after a hang",
     "It passed before the hang and cannot be opened after it. Later trials would prove nothing.",
     "reset the GPU (nvidia-smi -r) or reboot, then run again", kSymptom},
    {"slower-than-peers", Scope::Host, "A GPU, link or host is slow",
     "Groups with it reach less than half the bandwidth of like groups without it, in every run.",
     "check its PCIe width, NVLinks, NIC speed, cables and clocks"},
    {"slower-than-rated", Scope::Fabric, "NCCL is far slower than the hardware is rated for",
     "It reaches under a tenth of what the NVLinks, PCIe links and RDMA ports in use are rated for. This shows even "
     "when all parts are equally slow.",
     "look at what these ranks share: NCCL's settings, GPUDirect RDMA, the switches, and other jobs' traffic"},
    {"busbw-low", Scope::Fabric, "The bus bandwidth is below the floor",
     "The largest size ran slower than --min-busbw asks for.",
     "see which transports were used, and compare with a known good run"},
    {"slow-transport", Scope::Config, "NCCL silently uses a slow transport within a host",
     "It fell back to sockets or host memory, and no setting asked for that.",
     "let all ranks of a host share one container, host name and /dev/shm, and see all its GPUs"},
    {"rest-untested", Scope::Fabric, "The ranks that are left were not run",
     "A culprit was named, but the search ended before it had run the other ranks without it.",
     "run again without the culprit, or with a larger --budget"},
    {"links-untested", Scope::Fabric, "Some paths between GPUs carried no data",
     "Most collectives use only the paths between neighbours in a ring or a tree.",
     "add --collectives allreduce,alltoall, which sends data between every two GPUs"},
    {"stages-skipped", Scope::Config, "Some stages or ranks were left out",
     "The verdict covers only what --stages and --ranks chose.", "run without --stages and --ranks"},
    {"speed-not-judged", Scope::Fabric, "The speed of NCCL was not judged in full",
     "Speed is judged against like groups of ranks, against the hardware's rating, and against --min-busbw. Without "
     "the last two, a system whose parts are all slow looks sound.",
     "pass --min-busbw with a figure from a run that is known to be good"},
    {"setting-limits-search", Scope::Config, "A setting of yours kept the search from trying alternatives",
     "Advice only ever narrows your own settings, so the search did not try what they rule out.",
     "if you do not know why the setting is there, ask who set it; if it is safe to drop, run again without it"},
    {"setting-cures", Scope::Config, "NCCL fails unless one of its features is changed",
     "A protocol, algorithm, memory mode or NIC choice fails here. The setting is a workaround, not the cause.",
     "keep the setting, try a newer NCCL and driver, and send this report to NVIDIA"},
});

}  // namespace ncclprobe::knowledge
