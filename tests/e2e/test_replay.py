import json

from .harness import PROBE, ProbeTest, mpirun
from .test_watch import KILL, ranks_of

WORLD, LOW, HIGH = [0, 1, 2, 3], [0, 1], [3, 2]


def call(collective, count, communicator=0, **fields):
    return {"collective": collective, "count": count, "communicator": communicator} | fields


def script_of(groups, communicators=(WORLD, LOW, HIGH)):
    """Every rank makes its share of each group of calls in turn."""
    calls, order = [], [[] for _ in WORLD]
    for group in groups:
        shares = {}
        for one in group:
            members = communicators[one["communicator"]]
            if one["collective"] == "sendrecv":
                members = {members[one["root"]], members[one["receiver"]]}
            for rank in members:
                shares.setdefault(rank, []).append(len(calls))
            calls.append(one)
        for rank, share in shares.items():
            order[rank].append(share)
    return {"ncclprobe_script": 1, "communicators": communicators, "calls": calls, "order": order}


TRAINING = script_of(
    [
        [call("broadcast", 1001, root=2, type="int64")],
        [call("allgather", 300, 1, type="half"), call("allgather", 300, 2, type="half")],
        [call("sendrecv", 777, root=rank, receiver=(rank + 1) % 4) for rank in WORLD],
        [call("sendrecv", 5, root=1, receiver=1)],
        [call("reducescatter", 33, op="avg"), call("reduce", 9, root=3, op="mulsum"), call("alltoall", 17)],
        [call("allreduce", 100_000, type="bfloat16")],
        [call("allreduce", 1, type="int32", op="max")],
    ]
)


class ReplayTest(ProbeTest):
    def replay(self, source, spec, *arguments, ranks=4):
        folder = self.new_folder()
        if isinstance(source, dict):
            (folder / "script").write_text(json.dumps(source))
            source = "script"
        flags = ["replay", source, "--simulate", spec, "--out", "out", "--stall-timeout", "1", *arguments]
        return self.start(mpirun(ranks, flags), folder=folder).finish()

    def assert_refused(self, run, text):
        self.assertEqual(run.code, 3, run.output)
        self.assertEqual(run.stderr.count(text), 1, run.output)


