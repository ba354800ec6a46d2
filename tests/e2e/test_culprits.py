"""Each effect and each condition of the simulator, with 8 ranks, from the fault to its culprit."""

import shlex
import shutil

from .harness import BUILD, ProbeTest

QUICK = ("--stall-timeout", "0.7", "-f", "4")


class Culprits(ProbeTest):
    def search(self, spec, *arguments):
        return self.simulate(spec, *QUICK, *arguments, ranks=8)

    def assert_culprits(self, run, finding, **expected):
        self.assertEqual(run.finding["id"], finding, run.output)
        found = {key: run.finding[key] for key in expected}
        self.assertEqual((found, run.finding["confidence"]), (expected, "proven"), run.output)

    def assert_blames_nobody(self, run):
        self.assertEqual(
            [one["id"] for one in run.report["findings"] if one["id"].endswith("-at-fault")], [], run.output
        )

    def test_a_gpu_by_every_effect(self):
        for effect in ("hang", "corrupt", "error", "crash", "slow"):
            with self.subTest(effect):
                run = self.search(f"{effect},rank=5,stage=collective", "-e", "2M")
                self.assert_culprits(run, "slower-than-peers" if effect == "slow" else "gpu-at-fault", ranks=[5])
                self.assertEqual(run.code, 1 if effect == "slow" else 2)

    def test_a_host_by_every_effect(self):
        for effect in ("hang", "corrupt", "error", "crash", "slow"):
            with self.subTest(effect):
                run = self.search(f"hosts=4;{effect},host=2,transport=ib", "-e", "2M")
                finding = "slower-than-peers" if effect == "slow" else "host-at-fault"
                self.assert_culprits(run, finding, hosts=["simhost2"], ranks=[])

    def test_a_directed_link(self):
        self.assert_culprits(
            self.search("corrupt,link=3-4,stage=collective", "-e", "2M"), "link-at-fault", links=[[3, 4]], ranks=[]
        )

    def test_a_gpu_that_fails_init(self):
        self.assert_culprits(self.search("error,rank=6,stage=init", "-e", "2M"), "gpu-at-fault", ranks=[6])

    def test_two_gpus_at_once(self):
        run = self.search("corrupt,rank=1,stage=collective;error,rank=6,stage=collective", "-e", "2M")
        blamed = [one["ranks"] for one in run.report["findings"] if one["id"] == "gpu-at-fault"]
        self.assertEqual(sorted(blamed), [[1], [6]], run.output)

    def test_a_gpu_that_fails_only_among_three(self):
        run = self.search("corrupt,rank=2,min-ranks=3", "-e", "2M")
        self.assert_culprits(run, "gpu-at-fault", ranks=[2])
        self.assertEqual(len(run.report["reproducer"]["ranks"]), 3)

    def test_a_fault_of_scale_blames_nobody(self):
        run = self.search("corrupt,min-ranks=5", "-e", "2M")
        self.assert_blames_nobody(run)
        self.assertIn("has 5 ranks", run.stdout)

    def test_two_hosts_cannot_be_told_apart(self):
        run = self.simulate("hosts=2;corrupt,host=1,transport=ib", ranks=2)
        self.assert_blames_nobody(run)
        (both,) = (one for one in run.report["findings"] if one["id"] == "culprits-inseparable")
        self.assertEqual((both["hosts"], both["confidence"]), (["simhost0", "simhost1"], "suspect"))

    def test_a_rare_fault_is_repeated_until_a_pass_means_something(self):
        run = self.search("corrupt,rank=3,stage=collective,chance=0.5", "--repeat", "40", "-e", "64")
        self.assertEqual(run.report["status"], "failed")
        self.assertGreater(run.report["search"]["culprits"][0]["with"]["failures"], 3, run.output)

    def test_settings(self):
        cures = {
            "proto=ll128,min-bytes=64K": {"NCCL_PROTO": "^LL128"},
            "proto=ll": {"NCCL_PROTO": "Simple"},
            "proto=simple": {"NCCL_PROTO": "LL"},
            "algo=tree": {"NCCL_ALGO": "Ring"},
            "algo=ring": {"NCCL_ALGO": "allreduce:tree"},
            "transport=nvls": {"NCCL_NVLS_ENABLE": "0"},
            "transport=p2p,stage=collective": {"NCCL_P2P_DISABLE": "1"},
            "transport=p2p,algo=tree": {"NCCL_ALGO": "Ring"},
        }
        for conditions, settings in cures.items():
            with self.subTest(conditions):
                run = self.search(f"corrupt,{conditions}", "-e", "2M")
                # Other collectives cannot do without the ring or the Simple protocol, and stay wrong.
                partial = conditions in ("proto=simple", "algo=ring")
                self.assert_workaround(run, settings, "likely" if partial else "proven")
                self.assert_blames_nobody(run)
                self.assertGreater(run.report["workaround"]["busbw"], 0)
                forced = {"LL128", "^LL", "^Simple"} & {
                    one["settings"].get("NCCL_PROTO") for one in run.report["trials"]
                }
                self.assertEqual(forced, set())

    def test_two_faults_need_two_settings(self):
        run = self.search("corrupt,transport=p2p,stage=collective;corrupt,proto=ll128", "-e", "2M")
        self.assert_workaround(run, {"NCCL_P2P_DISABLE": "1", "NCCL_PROTO": "^LL128"})

    def test_another_library(self):
        current = BUILD / "simulator" / "libnccl.so.2"
        older = shutil.copy(current, self.new_folder() / "libnccl.so.2.21.5")
        run = self.search(
            "corrupt,version=2.27.7,stage=collective", "-e", "2M", "--nccl-lib", current, "--nccl-lib", older
        )
        self.assert_verdict(run, "failed", "nccl-regression")
        self.assertEqual(run.report["workaround"]["nccl_lib"], str(older))

    def test_a_floor_for_the_bandwidth(self):
        run = self.search("slow,transport=p2p,stage=collective", "--min-busbw", "3", "-e", "2M")
        self.assert_verdict(run, "degraded", "busbw-low")
        self.assert_workaround(run, {"NCCL_P2P_DISABLE": "1"})

    def test_the_printed_reproducer_fails_in_the_same_way(self):
        run = self.search("hosts=4;hang,rank=4,transport=ib,min-bytes=32K")
        reproducer = run.report["reproducer"]
        self.assertEqual((len(reproducer["ranks"]), reproducer["bytes"]), (2, 32768))
        self.assertIn("all_reduce_perf -b 32K -e 32K", reproducer["nccl_tests"])
        self.assertIn("unmask", [trial["purpose"] for trial in run.report["trials"]])
        again = self.start([*shlex.split(reproducer["command"]), "--out", "out", "--stall-timeout", "1"]).finish()
        self.assertEqual(again.report["stages"]["collective"], "hang")

    def test_full_logs_are_kept_for_culprits_and_one_bystander(self):
        run = self.simulate("freeze,rank=9,stage=init", ranks=12)
        logs = {path.name for path in (run.folder / "out" / "evidence" / "trial-1").glob("*.log")}
        self.assertEqual(logs - {"rank-9.log"}, {"rank-0.log"})
