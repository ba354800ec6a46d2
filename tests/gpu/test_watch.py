"""`watch` on real PyTorch jobs, with several ranks on one GPU."""

import importlib.util
import re
import sys
import unittest
from pathlib import Path

from e2e.harness import BUILD, PROBE

from gpu.rig import ONE_GPU, GpuTest

JOB = [sys.executable, str(Path(__file__).with_name("torch_job.py"))]


@unittest.skipUnless(importlib.util.find_spec("torch"), "*** needs PyTorch ***")
class WatchTest(GpuTest):
    def setUp(self):
        """PyTorch brings its own NCCL, and these ranks talk through sockets."""

    def watch(self, case, ranks=4, environment=None):
        flags = ["--out", "out", "--stall-timeout", "8", "--init-timeout", "60", "--kill-on-hang"]
        run = self.start([PROBE, "watch", *flags, "--", *JOB, ranks, case], ONE_GPU | (environment or {}))
        return self.show(run.finish(120))

    def assert_blames_rank_2(self, run, finding, *texts):
        self.assertEqual((run.finding["id"], run.finding["ranks"]), (finding, [2]), run.output)
        for text in texts:
            self.assertIn(text, run.finding["title"])

    def assert_absent(self, run):
        self.assert_blames_rank_2(run, "rank-absent", "collective 6", "allreduce of 1024 float")
        self.assertIn("sleep", " ".join(run.finding["evidence"]))
        self.assertEqual(run.code, 124)

    def test_absent_rank(self):
        self.assert_absent(self.watch("absent"))

    def test_split_and_non_blocking_communicators(self):
        run = self.watch("subgroups", environment={"TORCH_NCCL_USE_COMM_NONBLOCKING": "1"})
        self.assert_absent(run)
        self.assertEqual(run.ids, ["rank-absent"])

    def test_wrong_collective(self):
        self.assert_blames_rank_2(self.watch("wrong_collective"), "collective-mismatch", "collective 6", "broadcast")

    def test_wrong_size(self):
        self.assert_blames_rank_2(self.watch("wrong_size"), "collective-mismatch", "collective 6", "1025 float")

    def test_training_is_unchanged(self):
        unwatched = self.start([*JOB, 4, "train"], ONE_GPU)
        run = self.watch("train")
        self.assertEqual((run.code, run.report["status"], run.ids), (0, "healthy", []), run.output)
        self.assertIn(re.findall(r"loss \S+\n", unwatched.finish(120).stdout)[0], run.stdout)

    def test_graph_capture(self):
        run = self.watch("graph", ranks=2)
        self.assertEqual((run.code, run.stdout), (0, "sum 8\n" * 2), run.output)
        self.assertEqual((run.report["status"], run.ids), ("healthy", []), run.output)

    def test_ctypes_through_plugin_v5(self):
        self.assert_absent(self.watch("absent_by_ctypes"))

    def test_ctypes_through_plugin_v4(self):
        plugin = {"NCCL_PROFILER_PLUGIN": str(BUILD / "tests" / "gpu" / "profiler-v4.so")}
        self.assert_absent(self.watch("absent_by_ctypes", environment=plugin))
