"""`bisect` on real PyTorch jobs, with four ranks on one GPU."""

import importlib.util
import socket
import sys
import unittest
from pathlib import Path

from e2e.harness import BUILD, PROBE, ROOT
from e2e.soft_hosts import needs_root

from gpu.rig import FAULTS, NCCL, ONE_GPU, GpuTest

TRAINING = [sys.executable, str(Path(__file__).with_name("training_job.py"))]
SOFT_HOST = [sys.executable, ROOT / "tests" / "soft_verbs" / "soft_host.py", BUILD / "tests" / "soft_verbs"]
QUICK = ["--stall-timeout", "8"]
SHARING = ONE_GPU | {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "OMP_NUM_THREADS": "1"}
LOST_WRITES = {"RANKS_PER_HOST": "4", "GPU_FAULT": "lost-p2p"}
WITH_FAULTS = ["sh", "-c", f'LD_PRELOAD="$LD_PRELOAD {NCCL} {FAULTS["LD_PRELOAD"]}" exec "$@"', "sh"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def torchrun():
    flags = ["--nproc-per-node=4", f"--master-port={free_port()}", "--no-python"]
    return [sys.executable, "-m", "torch.distributed.run", *flags]


def bisect(*flags):
    return [PROBE, "bisect", "--out", "out", *flags, "--"]


@unittest.skipUnless(importlib.util.find_spec("torch"), "*** needs PyTorch ***")
class Bisect(GpuTest):
    def search(self, command, environment):
        own = {"NCCL_RAS_ADDR": f"localhost:{free_port()}"}
        return self.show(self.start(command, SHARING | own | environment).finish(480))

    def assert_cured(self, run, finding, settings):
        self.assertEqual(run.finding["id"], finding)
        self.assert_workaround(run, settings)
        self.assertLessEqual(len(run.report["trials"]), 8)

    def test_lost_peer_writes(self):
        run = self.search([*bisect(*QUICK), *torchrun(), *WITH_FAULTS, *TRAINING, "ddp", "outside"], LOST_WRITES)
        self.assert_cured(run, "p2p-transport-broken", {"NCCL_P2P_DISABLE": "1"})
        self.assertEqual(run.code, 2)

    def test_each_run_under_torchrun_gets_a_new_store(self):
        run = self.search([*torchrun(), *bisect(*QUICK), *WITH_FAULTS, *TRAINING, "ddp", "outside"], LOST_WRITES)
        self.assert_cured(run, "p2p-transport-broken", {"NCCL_P2P_DISABLE": "1"})

    @needs_root
    def test_a_dead_card_is_left_out_on_its_host(self):
        """It has the default waits, which must end before NCCL gives up on the link."""
        job = {"WORLD_SIZE": "4", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "LD_PRELOAD": NCCL}
        fabric = {"FABRIC_FAULT": "drop,host=2,nic=1,min-bytes=65536", "NCCL_IB_MERGE_NICS": "0"}
        pods = 'tool="$1 $2 $3"; shift 3; for n in 0 1 2 3; do RANK=$n $tool $n 2 ib "$@" & done; wait'
        command = ["sh", "-c", pods, "sh", *SOFT_HOST, *bisect(), *TRAINING, "ddp_unsynced", "outside"]
        run = self.search(command, job | fabric)
        self.assert_cured(run, "link-stuck", {})
        self.assertEqual(run.report["workaround"]["per_host"], {"node2": {"NCCL_IB_HCA": "^=mlx5_1"}})

    def test_ranks_that_disagree_are_not_cured(self):
        run = self.search([*bisect(*QUICK), *torchrun(), *TRAINING, "small_calls", "collective"], {})
        self.assert_verdict(run, "failed", "collective-mismatch")
        self.assertEqual((len(run.report["trials"]), run.report["workaround"]), (1, None))
