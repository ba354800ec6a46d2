"""Which trials get new workers, spare ones, or those of the first run."""

from .harness import PROBE, ProbeTest, mpirun


class WorkerStarts(ProbeTest):
    def traced(self, spec, *flags, environment=None):
        """Gives the run, and the loader's log of each of its processes."""
        logs = self.new_folder()
        tracing = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(logs / "loader")}
        command = mpirun(4, ["--simulate", spec, "-e", "1M", "--out", "out", *flags])
        run = self.start(command, tracing | (environment or {})).finish()
        texts = [file.read_text(errors="replace") for file in logs.iterdir()]
        return run, [text for text in texts if f"transferring control: {PROBE}" in text]

    def test_groups_are_compared_on_the_first_runs_workers(self):
        run, processes = self.traced("hosts=2")
        self.assert_verdict(run, "healthy")
        self.assertTrue(run.report["search"]["speeds_compared"])
        self.assertEqual(len(processes), len(self.traced("hosts=2", "--no-bisect")[1]))
        # Each trial shows only its own transports.
        kinds = {tuple(trial["ranks"]): {one[:3] for one in trial["transports"]} for trial in run.report["trials"]}
        self.assertEqual((kinds[0, 1, 2, 3], kinds[0, 1]), ({"NET", "P2P"}, {"P2P"}))

    def test_groups_that_need_other_settings_get_new_workers(self):
        settings = {"NCCL_GRAPH_DUMP_FILE": "/dev/null"}
        run, processes = self.traced("hosts=2", environment=settings)
        self.assert_verdict(run, "healthy")
        starts = sum(len(trial["ranks"]) for trial in run.report["trials"])
        self.assertEqual(sum("libnccl.so" in text for text in processes), starts)

    def test_a_spare_takes_a_trials_settings_and_a_predicted_hang_stands(self):
        flags = ["--simulate", "hang,transport=p2p", "-e", "1M", "--out", "out"]
        run = self.start(mpirun(4, flags)).finish()
        self.assert_verdict(run, "failed", "p2p-broken")
        self.assert_workaround(run, {"NCCL_P2P_DISABLE": "1"})
        for trial in run.report["trials"]:
            self.assertEqual(trial["transports"], ["SHM/direct" if trial["settings"] else "P2P/CUMEM"])
