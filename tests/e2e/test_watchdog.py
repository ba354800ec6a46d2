"""Ranks that freeze or die, and runs that are cut short."""

import signal

from .harness import PROBE, ProbeTest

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

    def test_a_fault_seen_before_the_budget_ends_stands(self):
        run = self.simulate("hang,transport=p2p", "--stall-timeout", "100", "--budget", "6")
        self.assert_verdict(run, "failed", "p2p-broken")

    def test_mpi_that_never_starts(self):
        probe = [PROBE, "--simulate", "healthy", "--out", "out", "--budget", "4"]
        run = self.start(["mpirun", "-np", "1", *probe, ":", "-np", "1", "sleep", "100"]).finish()
        self.assert_ended_by(run, "mpi-stalled")
