#pragma once

#include "knowledge/cause.hpp"
#include "knowledge/instructions/jobs.hpp"

namespace ncclprobe::knowledge {

/// Causes for which NCCL refuses to start, or refuses a call, and says so.
inline constexpr auto kRefusalCauses = std::to_array<Cause>({
    {"graph-file",
     Scope::Config,
     "NCCL_GRAPH_FILE does not fit the job",
     "The file fixes NCCL's rings and trees for one set of GPUs and cards, so it fails in a job that uses fewer or "
     "others. A cloud's image may set it in /etc/nccl.conf.",
     "unset NCCL_GRAPH_FILE, also in /etc/nccl.conf, or use all the GPUs that the file describes",
     {kNcclSettings},
     {Instruction{"Let NCCL work out its own rings and trees. Take the variable out of /etc/nccl.conf too.",
                  "unset NCCL_GRAPH_FILE"}}},
    {"topology-file",
     Scope::Config,
     "NCCL's topology file is unusable",
     "The file that NCCL_TOPO_FILE names is missing or damaged, or was written for another machine or a newer NCCL.",
     "get the file for this machine type, or unset NCCL_TOPO_FILE, also in /etc/nccl.conf; NCCL_TOPO_DUMP_FILE shows "
     "what NCCL finds by itself",
     {kNcclSettings,
      Instruction{"Write out the topology that NCCL finds by itself, to compare it with the file. This needs "
                  "the variable out of /etc/nccl.conf too.",
                  "env -u NCCL_TOPO_FILE NCCL_TOPO_DUMP_FILE=found.xml COMMAND"}},
     {Instruction{"Let NCCL find the topology by itself. In a virtual machine, it may then choose slower paths.",
                  "unset NCCL_TOPO_FILE"}}},
    {"topology-detection",
     Scope::Config,
     "NCCL cannot work out the host's topology",
     "NCCL reads the PCI tree from /sys. A container or a virtual machine may show only a part of it, and an old NCCL "
     "has room for fewer devices than a large host has.",
     "mount the host's /sys in the container and upgrade NCCL; in a virtual machine, set NCCL_TOPO_FILE to the "
     "provider's file",
     {Instruction{"See whether the GPUs and network cards show in the PCI tree. Run this inside the job's container.",
                  "lspci -tv"},
      kFirstWarnings},
     {Instruction{"In a virtual machine, give NCCL the provider's file for this machine type.",
                  "export NCCL_TOPO_FILE=PROVIDER_FILE"}}},
    {"nccl-build-differs",
     Scope::Config,
     "The program or a plugin was built for another NCCL",
     "NCCL checks the version that its device API and its plugins were compiled against.",
     "load the NCCL that it was built for, or build it again; NCCL_NET_PLUGIN=none runs without the network plugin",
     {kFirstWarnings, kLoadedLibraries},
     {Instruction{"If the network plugin is the misfit, run without it. Traffic between hosts may then be much slower.",
                  "export NCCL_NET_PLUGIN=none"}}},
    {"feature-missing",
     Scope::Config,
     "The program needs a feature of NCCL that this system lacks",
     "FP8, graph capture, symmetric memory, multicast and GPU-initiated networking each need certain GPUs, cards or "
     "drivers.",
     "in the program, turn off the feature that NCCL's warning names; or run on GPUs, cards and a driver that have it",
     {kFirstWarnings, Instruction{"Show the GPUs' compute capability and the driver.",
                                  "nvidia-smi --query-gpu=name,compute_cap,driver_version --format=csv"}}},
    {"bad-argument",
     Scope::Application,
     "The program passes NCCL a wrong argument",
     "NCCL checked a call's buffer, root, type, window or communicator and refused it. The system is not at fault.",
     "in the program, correct the argument that NCCL's warning names; a buffer must be on the GPU of its communicator",
     {kFirstWarnings,
      Instruction{"Have NCCL check the buffers of each call. Before NCCL 2.29.7, set NCCL_CHECK_POINTERS=1 instead.",
                  "NCCL_DEBUG=WARN NCCL_CHECK_MODE=DEBUG_LOCAL COMMAND"}}},
    {"call-order",
     Scope::Application,
     "The program calls NCCL at the wrong time",
     "It uses a communicator that is gone, or makes calls in a group or a graph capture that do not go together.",
     "in the program, use no communicator after it is destroyed or aborted, end every group that is started, and "
     "capture all of a group's streams or none",
     {kFirstWarnings, kWatch}},
    {"host-limit",
     Scope::Config,
     "The host denies NCCL memory or a thread",
     "The host's memory is used up, or the job has reached a limit on its memory or its number of threads.",
     "raise the job's limits (ulimit -v, ulimit -u, the container's memory and pids), or start fewer data workers",
     {Instruction{"Show the limits of a running rank.", "grep -E 'processes|address space' /proc/PID/limits"},
      Instruction{"Inside a container, compare what it uses with its limits.",
                  "grep . /sys/fs/cgroup/{pids,memory}.{current,max}"}},
     {Instruction{"Raise the limits as far as you may, in the script that starts the ranks.",
                  "ulimit -u \"$(ulimit -Hu)\" -v \"$(ulimit -Hv)\""}}},
});

}  // namespace ncclprobe::knowledge