class Scripts(ReplayTest):
    def test_calls_that_pass_do_not_clear_the_job(self):
        run = self.replay(TRAINING, "healthy")
        self.assert_verdict(run, "healthy", "replay-passed")
        self.assertIn("does not show that the job is healthy", run.finding["title"])
        self.assertEqual([trial["workload"]["calls"] for trial in run.report["trials"]], ["0-12"])

    def test_a_hang_is_shrunk_and_cured_and_its_reproducer_fails(self):
        run = self.replay(TRAINING, "hang,transport=p2p,stage=collective,min-bytes=128K")
        self.assert_verdict(run, "failed")
        self.assertIn("NCCL_P2P_", next(iter(run.report["workaround"]["env"])))
        self.assertEqual(run.report["workaround"]["confidence"], "proven")
        reproducer = run.report["reproducer"]
        self.assertEqual(len(reproducer["calls"]), 1)
        self.assertNotIn("--repeat", reproducer["command"])
        self.assertIn("allreduce of 100000 bfloat16 (sum)", run.stdout)
        command = reproducer["command"] + " --stall-timeout 1 --json"
        again = self.start(["sh", "-c", command], folder=run.folder).finish()
        self.assertEqual(json.loads(again.stdout)["stages"]["collective"], "hang", again.output)

    def test_a_wrong_message_is_seen_and_no_gpu_is_blamed_for_it(self):
        script = script_of([[call("allreduce", 8, 1)], [call("sendrecv", 999, root=3, receiver=1)]])
        run = self.replay(script, "corrupt,link=3-1,stage=collective")
        self.assert_verdict(run, "failed")
        self.assertEqual(run.report["reproducer"]["calls"], ["send of 999 float from rank 3 to rank 1"])
        self.assertEqual(run.report["reproducer"]["ranks"], [1, 3])
        self.assertEqual(run.report["search"]["culprits"], [])
        self.assertIn("replay-no-subsets", run.ids)

    def test_a_guilty_gpu_is_found_where_subsets_make_the_same_calls(self):
        run = self.replay(TRAINING, "corrupt,rank=2,stage=collective,min-bytes=128K")
        self.assert_verdict(run, "failed")
        self.assertEqual(run.finding["ranks"], [2], run.output)

    def test_without_a_launcher_it_starts_the_right_number_of_ranks(self):
        folder = self.new_folder()
        (folder / "script").write_text(json.dumps(TRAINING))
        run = self.ncclprobe("replay", "script", "--simulate", "healthy", "--out", "out", folder=folder)
        self.assert_verdict(run, "healthy")
        self.assertEqual(len(run.report["ranks"]), 4)

    def test_buffers_that_do_not_fit_are_no_fault_of_the_machine(self):
        run = self.replay(script_of([[call("allgather", 1 << 40, 2, type="double")]]), "healthy")
        self.assert_verdict(run, "untested")
        self.assertIn("do not fit on the GPU", run.finding["title"])

    def test_refusals(self):
        self.assert_refused(self.replay(TRAINING, "healthy", ranks=2), "mpirun -np 4 ncclprobe replay script")
        self.assert_refused(self.replay("nowhere", "healthy"), "no such folder")
        self.assert_refused(self.replay(self.new_folder(), "healthy"), "cannot replay")
        self.assert_refused(self.replay(TRAINING | {"ncclprobe_script": 2}, "healthy"), "version 2")
        self.assert_refused(self.replay(TRAINING | {"order": [[], [], [], []]}, "healthy"), "not made once by each")
        self.assert_refused(self.start([PROBE, "replay"]).finish(), "one folder or script")


class Recordings(ReplayTest):
    def record(self, steps, spec="healthy"):
        watch = [PROBE, "watch", "--out", "private", *KILL, "--", *ranks_of(steps)]
        run = self.start(watch, {"NCCLPROBE_SIMULATE": spec}).finish()
        self.assertEqual(run.code, 124, run.output)
        return run.folder / "private"

    def assert_holds_nothing_of_the_job(self, run):
        for file in (run.folder / "out").rglob("*.*"):
            self.assertNotRegex(file.read_text(errors="replace"), "private|scripted_job|loadNextBatch", file)

    def test_a_hung_job_is_replayed_and_cured(self):
        fault = "hang,transport=p2p,stage=collective,min-bytes=1K"
        steps = "init many=50 01:split=0 23:split=1 allgather broadcast=1 use=0 allreduce=4096"
        recording = self.record(steps, fault)
        run = self.replay(recording, fault)
        self.assert_verdict(run, "failed")
        self.assertEqual(run.report["workaround"]["confidence"], "proven")
        self.assertEqual(len(run.report["reproducer"]["calls"]), 1)
        self.assertIn("allreduce of 4096 float", run.report["reproducer"]["calls"][0])
        script = json.loads((run.folder / "out" / "evidence" / "script.json").read_text())
        self.assertEqual(script["communicators"], [WORLD, [0, 1], [2, 3]])
        self.assert_holds_nothing_of_the_job(run)
        self.assert_verdict(self.replay(recording, "healthy"), "healthy", "replay-passed")

    def test_ranks_that_disagree_are_the_applications_fault(self):
        cases = {"collective-mismatch": "many=3 013:allreduce 2:allgather", "rank-absent": "2:await allreduce"}
        for finding, steps in cases.items():
            with self.subTest(finding):
                run = self.replay(self.record("init " + steps), "healthy")
                self.assert_verdict(run, "failed", finding)
                self.assertEqual((run.finding["scope"], run.finding["ranks"]), ("application", [2]))
                self.assertEqual([trial["outcome"] for trial in run.report["trials"]], ["pass"])
                self.assertIn("replay-partial", run.ids)
                self.assert_holds_nothing_of_the_job(run)
