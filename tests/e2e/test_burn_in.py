"""--duration."""

import signal

from .harness import PROBE, ProbeTest, wait_for

QUICK = ["-g", "2", "-b", "1M", "--stall-timeout", "30", "--out", "out"]


class BurnIn(ProbeTest):
    def start_cycles(self, spec, cycles, *flags):
        run = self.start([PROBE, "--simulate", spec, *QUICK, "--duration", "8h", *flags])
        saved = run.folder / "out" / "report.json"
        done = lambda: saved.exists() and (run.report["burn_in"] or {}).get("cycles", 0) >= cycles  # noqa: E731
        wait_for(done, f"{cycles} cycles", cap=200, pause=0.2)
        return run

    def test_it_runs_for_its_duration_and_passes(self):
        run = self.ncclprobe("--simulate", "healthy", *QUICK, "--duration", "3s")
        self.assert_verdict(run, "healthy")
        self.assertGreaterEqual(run.report["burn_in"]["seconds"], 3)
        self.assertEqual((run.report["plan"]["duration"], run.report["plan"]["budget"]), (3, 303))
        self.assertIn("The burn-in has run", run.stdout)
        self.assertNotIn("speed-unsteady", run.ids)
        self.assertIn("The burn-in has run", (run.folder / "out" / "report.html").read_text())

    def test_it_stays_small_and_ctrl_c_keeps_the_worst_of_each_figure(self):
        run = self.start_cycles("slow,stage=collective,transport=p2p,chance=0.3", 40, "--stages", "collective")
        run.process.send_signal(signal.SIGINT)
        report = run.finish().report
        self.assertEqual((run.code, report["complete"]), (3, False), run.output)
        burn_in, rates = report["burn_in"], [trial["busbw"] for trial in report["trials"]]
        self.assertLess(len(rates), 21)
        self.assertIn(len(rates) + burn_in["runs_left_out"] - burn_in["cycles"], (0, 1))
        self.assertLess(10 * min(rates), burn_in["best_busbw"])
        self.assertLess(10 * report["measurements"][-1]["busbw"], burn_in["best_busbw"])
        self.assertIn("speed-unsteady", run.ids)
        self.assertIn(f"had finished {burn_in['cycles']} cycles", run.stdout)
        self.assertLess(len(run.output.splitlines()), 25, run.output)

    def test_a_slow_cycle_below_the_floor_degrades_it(self):
        spec, flags = "slow,stage=collective,transport=p2p", ["--duration", "1", "--min-busbw", "5", "--no-bisect"]
        self.assert_verdict(self.ncclprobe("--simulate", spec, *QUICK, *flags), "degraded", "busbw-low")

    def test_it_stops_at_a_failure_and_counts_all_its_runs(self):
        spec = "corrupt,stage=collective,transport=p2p,chance=0.1"
        run = self.ncclprobe("--simulate", spec, *QUICK, "--duration", "8h", "--no-bisect", "--stages", "collective")
        self.assert_verdict(run, "failed")
        if (cycles := run.report["burn_in"]["cycles"]) > 1:
            self.assertIn(f"1 of {cycles} runs failed", run.finding["title"])

    def test_a_budget_ends_it_and_that_is_no_pass(self):
        run = self.ncclprobe("--simulate", "healthy", *QUICK, "--stages", "p2p", "--duration", "8h", "--budget", "6")
        self.assert_verdict(run, "untested", "ended-early")
        self.assertIn("will end this burn-in", run.stdout)

    def test_what_cannot_be_tested_is_not_repeated(self):
        run = self.ncclprobe("--simulate", "healthy", *QUICK, "--duration", "8h", "--nccl-lib", "/absent")
        self.assert_verdict(run, "untested")
        self.assertEqual(run.report["burn_in"]["cycles"], 1)

    def test_bad_values_are_refused(self):
        for flags in (["soon"], ["0"], ["5x"], ["nan"], ["999d"], ["5", "--repeat", "2"]):
            run = self.ncclprobe("--simulate", "healthy", "--duration", *flags)
            self.assertEqual(run.code, 3)
            self.assertIn("--duration: ", run.stderr)
