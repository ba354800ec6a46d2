"""Ranks that freeze or die, and runs that are cut short."""

import contextlib
import os
import random
import signal
import time

from .harness import PROBE, ProbeTest, wait_for

LONG_HANG = ("hang,stage=collective", "--stall-timeout", "100")


class Workers(ProbeTest):
    def test_a_frozen_rank_is_told_from_those_that_wait(self):
        for stage in ("p2p", "init", "collective"):
            with self.subTest(stage):
                run = self.simulate(f"freeze,rank=2,stage={stage}")
                self.assert_verdict(run, "failed", "rank-frozen")
                self.assertEqual(run.finding["ranks"], [2])

    def test_a_crashed_rank_is_told_from_those_that_lose_it(self):
        run = self.simulate("hosts=4;crash,rank=1,stage=collective", "--no-bisect")
        self.assert_verdict(run, "failed", "rank-crashed")
        self.assertEqual(run.finding["ranks"], [1])

    def test_a_worker_killed_at_any_moment_is_all_that_is_blamed(self):
        seed = int(os.environ.get("NCCLPROBE_TEST_SEED", "1"))
        draw = random.Random(seed)
        for after in (None, "preflight", "p2p", "init"):
            spec, rank, delay = draw.choice(["healthy", "hosts=2"]), draw.randrange(4), draw.uniform(0, 0.1)
            with self.subTest(seed=seed, spec=spec, after=after, rank=rank):
                run = self.start_simulation(spec, "--repeat", "2", "--stall-timeout", "5")
                if after:
                    run.await_output(f"\n{after} ")
                time.sleep(delay)
                wait_for(lambda run=run, rank=rank: self.kill_a_worker(run, rank, draw), "a worker")
                self.assert_blames_only(run.finish(), rank)

    def kill_a_worker(self, run, rank, draw):
        with contextlib.suppress(ProcessLookupError, IndexError):
            os.kill(draw.choice(run.workers(rank)).pid, signal.SIGKILL)
            return True
        return run.process.poll() is not None

    def assert_blames_only(self, run, rank):
        self.assertEqual((run.report["complete"], run.report["workaround"]), (True, None), run.output)
        for finding in run.report["findings"]:
            if finding["severity"] != "info":
                self.assertIn(finding["id"], ("rank-crashed", "inspection-failed"), run.output)
                self.assertIn((finding["ranks"], finding["links"]), [([rank], []), ([], [])], run.output)
        self.assertEqual(self.ncclprobe("summary", "drain-reason", "out", folder=run.folder).stdout, "")

    def test_a_stall_over_rdma_waits_for_its_retries(self):
        flags = ["--simulate", "hosts=2;hang,transport=ib", "-g", "2", "--no-bisect", "--out", "out"]
        run = self.ncclprobe(*flags, environment={"NCCL_IB_RETRY_CNT": "1"})
        self.assert_verdict(run, "failed", "nccl-hang")
        self.assertGreater(run.report["trials"][0]["incident"]["waited_seconds"], 6.4)

    def test_slow_is_not_hung(self):
        self.assertEqual(self.simulate("slow,stage=init", "--stall-timeout", "0.5").code, 0)


class EarlyEnds(ProbeTest):
    def assert_ended_by(self, run, reason):
        report = run.report
        self.assertEqual((report["status"], report["complete"]), ("untested", False), run.output)
        self.assertEqual(report["early_end"]["reason"], reason)
        self.assertEqual([finding["ranks"] for finding in report["findings"] if finding["ranks"]], [])

    def test_ctrl_c(self):
        run = self.start_simulation(*LONG_HANG)
        run.await_output("\ninit ")
        self.assertEqual((run.report["complete"], run.report["stages"]["init"]), (False, "pass"))
        run.process.send_signal(signal.SIGINT)
        self.assert_ended_by(run.finish(), "signal")

    def test_ctrl_c_without_a_launcher(self):
        run = self.start([PROBE, "--out", "out", "--simulate", *LONG_HANG])
        run.await_output("\ninit ")
        run.process.send_signal(signal.SIGINT)
        self.assert_ended_by(run.finish(), "signal")
        self.assertEqual(run.code, 3)

    def test_budget(self):
        run = self.simulate(*LONG_HANG, "--budget", "6")
        self.assert_ended_by(run, "budget")
        self.assertEqual(run.code, 3)

    def test_a_wait_that_the_budget_cut_short_shows_a_hang_but_proves_none(self):
        run = self.simulate("hang,stage=init,rank=0", "--budget", "16", "--stages", "init", ranks=2)
        self.assert_verdict(run, "failed", "hang-unconfirmed")
        errors = [one for one in run.report["findings"] if one["severity"] == "error"]
        self.assertEqual([(one["confidence"], one["hosts"]) for one in errors], [("suspect", [])])

    def test_a_pass_stands_if_the_budget_ends_while_speeds_are_compared(self):
        run = self.start_simulation("slow,stage=init", "--budget", "12", "--stall-timeout", "100")
        run.await_output("\nallreduce ")
        # A stopped worker holds the comparison up.
        while run.process.poll() is None:
            for worker in run.workers(0) + run.workers(3):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(worker.pid, signal.SIGSTOP)
            time.sleep(0.1)
        self.assert_verdict(run.finish(), "healthy")
        self.assertIn("comparison-unfinished", run.ids)

    def test_a_fault_seen_before_the_budget_ends_stands(self):
        run = self.simulate("hang,transport=p2p", "--stall-timeout", "100", "--budget", "6")
        self.assert_verdict(run, "failed", "p2p-broken")

    def test_mpi_that_never_starts(self):
        probe = [PROBE, "--simulate", "healthy", "--out", "out", "--budget", "4"]
        run = self.start(["mpirun", "-np", "1", *probe, ":", "-np", "1", "sleep", "100"]).finish()
        self.assert_ended_by(run, "mpi-stalled")
