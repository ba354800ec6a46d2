"""Healthy runs, and what each stage reports."""

import json

from .harness import PROBE, ProbeTest, mpirun
from .machines import lay_out


class Healthy(ProbeTest):
    def test_all_stages_pass_and_say_that_they_are_simulated(self):
        run = self.simulate("healthy", ranks=8)
        self.assert_verdict(run, "healthy")
        report = run.report
        self.assertEqual(report["stages"], dict.fromkeys(["preflight", "p2p", "init", "collective"], "pass"))
        self.assertEqual((report["simulated"], report["complete"], report["workaround"]), (True, True, None))
        self.assertEqual(len({tuple(link["link"]) for link in report["links"] if link["outcome"] == "pass"}), 56)
        self.assertEqual(len({rank["gpu_uuid"] for rank in report["ranks"]}), 8)
        self.assertIn("HEALTHY (simulated)", run.stdout)

    def test_bandwidth_is_as_nccl_tests_defines_it(self):
        run = self.simulate("healthy", "--collectives", "all", "-b", "64K", "-e", "64K", "-n", "2")
        factors = {row["collective"]: round(row["busbw"] / row["algbw"], 6) for row in run.report["measurements"]}
        gathers = dict.fromkeys(["allgather", "reducescatter", "alltoall"], 0.75)
        self.assertEqual(factors, {"allreduce": 1.5, "broadcast": 1, "reduce": 1, "sendrecv": 1} | gathers)
        self.assertIn("busbw (GB/s)", run.stdout)

    def test_every_type_and_operator(self):
        run = self.simulate(
            "hosts=3", "--collectives", "all", "-d", "all", "-o", "all", "-b", "1K", "-e", "1K", ranks=3
        )
        self.assert_verdict(run, "healthy")
        self.assertEqual(len(run.report["measurements"]), 12 * (3 * 6 + 4))

    def test_no_peer_access_is_no_fault(self):
        run = self.simulate("no-peer-access")
        self.assert_verdict(run, "healthy")
        self.assertEqual(run.report["stages"]["p2p"], "not-applicable")

    def test_one_rank_says_that_no_communication_was_tested(self):
        run = self.simulate("healthy", ranks=1)
        self.assert_verdict(run, "healthy")
        self.assertIn("no communication was tested", run.stdout)

    def test_a_launchers_only_process_starts_a_rank_for_each_gpu(self):
        machine = lay_out(self.new_folder(), "a100-pcie-two-sockets")
        flags = ["--simulate", f"machine={machine}", "--stages", "p2p", "--out", "out"]
        for more, ranks in (([], None), (["-g", "2"], 2)):
            run = self.start(["mpirun", "-np", "1", PROBE, *flags, *more]).finish()
            self.assertEqual(len(run.report["ranks"]), ranks or len(run.report["hosts"][0]["gpus"]), run.output)

    def test_repeat_reports_its_worst_cycle(self):
        flags = ["-g", "2", "--repeat", "20", "--min-busbw", "5", "--no-bisect", "--stages", "collective", "-b", "1M"]
        run = self.ncclprobe("--simulate", "slow,stage=collective,transport=p2p,chance=0.5", "--out", "out", *flags)
        self.assert_verdict(run, "degraded", "busbw-low")
        self.assertLess(run.report["measurements"][-1]["busbw"], 5)

    def test_chosen_stages_and_ranks(self):
        run = self.simulate("hang,rank=3", "--stages", "init,collective", "--ranks", "0,2", "--repeat", "2")
        self.assert_verdict(run, "healthy")
        self.assertNotIn("p2p", run.report["stages"])
        self.assertEqual([trial["ranks"] for trial in run.report["trials"]], [[0, 2]] * 2)

    def test_without_a_launcher_it_starts_its_own_ranks_and_keeps_no_folder(self):
        run = self.ncclprobe("--simulate", "healthy", "-g", "3", "--json")
        self.assertEqual((run.code, len(json.loads(run.stdout)["ranks"])), (0, 3))
        self.assertEqual(list(run.folder.glob("ncclprobe-*")), [])

    def test_all_ranks_exit_with_the_same_code(self):
        script = f'"{PROBE}" --simulate no-gpu=1 >/dev/null; echo "code $?"'
        run = self.start([*mpirun(3, [])[:-1], "sh", "-c", script]).finish()
        self.assertEqual(run.stdout.split(), ["code", "2"] * 3)


class Preflight(ProbeTest):
    def test_a_rank_without_a_gpu_is_named(self):
        run = self.simulate("no-gpu=2")
        self.assert_verdict(run, "failed", "no-gpu")
        self.assertEqual(run.finding["ranks"], [2])

    def test_no_visible_gpu_is_untested_and_never_simulated(self):
        run = self.ncclprobe("--out", "out", environment={"CUDA_VISIBLE_DEVICES": "", "NCCLPROBE_SIMULATE": "healthy"})
        self.assert_verdict(run, "untested", "no-gpu")
        self.assertFalse(run.report["simulated"])

    def test_a_library_that_cannot_be_loaded(self):
        run = self.simulate("healthy", "--nccl-lib", "/nonexistent/libnccl.so.2")
        self.assert_verdict(run, "untested", "nccl-missing")
        self.assertIn("/nonexistent/libnccl.so.2", run.stdout)

    def test_fewer_gpus_than_expected(self):
        self.assert_verdict(self.simulate("healthy", "--expect-gpus", "8"), "failed", "gpus-missing")

    def test_secrets_stay_out_of_the_report(self):
        secrets = {"HF_TOKEN": "hunter2", "NCCL_PLUGIN_TOKEN": "hunter2", "NCCL_X": "hf_hunter2"}
        run = self.simulate("healthy", environment=secrets)
        files = [path for path in (run.folder / "out").rglob("*") if path.is_file()]
        self.assertEqual([path for path in files if b"hunter2" in path.read_bytes()], [])


class PeerCopies(ProbeTest):
    def test_one_bad_link_is_named_and_its_ends_are_not(self):
        run = self.simulate("corrupt,link=1-3,stage=p2p", "--verbose")
        self.assert_verdict(run, "failed", "p2p-broken")
        self.assertEqual((run.finding["links"], run.finding["ranks"]), ([[1, 3]], []))
        self.assertIn("1->3: first wrong offset", run.stdout)

    def test_slow_links(self):
        run = self.simulate("slow,rank=1,stage=p2p")
        self.assert_verdict(run, "degraded", "p2p-slow")
        self.assertEqual(run.finding["ranks"], [1])

    def test_later_stages_run_after_a_copy_hangs_or_fails(self):
        for effect in ("hang", "error", "crash"):
            with self.subTest(effect):
                run = self.simulate(f"{effect},link=0-2,stage=p2p")
                self.assertEqual((run.report["stages"]["p2p"], run.report["stages"]["collective"]), (effect, "pass"))
                self.assertIn([[0, 2]], [finding["links"] for finding in run.report["findings"]])
