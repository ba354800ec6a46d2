"""Many real NCCL ranks, and real faults, on one GPU."""

import ctypes
import functools
import os
import subprocess
import sys
from pathlib import Path

from e2e.harness import BUILD, ProbeTest, mpirun

NCCL = os.environ.get("NCCLPROBE_TEST_NCCL", "libnccl.so.2")
OLD_NCCL = os.environ.get("NCCLPROBE_TEST_OLD_NCCL")
FAULTS = {"LD_PRELOAD": str(BUILD / "tests" / "gpu" / "gpu-faults.so")}
LOST_WRITES = FAULTS | {"GPU_FAULT": "lost-p2p"}
SHM = FAULTS | {"NCCL_P2P_DISABLE": "1"}
SOCKETS = SHM | {"NCCL_SHM_DISABLE": "1"}
ONE_GPU = {"NCCL_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "0"}


def small_shm(size):
    return ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs -o size={size} tmpfs /dev/shm && exec "$@"', "sh"]


@functools.cache
def nccl_version():
    version = ctypes.c_int()
    ctypes.CDLL(NCCL).ncclGetVersion(ctypes.byref(version))
    return version.value


class GpuTest(ProbeTest):
    def setUp(self):
        if nccl_version() < 23003:
            self.skipTest("*** P2P between ranks on one GPU needs NCCL 2.30.3 or later: set NCCLPROBE_TEST_NCCL ***")
        before = set(Path("/dev/shm").glob("nccl-*"))
        self.addCleanup(lambda: self.assertEqual(set(Path("/dev/shm").glob("nccl-*")) - before, set()))

    def start_probe(self, *arguments, ranks=4, environment=None, per_rank=None, wrapper=(), nccl=NCCL):
        flags = ["--share-gpu", "--out", "out", *(["--nccl-lib", nccl] if nccl else []), *arguments]
        return self.start([*wrapper, *mpirun(ranks, flags, per_rank)], ONE_GPU | (environment or {}))

    def probe(self, *arguments, **options):
        return self.show(self.start_probe(*arguments, **options).finish(320))

    def show(self, run):
        print(f"\n{run.output}[exit {run.code} after {run.seconds:.1f} s]", file=sys.stderr, flush=True)
        if keep := os.environ.get("NCCLPROBE_TEST_KEEP"):
            subprocess.run(["cp", "-r", run.folder, f"{keep}/{self._testMethodName}-{run.mark[:4]}"], check=True)
        return run
