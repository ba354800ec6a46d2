"""`bisect` on small programs that are linked to the simulator's library."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile

from e2e.harness import BUILD, PROBE, ProbeTest, wait_for
from e2e.test_watch import JOB

P2P_HANGS = {"NCCLPROBE_SIMULATE": "hang,transport=p2p,min-bytes=1K"}
P2P_OFF = {"NCCL_P2P_DISABLE": "1"}
STEPS = "init many=3 allreduce=4096 destroy"
# Each run meets in a folder of its own, whose number shows how many runs there have been.
NEXT_FOLDER = 'echo >> "runs$RANK"; run=run$(wc -l < "runs$RANK"); mkdir -p $run; cd $run; '


def launcher(steps=STEPS, before="", ranks=range(2)):
    starts = "".join(f'RANK={rank} WORLD_SIZE=2 "$0" {steps} & ' for rank in ranks)
    return ["sh", "-c", NEXT_FOLDER + before + starts + "wait", JOB]


class BisectTest(ProbeTest):
    def start_bisect(self, command, *flags, environment=P2P_HANGS, folder=None):
        flags = ["--out", "out", "--stall-timeout", "1", *flags]
        return self.start([PROBE, "bisect", *flags, "--", *command], environment, folder)

    def bisect(self, command, *flags, **options):
        return self.start_bisect(command, *flags, **options).finish()

    def runs(self, run, member=""):
        return len((run.folder / f"runs{member}").read_text())


class Search(BisectTest):
    def test_a_hang_is_cured_in_eight_runs_across_an_interruption(self):
        first = self.start_bisect(launcher())
        first.await_output("run 3 ")
        first.process.send_signal(signal.SIGINT)
        first.finish()
        self.assert_verdict(first, "failed", "nccl-hang")
        self.assertIn("many times", first.stdout)
        self.assertIn("--out out to resume", " ".join(first.stdout.split()))
        self.assertIsNone(first.report["workaround"])  # It has passed only once.

        other = self.bisect(launcher("init"), folder=first.folder)
        self.assertEqual(other.code, 3)
        self.assertIn("of another command", other.stderr)

        run = self.bisect(launcher(), folder=first.folder)
        self.assert_verdict(run, "failed", "p2p-transport-broken")
        self.assert_workaround(run, P2P_OFF)
        self.assertEqual(len(run.report["trials"]), 8)
        self.assertLessEqual(self.runs(run), 9)
        self.assertIn("via P2P", (run.folder / "out/evidence/run-1/task-0.nccl.log").read_text())
        self.assertIn("NCCL_P2P_DISABLE=1", (run.folder / "out/report.html").read_text())
        self.assertEqual(self.ncclprobe("analyze", "out", folder=run.folder).code, 2)
        self.assertIn("older report", self.bisect(launcher(), folder=run.folder).stderr)

        runs = self.runs(run)
        script = self.start([run.folder / "out/reproduce.sh"], folder=run.folder).finish()
        self.assertEqual((script.code, self.runs(run)), (3, runs))
        self.assertRegex(script.stderr, r"does not start\. Its command was: \S*sh -c")

    def test_hosts_run_in_step_and_all_get_the_verdict(self):
        with socket.create_server(("127.0.0.1", 0)) as taken:
            port = str(taken.getsockname()[1])
        folder = self.new_folder()
        job = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port} | P2P_HANGS
        command = ["sh", "-c", NEXT_FOLDER + f'exec "$0" {STEPS}', JOB]
        hosts = [self.start_bisect(command, environment=job | {"RANK": rank}, folder=folder) for rank in "01"]
        for rank, host in enumerate(hosts):
            self.assert_verdict(host.finish(), "failed", "p2p-transport-broken")
            self.assertIn("export NCCL_P2P_DISABLE=1", host.output)
            self.assertEqual(self.runs(host, rank), 8)

    def test_a_job_that_never_ends_passes_once_it_is_well_past_the_failure(self):
        endless = launcher("init allreduce=4096 " + "many=20 sleep=100 " * 600)
        run = self.start_bisect(endless)
        run.await_output("run 2 ")
        run.process.terminate()
        run.finish()
        self.assertEqual([trial["outcome"] for trial in run.report["trials"][:2]], ["hang", "pass"])
        self.assertTrue(run.report["bisect"]["cut_short"])

    def test_a_hang_just_before_the_mark_is_no_pass(self):
        late = launcher("init many=3 sleep=1500 allreduce=4096")
        run = self.start_bisect(late, "--pass-after", "2")
        run.await_output("run 1 ")
        run.process.terminate()
        self.assertEqual(run.finish().report["trials"][0]["outcome"], "hang")

    def test_a_slowed_job_must_reach_the_failure_whatever_the_time(self):
        slowed = '[ -n "$NCCL_P2P_DISABLE" ] && pace="sleep=200 many=1 " && pace="$pace$pace$pace$pace$pace"; '
        steps = "init $pace $pace $pace $pace $rest allreduce=4096"
        command = launcher(steps, slowed + '[ -n "$pace" ] || rest=many=20; ')
        run = self.start_bisect(command, "--pass-after", "2", environment={"NCCLPROBE_SIMULATE": "hang,min-bytes=1K"})
        run.await_output("run 2 ")
        run.process.terminate()
        self.assertEqual([trial["outcome"] for trial in run.finish().report["trials"][:2]], ["hang", "hang"])

    def test_a_run_that_fails_for_another_reason_is_repeated(self):
        run = self.bisect(launcher(before="[ $run = run2 ] && exit 1; "))
        self.assert_workaround(run, P2P_OFF)
        self.assertEqual(run.ids, ["p2p-transport-broken", "runs-not-counted"])

    def test_a_job_that_has_no_work_left_ends_the_search(self):
        run = self.bisect(launcher("init $work destroy", '[ $run = run1 ] && work="many=3 allreduce=4096"; '))
        self.assert_verdict(run, "failed", "nccl-hang")
        self.assertEqual((self.runs(run), run.report["workaround"]), (2, None))
        self.assertIn("same checkpoint", " ".join(run.stdout.split()))

    def test_another_build_of_nccl_is_tried(self):
        folder = tempfile.TemporaryDirectory()  # LD_PRELOAD cannot hold the blank of our usual folders.
        self.addCleanup(folder.cleanup)
        other = shutil.copy(BUILD / "simulator" / "libnccl.so.2", f"{folder.name}/libnccl.so.2.21.5")
        run = self.start_bisect(
            launcher(), "--nccl-lib", other, environment={"NCCLPROBE_SIMULATE": "hang,version=2.27.7"}
        )
        run.await_output("best so far")
        run.process.terminate()
        self.assertEqual(run.finish().report["workaround"]["nccl_lib"], str(other))

    def test_a_setting_that_the_command_overrides_is_not_called_useless(self):
        run = self.start_bisect(launcher(before="export NCCL_P2P_DISABLE=0; "))
        run.await_output("run 2 ")
        run.process.terminate()
        self.assertIn("the command sets NCCL_P2P_DISABLE itself", json.dumps(run.finish().report["findings"]))


class NoSearch(BisectTest):
    def assert_declined(self, command, finding):
        run = self.bisect(command, environment={})
        self.assert_verdict(run, "failed", finding)
        self.assertIn("bisect-declined", run.ids)
        self.assertEqual((self.runs(run), run.report["workaround"]), (1, None))

    def test_the_jobs_own_bugs_are_not_cured(self):
        self.assert_declined(launcher("init many=3 1:await allreduce"), "rank-absent")
        self.assert_declined(launcher("init many=3 0:allreduce 1:allgather allreduce"), "collective-mismatch")
        shell, flag, script, job = launcher()
        self.assert_declined([shell, flag, script + "; exit 5", job], "application-error")

    def test_a_command_that_does_not_fail_is_counted(self):
        run = self.bisect(launcher(), "--repeat", "2", environment={})
        self.assert_verdict(run, "healthy")
        self.assertIn("did not fail in 2 runs", run.stdout)
        self.assertEqual(self.runs(run), 2)

    def test_a_pass_says_which_calls_were_not_seen(self):
        driver = {"LD_PRELOAD": str(BUILD / "tests" / "programs" / "libcuda.so.1")}
        run = self.bisect(launcher("init capture destroy", "touch working; "), "--repeat", "1", environment=driver)
        self.assert_verdict(run, "healthy")
        self.assertIn("calls-unseen", run.ids)

    def test_what_cannot_be_searched_is_named(self):
        for command, cause in [(["true"], "no NCCL call"), (["no-such-program"], "exit code 127")]:
            run = self.bisect(command)
            self.assert_verdict(run, "untested", "bisect-impossible")
            self.assertIn(cause, run.finding["title"])
        run = self.bisect(launcher(before="export NCCL_DEBUG=WARN; "))
        self.assertEqual((run.code, self.runs(run)), (2, 1))
        self.assertIn("NCCL's log is missing", run.stdout)

    def test_a_job_that_stands_still_outside_nccl_does_not_pass(self):
        run = self.bisect(launcher("init many=3 await"), "--pass-after", "1", environment={})
        self.assert_verdict(run, "untested", "bisect-impossible")
        self.assertIn("stood still outside NCCL", run.finding["title"])

    def test_a_command_that_is_ended_from_outside_is_not_blamed(self):
        shell, flag, script, job = launcher()
        run = self.bisect([shell, flag, script + "; kill -TERM $$", job], "--repeat", "2", environment={})
        self.assert_verdict(run, "untested", "runs-not-counted")

    def test_bad_usage(self):
        for flags, cause in [([], "needs --"), (["--nccl-lib", "absent.so", "--", "true"], "not a file")]:
            run = self.ncclprobe("bisect", *flags)
            self.assertEqual(run.code, 3)
            self.assertIn(cause, run.stderr)

    def test_secrets_in_the_command_stay_out_of_the_report(self):
        run = self.bisect([*launcher("init 1:await allreduce", "echo $1; "), "HF_TOKEN=hunter2secret"], environment={})
        for file in (run.folder / "out").rglob("*.*"):
            self.assertNotIn(b"hunter2secret", file.read_bytes(), file)


class Leftovers(BisectTest):
    """`finish` fails if a process of the run is left."""

    DAEMON = "(trap '' TERM; setsid sleep 600 &); "

    def test_a_daemon_of_the_job_is_ended_and_a_stranger_is_not(self):
        with subprocess.Popen(["sleep", "600"]) as stranger:
            try:
                run = self.bisect(launcher(before=self.DAEMON), "--repeat", "1", environment={})
                self.assertEqual((run.code, stranger.poll()), (0, None))
            finally:
                stranger.kill()

    def test_the_job_ends_when_ncclprobe_is_killed(self):
        run = self.start_bisect(launcher("init await", self.DAEMON), environment={"TMPDIR": str(self.new_folder())})
        wait_for((run.folder / "run1" / ".id-0").exists, "the job's start")
        os.kill(run.process.pid, signal.SIGKILL)
        self.assertEqual(run.finish().code, -signal.SIGKILL)

    def test_the_ranks_end_when_their_keeper_is_killed(self):
        run = self.start_bisect(launcher("init init await"), "--repeat", "1", environment={})
        wait_for((run.folder / "run1" / ".id-1").exists, "the job's first communicator")
        os.kill(next(one.pid for one in run.processes() if "internal-keeper" in one.arguments), signal.SIGKILL)
        self.assert_verdict(run.finish(), "untested")

    def test_the_budget_ends_a_job_that_never_fails(self):
        run = self.bisect(launcher("init await"), "--budget", "2", environment={})
        self.assert_verdict(run, "untested", "ended-early")
