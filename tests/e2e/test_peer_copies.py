"""The p2p stage with real workers. tests/unit/p2p holds its rules on thousands of cases."""

import os
import signal

from .harness import ProbeTest
from .machines import lay_out

NVSWITCH = {"pcie": 32, "each_gpu": "switched=1;links=18;link-mbps=26562"}


def faults(run):
    return [(one["id"], one["ranks"]) for one in run.report["findings"] if one["severity"] != "info"]


class Deaths(ProbeTest):
    def test_a_killed_worker_breaks_no_link(self):
        """Rank 0 freezes in the first round, and so holds the stage until the kill has come."""
        run = self.start_simulation("freeze,stage=p2p,link=0-3", "--stages", "p2p", "--stall-timeout", "2")
        run.await_output("\npreflight ")
        os.kill(run.workers(2)[0].pid, signal.SIGKILL)
        self.assert_verdict(run.finish(), "failed")
        self.assertEqual(sorted(faults(run)), [("rank-crashed", [2]), ("rank-frozen", [0])], run.output)
        self.assertEqual([link["link"] for link in run.report["links"] if link["outcome"] != "pass"], [[0, 3]])


class SeveralFaults(ProbeTest):
    def test_one_hosts_bad_gpu_hides_nothing_on_another(self):
        run = self.simulate("hosts=2;error,stage=p2p,rank=0;corrupt,stage=p2p,link=4-5", "--stages", "p2p", ranks=8)
        self.assert_verdict(run, "failed", "p2p-broken")
        self.assertEqual((faults(run), run.finding["links"]), ([("p2p-broken", []), ("p2p-broken", [0])], [[4, 5]]))

    def test_wrong_data_through_the_host_is_the_gpus_own_fault(self):
        run = self.simulate("corrupt,stage=p2p,transport=shm,rank=1", "--stages", "p2p")
        self.assert_verdict(run, "failed")
        self.assertEqual(faults(run), [("gpu-failed", [1])])
        self.assertRegex(run.stdout, r"p2p +WRONG +rank 1 saw wrong data")


class Speed(ProbeTest):
    def on_machine(self, fault, **changes):
        root = lay_out(self.new_folder(), "a100-pcie-two-sockets", **changes)
        return self.simulate(f"machine={root}{fault}", "--stages", "p2p")

    def test_a_sound_host_reaches_its_rating(self):
        run = self.on_machine("", **NVSWITCH)
        self.assert_verdict(run, "healthy")
        self.assertNotIn("copy-speed-unjudged", run.ids)

    def test_a_host_that_is_slow_throughout_is_seen(self):
        run = self.on_machine(";slow,stage=p2p;slow,stage=p2p,transport=shm", **NVSWITCH)
        self.assert_verdict(run, "degraded")
        self.assertEqual(faults(run), [("p2p-slow", []), ("host-copy-slow", [0, 1, 2, 3])])
        self.assertIn("rated for 478 GB/s", run.finding["evidence"][0])

    def test_a_slow_link_that_nccl_avoids_is_a_note(self):
        run = self.on_machine(";slow,stage=p2p,link=0-3")
        self.assert_verdict(run, "healthy")
        self.assertIn("p2p-slow", run.ids)
