"""Flags, launches and folders that must be refused."""

from .harness import ProbeTest


class Usage(ProbeTest):
    def assert_refused(self, run, *names):
        self.assertEqual(run.code, 3, run.output)
        for name in names:
            self.assertIn(name, run.stderr)

    def test_help_has_examples(self):
        run = self.ncclprobe("--help")
        self.assertEqual(run.code, 0)
        self.assertIn("mpirun -np 8 ncclprobe", run.stdout)

    def test_a_bad_flag_or_value_names_itself(self):
        cases = [
            "--frobnicate",
            "--no-bis",
            "analyse",
            "--budget",
            "-e 12X",
            "-b 0",
            "-n -1",
            "-d quad",
            "--stages p2p,warp",
            "--ranks 3-1",
            "--stall-timeout nan",
            "--simulate explode",
        ]
        for words in map(str.split, cases):
            with self.subTest(words):
                self.assert_refused(self.ncclprobe(*words), words[0], words[-1].split(",")[-1])

    def test_flags_that_do_not_fit_the_launch(self):
        self.assert_refused(self.simulate("healthy", "--ranks", "2-5"), "--ranks", "5")
        self.assert_refused(self.simulate("hosts=3"), "hosts=3")

    def test_a_rank_that_cannot_find_the_others_says_what_it_lacks(self):
        torchrun = {"WORLD_SIZE": "8", "RANK": "0", "LOCAL_RANK": "0"}
        self.assert_refused(self.ncclprobe("-e", "1M", environment=torchrun), "MASTER_ADDR is not set")

    def test_one_pod_of_several_is_refused_unless_it_is_to_run_alone(self):
        pod = {"WORLD_SIZE": "4", "RANK": "0"}
        self.assert_refused(self.ncclprobe("--simulate", "healthy", environment=pod), "only this host", "-g N")
        self.assertEqual(self.ncclprobe("--simulate", "healthy", "-g", "2", environment=pod).code, 0)

    def test_an_older_report_is_kept_unless_overwritten(self):
        first = self.ncclprobe("--simulate", "no-gpu=1", "--out", "out")
        (first.folder / "out" / "notes.txt").write_text("mine")
        again = ["--simulate", "healthy", "--out", "out"]
        self.assert_refused(self.ncclprobe(*again, folder=first.folder), "--overwrite")
        self.assertEqual(first.report["status"], "failed")
        (first.folder / "out" / "host-gone.json").write_text((first.folder / "out" / "report.json").read_text())
        self.assert_verdict(self.ncclprobe(*again, "--overwrite", folder=first.folder), "healthy")
        self.assertEqual(self.ncclprobe("analyze", first.folder / "out").code, 0)
        self.assertEqual((first.folder / "out" / "notes.txt").read_text(), "mine")

    def test_files_of_others_are_never_overwritten(self):
        for name in ("report.json", "evidence/steps.txt"):
            folder = self.new_folder()
            (folder / "out" / "evidence").mkdir(parents=True)
            (folder / "out" / name).write_text("mine")
            self.assert_refused(self.ncclprobe("--simulate", "healthy", "--out", "out", "--overwrite", folder=folder))
            self.assertEqual((folder / "out" / name).read_text(), "mine")

    def test_other_files_in_out_outlast_two_runs(self):
        folder = self.new_folder()
        (folder / "my out").mkdir()
        (folder / "my out" / "notes.txt").write_text("mine")
        for flags in ([], ["--overwrite"]):
            run = self.ncclprobe("--simulate", "no-gpu=1", "--out", "my out", *flags, folder=folder)
            self.assertEqual(run.code, 2, run.output)
            self.assertTrue((folder / "my out" / "report.html").exists())
            self.assertEqual((folder / "my out" / "notes.txt").read_text(), "mine")
