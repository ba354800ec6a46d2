"""A real PyTorch job that hangs is recorded, and replayed without PyTorch."""

import importlib.util
import json
import sys

from e2e.harness import PROBE, mpirun
from e2e.test_replay import TRAINING

from .rig import FAULTS, LOST_WRITES, NCCL, ONE_GPU, GpuTest

JOB = """
import os
import torch
import torch.distributed as dist

torch.cuda.set_device(0)
dist.init_process_group("nccl", init_method="file://" + os.path.abspath("store"),
                        rank=int(os.environ["OMPI_COMM_WORLD_RANK"]), world_size=4)
private_weights = torch.ones(1 << 16, device="cuda")
for _ in range(3):
    dist.all_reduce(private_weights)
torch.cuda.synchronize()
"""


class Replay(GpuTest):
    def replay(self, source, *arguments, environment=None):
        flags = ["replay", source, "--share-gpu", "--nccl-lib", NCCL, "--out", "out", *arguments]
        return self.show(self.start(mpirun(4, flags), ONE_GPU | (environment or {})).finish(320))

    def record_hang(self):
        if importlib.util.find_spec("torch") is None:
            self.skipTest("*** this needs PyTorch ***")
        folder = self.new_folder()
        (folder / "private_job.py").write_text(JOB)
        # PyTorch's own NCCL is too old for P2P on one GPU, so the one under test is loaded ahead of it.
        job = {"LD_PRELOAD": f"{FAULTS['LD_PRELOAD']} {NCCL}", "NCCL_MULTI_RANK_GPU_ENABLE": "1"}
        watch = [PROBE, "watch", "--out", "recording", "--stall-timeout", "20", "--kill-on-hang", "--"]
        command = [*watch, "mpirun", "-np", "4", sys.executable, "private_job.py"]
        run = self.show(self.start(command, ONE_GPU | LOST_WRITES | job, folder).finish(180))
        self.assertEqual(run.code, 124, run.output)
        self.assertIn("replay", run.output)
        return folder / "recording"

    def test_a_job_hung_by_lost_peer_writes(self):
        run = self.replay(self.record_hang(), environment=LOST_WRITES)
        self.assert_verdict(run, "failed", "p2p-broken")
        self.assertEqual(run.report["stages"]["collective"], "hang")
        self.assert_workaround(run, {"NCCL_P2P_DISABLE": "1"})
        self.assertEqual(len(run.report["reproducer"]["calls"]), 1)
        self.assertIn("allreduce of 65536 float (sum)", run.report["reproducer"]["calls"][0])
        self.assertTrue((run.folder / "out" / "evidence" / "reproducer.json").is_file())
        for file in (run.folder / "out").rglob("*.*"):
            self.assertNotIn(b"private_", file.read_bytes(), file)

    def test_splits_groups_and_messages_pass_on_a_healthy_gpu(self):
        script = self.new_folder() / "script"
        script.write_text(json.dumps(TRAINING))
        run = self.replay(script)
        self.assert_verdict(run, "healthy")
        self.assertIn("replay-passed", run.ids)
