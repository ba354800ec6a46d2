import os
import re
import shlex
import signal
import time

from e2e.harness import PROBE, wait_for
from e2e.reports import unpacked

from .rig import FAULTS, LOST_WRITES, NCCL, OLD_NCCL, ONE_GPU, SHM, SOCKETS, GpuTest, small_shm


class Faults(GpuTest):
    def test_lost_peer_writes(self):
        run = self.probe("--budget", "45", environment=LOST_WRITES)
        self.assert_verdict(run, "failed", "p2p-broken")
        self.assertEqual(
            run.report["stages"], {"preflight": "pass", "p2p": "corrupt", "init": "pass", "collective": "hang"}
        )
        self.assert_workaround(run, {"NCCL_P2P_DISABLE": "1"})
        self.assertIn("still lose data", run.report["workaround"]["caveats"][0])
        evidence = run.folder / "out" / "evidence"
        self.assertIn("RUNNING", (evidence / "trial-1" / "ras.txt").read_text())
        self.assertIn("via P2P", (evidence / "trial-1" / "rank-3.log").read_text())
        self.assertIn("<gpu", (evidence / "trial-1" / "rank-0.topology.xml").read_text())
        self.assertIn("libnccl", (evidence / "stacks.txt").read_text())
        self.assert_a_vendor_is_served(run)

    def assert_a_vendor_is_served(self, run):
        files = {name: text.decode() for name, text in unpacked(run.folder / "out").items()}
        gpu = next(one for one in run.report["hosts"][0]["gpus"] if one["uuid"] == run.report["ranks"][0]["gpu_uuid"])
        query = files["evidence/host-of-rank-0/nvidia-smi-q.txt"]
        self.assertTrue(gpu["vbios"])
        for key in ("uuid", "vbios", "serial", "part_number", "inforom"):
            self.assertIn(gpu[key], query, key)
            self.assertIn(gpu[key], files["evidence/gpus.txt"], key)
        self.assertEqual(bool(gpu["serial"]), not re.search(r"^    Serial Number +: (N/A)?$", query, re.MULTILINE))
        self.assertNotRegex(query, r"Process ID|ncclprobe: it ended|\(removed\)")
        self.assertRegex(files["evidence/host-of-rank-0/nvidia-smi-topo.txt"], r"GPU0\s+X")
        self.assertNotRegex(files["ISSUE.md"], r"(?m)^nvidia-smi")
        cured = [
            text
            for number, trial in enumerate(run.report["trials"], 1)
            if trial["outcome"] == "pass" and (text := files.get(f"evidence/trial-{number}/rank-0.log"))
        ]
        self.assertIn("NCCL_P2P_DISABLE set by environment to 1", "".join(cured))

        shared = self.ncclprobe("analyze", run.folder / "out", "--redact", "--out", "out").folder / "out"
        sent = b"".join(unpacked(shared).values()).decode()
        private = [gpu["uuid"][4:], *re.findall(r"(?:Serial Number|GPU PDI) +: (\w{4,})", query)]
        self.assertEqual([word for word in private if word in sent], [])
        self.assertEqual([word for word in private if word not in (shared / "redaction-key.txt").read_text()], [])
        self.assertIn(gpu["vbios"], sent)

    def test_lost_peer_writes_of_one_rank(self):
        run = self.probe(environment=FAULTS, per_rank={2: LOST_WRITES})
        self.assert_verdict(run, "failed", "p2p-broken")
        self.assertEqual(run.finding["ranks"], [2])
        self.assertEqual(run.finding["links"], [[2, 0], [2, 1], [2, 3]])
        rest = run.report["search"]["remainders"][0]["trial"]
        self.assertEqual((rest["ranks"], rest["outcome"]), ([0, 1, 3], "pass"))
        self.assert_workaround(run, {"NCCL_P2P_DISABLE": "1"})

    def test_lost_peer_writes_of_one_rank_in_eight_shrink_to_a_command_that_fails_alike(self):
        run = self.probe(ranks=8, environment=FAULTS, per_rank={5: LOST_WRITES})
        reproducer = run.report["reproducer"]
        self.assertEqual((run.finding["ranks"], reproducer["ranks"], reproducer["bytes"]), ([5], [0, 5], 8))
        # The fault is no setting of NCCL's, so it is injected again, into the same rank.
        words = shlex.split(reproducer["command"])
        inject = ["sh", "-c", '[ "$OMPI_COMM_WORLD_RANK" = 5 ] && export GPU_FAULT=lost-p2p; exec "$@"', "sh"]
        at = words.index(PROBE)
        again = self.show(self.start([*words[:at], *inject, *words[at:], "--out", "out"]).finish())
        self.assertEqual(again.report["stages"], run.report["stages"])

    def test_small_dev_shm(self):
        """Without SHM, NCCL 2.32 keeps a pool of 65 MiB a rank in /dev/shm, so it takes 261 MiB for that to help."""
        if os.geteuid() != 0:
            self.skipTest("*** mounting a small /dev/shm needs root ***")
        run = self.probe(environment=SHM, wrapper=small_shm("320m"))
        self.assert_verdict(run, "failed", "shm-too-small")
        self.assert_workaround(run, {"NCCL_SHM_DISABLE": "1"})

        run = self.probe(environment=SHM, wrapper=small_shm("64m"))
        self.assert_verdict(run, "failed", "shm-too-small")
        self.assertIsNone(run.report["workaround"])
        self.assertIn("NCCL_SHM_DISABLE=1 does not help", run.finding["caveat"])

    def test_a_protocol_set_on_one_rank(self):
        run = self.probe("-e", "1M", "--init-timeout", "8", environment=SOCKETS, per_rank={1: {"NCCL_PROTO": "Simple"}})
        self.assert_verdict(run, "failed", "settings-differ")
        self.assertEqual(run.finding["ranks"], [1])
        self.assert_workaround(run, {"NCCL_PROTO": "Simple"})

    def test_differing_versions(self):
        if not OLD_NCCL:
            self.skipTest("*** set NCCLPROBE_TEST_OLD_NCCL to an NCCL before 2.30 ***")
        flags = [PROBE, "--share-gpu", "--out", "out", "-e", "1M", "--init-timeout", "8", "--nccl-lib"]
        ranks = ["-np", "1", *flags, NCCL, ":", "-np", "1", *flags, OLD_NCCL]
        run = self.show(self.start(["mpirun", *ranks], ONE_GPU).finish())
        self.assert_verdict(run, "failed", "nccl-version-differs")
        self.assertIsNotNone(run.report["workaround"]["nccl_lib"])
        self.assertEqual(len(set(re.findall(r"--nccl-lib (\S+)", run.report["reproducer"]["command"]))), 2)

    def test_a_bad_interface_on_one_rank(self):
        run = self.probe("-e", "1M", per_rank={1: {"NCCL_SOCKET_IFNAME": "ib9"}})
        self.assert_verdict(run, "failed", "socket-interface")
        self.assertEqual(run.finding["ranks"], [1])
        self.assert_workaround(run, {"NCCL_SOCKET_IFNAME": "=lo"})

    def test_frozen_worker(self):
        run = self.start_probe("-n", "50")
        run.await_output("\ninit ")
        os.kill(run.workers(2)[0].pid, signal.SIGSTOP)
        self.assert_verdict(self.show(run.finish()), "failed", "rank-frozen")
        self.assertEqual(run.finding["ranks"], [2])

    def test_a_worker_that_is_killed_during_the_copies_breaks_no_link(self):
        """Eight ranks that take turns on one GPU need long enough for their copies that the kill falls among them."""
        for victim, delay in ((2, 0), (5, 0.05)):
            with self.subTest(victim):
                run = self.start_probe("--stages", "p2p", ranks=8)
                worker = wait_for(lambda run=run, victim=victim: run.workers(victim), "the worker")[0]
                wait_for(lambda run=run: "\npreflight " in run.output, "the end of preflight", pause=0.001)
                time.sleep(delay)
                os.kill(worker.pid, signal.SIGKILL)
                self.assert_verdict(self.show(run.finish()), "failed", "rank-crashed")
                faults = [one for one in run.report["findings"] if one["severity"] != "info"]
                self.assertEqual([one["ranks"] for one in faults], [[victim]])
                self.assertEqual(run.report["stages"]["p2p"], "crash")
                self.assertEqual([link["outcome"] for link in run.report["links"]], ["pass"] * 56)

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
