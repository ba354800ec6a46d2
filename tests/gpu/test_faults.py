import os
import signal

from .rig import FAULTS, LOST_WRITES, SHM, SMALL_SHM, SOCKETS, GpuTest


class Faults(GpuTest):
    def test_lost_peer_writes(self):
        run = self.probe("--budget", "45", environment=LOST_WRITES)
        self.assert_verdict(run, "failed", "p2p-broken")
        self.assertEqual(run.report["stages"], {"preflight": "pass", "p2p": "corrupt", "init": "pass", "collective": "hang"})
        self.assert_workaround(run, {"NCCL_P2P_DISABLE": "1"})
        self.assertIn("still lose data", run.report["workaround"]["caveats"][0])
        evidence = run.folder / "out" / "evidence"
        self.assertIn("RUNNING", (evidence / "trial-1" / "ras.txt").read_text())
        self.assertIn("via P2P", (evidence / "trial-1" / "rank-3.log").read_text())
        self.assertIn("<gpu", (evidence / "trial-1" / "rank-0.topology.xml").read_text())
        self.assertIn("libnccl", (evidence / "stacks.txt").read_text())

    def test_lost_peer_writes_of_one_rank(self):
        run = self.probe(environment=FAULTS, per_rank={2: LOST_WRITES})
        self.assert_verdict(run, "failed", "p2p-broken")
        self.assertEqual(run.finding["ranks"], [2])
        self.assertEqual(run.finding["links"], [[2, 0], [2, 1], [2, 3]])
        self.assert_workaround(run, {"NCCL_P2P_DISABLE": "1"})

    def test_small_dev_shm(self):
        if os.geteuid() != 0:
            self.skipTest("*** mounting a small /dev/shm needs root ***")
        run = self.probe(environment=SHM, wrapper=SMALL_SHM)
        self.assert_verdict(run, "failed", "shm-too-small")
        self.assert_workaround(run, {"NCCL_SHM_DISABLE": "1"})

    def test_frozen_worker(self):
        run = self.start_probe("-n", "50")
        run.await_output("\ninit ")
        os.kill(run.workers(2)[0].pid, signal.SIGSTOP)
        self.assert_verdict(self.show(run.finish()), "failed", "rank-frozen")
        self.assertEqual(run.finding["ranks"], [2])

    def test_rank_without_a_gpu(self):
        run = self.probe(per_rank={1: {"CUDA_VISIBLE_DEVICES": ""}})
        self.assert_verdict(run, "failed", "no-gpu")
        self.assertEqual(run.finding["ranks"], [1])

    def test_differing_buffer_sizes_corrupt_sums(self):
        run = self.probe(environment=SOCKETS, per_rank={1: {"NCCL_BUFFSIZE": "1048576"}})
        self.assert_verdict(run, "failed", "settings-differ")
        self.assertEqual(run.report["stages"]["collective"], "corrupt")
        self.assertRegex(run.finding["title"], r"wrong data at \d+ [KM]iB")
        self.assertEqual({one["scope"] for one in run.report["findings"] if one["severity"] != "info"}, {"config"})
        self.assert_workaround(run, {"NCCL_BUFFSIZE": None})

    def test_ctrl_c_during_a_hang_leaves_nothing(self):
        run = self.start_probe("--stall-timeout", "60", environment=LOST_WRITES)
        run.await_output("\ninit ")
        run.process.send_signal(signal.SIGINT)
        self.show(run.finish())
        self.assertEqual((run.report["complete"], run.report["early_end"]["reason"]), (False, "signal"))
