#pragma once

#include "knowledge/cause.hpp"

namespace ncclprobe::knowledge {

/// Causes in a job's settings and calls, and failures whose cause is unknown.
inline constexpr auto kJobCauses = std::to_array<Cause>({
    {"nccl-version-differs", Scope::Config, "Ranks load different NCCL versions",
     "Init then fails with an obscure message, or hangs. Only NCCL 2.23 and later say so themselves.",
     "use one NCCL version everywhere, pip's and the system's copies included"},
    {"network-differs", Scope::Config, "Ranks use different networks or plugins",
     "Each group of hosts passes alone, and a mix hangs or fails.",
     "install the same plugin and working InfiniBand on every host; until then, set NCCL_IB_DISABLE=1 and "
     "NCCL_NET_PLUGIN=none"},
    {"settings-differ", Scope::Config, "NCCL's settings differ between ranks",
     "NCCL does not compare most settings across ranks. A difference can hang a job, or give wrong sums with no "
     "error.",
     "give every rank the same value (mpirun forwards only what -x names); check /etc/nccl.conf and ~/.nccl.conf on "
     "each host"},
    {"hardware-differs", Scope::Config, "The hosts have mixed hardware",
     "With mixed GPUs or CPUs, ranks can choose different algorithms at some size, and hang or give wrong results.",
     "use uniform hosts or a newer NCCL; until then, pin both NCCL_ALGO and NCCL_PROTO"},
    {"driver-differs", Scope::Config, "The hosts have different drivers",
     "This usually works, but NCCL turns features on by the driver version, so ranks can disagree.",
     "install one driver version on all hosts"},
    {"bad-setting", Scope::Config, "A setting has a value that NCCL cannot use",
     "An unknown word, an impossible choice of algorithm or network, or a word such as true, which NCCL reads as 0.",
     "correct or unset it"},
    {"ll128", Scope::Config, "The LL128 protocol corrupts data or hangs",
     "LL128 is safe only on some hardware. NCCL_PROTO=LL128, ^LL and ^Simple all force it past NCCL's own check.",
     "set NCCL_PROTO=Simple, or ^LL128 where no network plugin needs Simple; do not force LL128, and try a newer NCCL"},
    {"rank-frozen", Scope::Host, "A rank's process stopped running",
     "The process was stopped by a signal, or none of its threads ran any more. The other ranks only wait for it.",
     "find what stopped it: a debugger, a signal, a frozen cgroup, or a host that is out of memory", kSymptom},
    {"collective-mismatch", Scope::Application, "Ranks make different calls",
     "At the same place in their sequence, ranks differ in collective, size, type, operator or root. The job hangs, "
     "or runs on with wrong data.",
     "make every rank issue the same calls in the same order; look for branches that depend on the rank or its data"},
    {"nccl-misuse", Scope::Application, "The program calls NCCL wrongly",
     "Ranks disagree on their number, a rank number is used twice, or a non-blocking call was not waited for.",
     "give each process its own rank and the same world size; poll ncclCommGetAsyncError after a non-blocking call"},
    {"application-error", Scope::Application, "The job failed with an error of its own",
     "The first failure is an exception or a kernel fault in the job's own code or libraries. NCCL is not the cause: "
     "its errors on the other ranks only follow from this one.",
     "mend the error that the evidence quotes; changing NCCL's settings or the hosts will not help"},
    {"ended-from-outside", Scope::Application, "The job was ended from outside",
     "A time limit, preemption, a cancellation, Ctrl-C or a hang-up ended it. The errors after that only follow from "
     "it. If the job had stopped making steps before, it may have hung.",
     "if the job had stopped making progress, run ncclprobe on the same hosts, with the same launcher and settings"},
    {"error-outlived", Scope::Application, "An error that did not stop the job",
     "The job made further steps after this error, or was restarted, or had already finished when it came.",
     "none needed, unless it comes again or the job's results are missing"},
    {"rank-crashed", Scope::Host, "A rank's process died",
     "The process ended by a signal or exited. The other ranks only lost their peer.",
     "read that rank's log, and dmesg on its host for the OOM killer and Xid lines", kSymptom},
    {"rank-absent", Scope::Application, "A rank never joined a collective",
     "The other ranks wait in a call that this rank has not made.",
     "look at that rank's stack: it is busy or blocked elsewhere", kSymptom},
    {"send-unmatched", Scope::Application, "A send or a receive has no partner",
     "A send needs a receive on its peer, in the same communicator and at the same place in their sequence.",
     "give each send its receive; check the peers' numbers, and that both sides loop equally often"},
    {"deadlock", Scope::Application, "Ranks wait for each other in a circle",
     "Each rank waits in a call that another would make only after its own has finished. Most often ranks use two "
     "communicators in different orders, or both send before they receive.",
     "issue the calls in one order on all ranks, or put them between ncclGroupStart and ncclGroupEnd"},
    {"rank-late", Scope::Application, "One rank is always late",
     "The others reach each collective first and wait, so the whole job runs at this rank's pace.",
     "compare its work, data loading, CPU binding and GPU clocks with those of the other ranks"},
    {"job-paused", Scope::Application, "The job stalled and went on",
     "Ranks waited, and then went on or were waiting for one that was at work, as during a checkpoint or a "
     "compilation.",
     "if such pauses are normal for this job, raise --stall-timeout"},
    {"calls-unseen", Scope::Config, "Some of the job's calls were not seen",
     "A statically linked CUDA runtime hides the replays of graphs, the profiler interface hides the operator, a "
     "record "
     "can be incomplete, and a running process may be closed to us. Nothing is claimed about what was not seen.",
     "if the fault may lie there, run once without CUDA graphs, or with NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,COLL"},
    {"gpu-failed", Scope::Gpu, "A GPU fails on its own",
     "With no other rank involved, the GPU gave wrong data or CUDA reported a hardware error. If it only failed or "
     "hung "
     "while like GPUs of its host worked, the finding is not proven.",
     "look for Xid lines in dmesg, then reset the GPU or reboot; if it still fails, replace the GPU", kSymptom},
    {"worker-failed", Scope::Host, "A rank could not start its tests",
     "Starting a worker, loading a library or opening the GPU failed or took too long, and nothing shows a GPU at "
     "fault. "
     "A slow file system, a cold driver or a lack of memory can do this.",
     "start from the error in the evidence; after a timeout, run again with a longer --init-timeout", kSymptom},
    {"host-copy-slow", Scope::Gpu, "Copies between a GPU and its host are slow",
     "Measured alone, the GPU reaches a tenth of what its PCIe path is rated for, or far less than like GPUs do. "
     "NVLink "
     "can hide this from collectives, but not from data loading.",
     "compare LnkSta with LnkCap in sudo lspci -vv while the GPU is busy; if the link stays slow, reseat the GPU"},
    {"copy-speed-unjudged", Scope::Link, "The speed of some copies was not judged",
     "A shared or busy GPU has no speed of its own. Where the hardware states no rate, copies are compared only with "
     "each other, which misses a host that is slow throughout.",
     "none needed; to judge a shared or busy GPU, test it idle and with one rank"},
    {"inspection-failed", Scope::Host, "A host's facts could not be read",
     "NVML hung or crashed, as it does when a GPU has fallen off the bus. NCCL uses NVML too.",
     "see whether nvidia-smi answers on that host, and look for Xid lines in dmesg"},
    {"stall-not-repeated", Scope::Fabric, "A stall that did not come back",
     "One run stalled and all later ones passed: a rare fault, or a host that was very busy for a moment.",
     "run again with --repeat 50, and a --budget to match"},
    {"nccl-hang", Scope::Fabric, "NCCL hangs", "Ranks wait inside NCCL and make no progress. No workaround is known.",
     "send this report to NVIDIA or your vendor", kSymptom},
    {"nccl-error", Scope::Fabric, "NCCL reports an error", "A call failed, and no workaround is known.",
     "start from the first warning in the evidence; send this report to NVIDIA or your vendor", kSymptom},
    {"data-corrupt", Scope::Fabric, "A collective gives wrong data",
     "NCCL reported success, but the result is wrong. No workaround is known.",
     "do not train on these ranks; send this report to NVIDIA or your vendor", kSymptom},
});

}  // namespace ncclprobe::knowledge
