"""`watch` on small programs that are linked to the simulator's library, and `analyze` on what it records."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from e2e.harness import BUILD, DATA, PROBE, ProbeTest, wait_for

JOB = str(BUILD / "tests" / "programs" / "scripted_job")
SAMPLE = DATA / "recordings" / "version-1"
KILL = ("--stall-timeout", "2", "--init-timeout", "60", "--kill-on-hang")
ABSENT = "init many=5 2:await allreduce"


def ranks_of(script, ranks=range(4), size=4):
    """A launcher that waits for all its ranks, and ends none."""
    starts = "".join(f'RANK={rank} WORLD_SIZE={size} "$0" {script} & ' for rank in ranks)
    return ["sh", "-c", starts + "wait", JOB]


class WatchTest(ProbeTest):
    def start_watch(self, command, *flags, **options):
        return self.start([PROBE, "watch", *flags, "--", *command], **options)

    def watch(self, script, *flags, size=4, **options):
        return self.start_watch(ranks_of(script, range(size), size), "--out", "out", *flags, **options).finish()

    def analyze(self, *folders):
        run = self.ncclprobe("analyze", "--json", *folders)
        self.assertIn(run.code, range(4), run.output)
        return json.loads(run.stdout)

    def assert_finding(self, report, finding, ranks, *texts):
        first = report["findings"][0]
        self.assertEqual((first["id"], first["ranks"]), (finding, ranks), first)
        for text in texts:
            self.assertIn(text, json.dumps(first))

    def litter(self, run):
        return [entry.name for entry in run.folder.iterdir() if not entry.name.startswith(".")]


class VerdictTest(WatchTest):
    def test_healthy_job_leaves_nothing(self):
        script = "init many=20 fork 01:split=0 23:split=1 allgather group 02:send=1 13:recv=0 end destroy"
        run = self.start_watch(ranks_of(script)).finish()
        self.assertEqual((run.code, run.output, self.litter(run)), (0, "", []))
        kept = self.watch(script).report
        self.assertEqual((kept["status"], kept["findings"]), ("healthy", []))

    def test_a_rank_that_writes_a_checkpoint_is_waited_for(self):
        run = self.watch("init many=5 2:checkpoint=4000 allreduce destroy", *KILL)
        self.assertEqual((run.code, run.report["status"], run.ids), (0, "healthy", ["job-paused"]), run.output)
        run = self.watch("init many=5 2:checkpoint=3000 2:await allreduce", *KILL)
        self.assert_finding(run.report, "rank-absent", [2], "loadNextBatch")

    def test_a_checkpoint_does_not_excuse_a_deadlock_of_others(self):
        script = "init 01:split=0 23:split=1 2:checkpoint=60000 3:await 01:split=0 0:use=1 allreduce"
        self.assertEqual(self.watch(script, *KILL).finding["id"], "deadlock")

    def test_a_failed_command_is_never_healthy(self):
        shell, flag, script, job = ranks_of("init many=5 destroy")
        run = self.start_watch([shell, flag, script + "; exit 5", job], "--out", "out").finish()
        self.assertEqual((run.code, run.report["status"], run.ids), (5, "failed", ["application-error"]), run.output)

    def test_the_report_shows_the_job_and_the_verdict_comes_last(self):
        shell, flag, script, job = ranks_of(ABSENT)
        run = self.start_watch(
            [shell, flag, "trap 'echo last words >&2; exit' TERM; " + script, job], "--out", "out", *KILL
        ).finish()
        self.assertIn("rank 2 never arrived", run.stderr.partition("last words")[2])
        self.assertEqual([rank["rank"] for rank in run.report["ranks"]], [0, 1, 2, 3])
        self.assertEqual(sorted(group["ranks"] for group in run.report["stacks"]), [[0, 1, 3], [2]])
        self.assertEqual(
            [rank["calls"][-1]["unfinished"] for rank in run.report["job"]["ranks"]], [True, True, False, True]
        )
        self.assertEqual((len(run.report["hosts"]), run.report["job"]["waits"][0]["awaited"]), (1, [2]))
        self.assertIn("evidence/script.json", run.report["files"])
        self.assertIn(
            "ncclprobe replay evidence/script.json", self.start([run.folder / "out/reproduce.sh"]).finish().stderr
        )

    def test_absent_rank_and_its_stack(self):
        run = self.watch(ABSENT, *KILL)
        self.assertEqual(run.code, 124, run.output)
        self.assertIn("rank 2 never arrived", run.stderr)
        for report in run.report, self.analyze(run.folder / "out"):
            self.assert_finding(report, "rank-absent", [2], "collective 6", "loadNextBatch")

    def test_redacted_report_hides_the_host(self):
        run = self.watch(ABSENT, *KILL, "--redact")
        issue = (run.folder / "out" / "ISSUE.md").read_text()
        where = run.finding["evidence"][-1]
        self.assertIn(run.finding["hosts"][0], where)
        self.assertIn("rank 2 is process", issue)
        self.assertNotIn(where, issue)

    def test_python_stack_comes_from_py_spy(self):
        tools = self.new_folder()
        dump = 'Thread 8 (idle): "loader"\n    fetch (data.py:3)\nThread 7 (idle): "MainThread"\n    step (train.py:9)'
        (tools / "py-spy").write_text(f"#!/bin/sh\necho '{dump}'\n")
        (tools / "py-spy").chmod(0o755)
        run = self.watch(ABSENT, *KILL, environment={"PATH": f"{tools}:{os.environ['PATH']}"})
        self.assert_finding(run.report, "rank-absent", [2], "Python at step (train.py:9)")

    def test_rank_that_never_reaches_init(self):
        run = self.watch("3:await init", "--init-timeout", "3", "--kill-on-hang")
        self.assert_finding(run.report, "rank-absent", [3], "init", "loadNextBatch")

    def test_each_kind_of_mismatch(self):
        cases = {"kind of collective": "allgather", "count": "allreduce=5", "type": "integers", "operator": "max"}
        scripts = {field: f"init many=3 023:allreduce 1:{step}" for field, step in cases.items()}
        scripts["root"] = "init many=3 023:broadcast=0 1:broadcast=2"
        for field, script in scripts.items():
            with self.subTest(field):
                report = self.watch(script, *KILL).report
                self.assert_finding(report, "collective-mismatch", [1], "collective 4", f"differ in the {field}")

    def test_mismatch_long_past_in_a_job_that_ran_on(self):
        run = self.watch("init many=1000 0:allreduce 1:max many=9000", size=2)
        self.assertEqual(run.code, 0)
        self.assert_finding(run.report, "collective-mismatch", [0, 1], "between collectives 897 and 1024")

    def test_unmatched_receive(self):
        report = self.watch("init allreduce 0:recv=1 await", *KILL, size=2).report
        self.assert_finding(report, "send-unmatched", [1])

    def test_order_of_communicators(self):
        report = self.watch("init allreduce init allreduce 3:use=0 allreduce", *KILL).report
        self.assert_finding(report, "deadlock", [3])

    def test_rank_that_died_first(self):
        run = self.watch(f"init many=5 1:sleep=500 1:raise={int(signal.SIGKILL)} allreduce", *KILL)
        self.assert_finding(run.report, "rank-crashed", [1])

    def test_crash_that_nobody_waits_for(self):
        run = self.start_watch([JOB, "init", "many=3", f"raise={int(signal.SIGSEGV)}"], "--out", "out").finish()
        self.assertEqual((run.code, run.report["status"]), (-signal.SIGSEGV, "failed"))
        self.assert_finding(run.report, "rank-crashed", [0])

    def test_late_rank(self):
        report = self.watch("init allreduce" + " 2:sleep=300 allreduce" * 12).report
        self.assert_finding(report, "rank-late", [2])

    def test_transport_is_suspected_when_all_arrived(self):
        fault = {"NCCLPROBE_SIMULATE": "hang,transport=p2p,min-bytes=1K"}
        run = self.watch("init many=3 allreduce=4096", *KILL, environment=fault)
        self.assert_finding(run.report, "nccl-hang", [], "ncclprobe replay out")

    def test_pause(self):
        run = self.start_watch(ranks_of(ABSENT), "--out", "out", "--stall-timeout", "1", "--init-timeout", "60")
        run.await_output("never arrived")
        (run.folder / "go").touch()
        run.finish()
        self.assertEqual((run.code, run.report["status"], run.ids), (0, "healthy", ["job-paused"]), run.output)

    def test_idle_server_is_no_hang(self):
        run = self.watch("init allreduce sleep=5000", *KILL)
        self.assertEqual((run.code, run.ids, run.output), (0, [], ""))

    def test_job_without_nccl_is_not_called_healthy(self):
        run = self.start_watch(["true"]).finish()
        self.assertIn("no NCCL call was seen", run.stderr)
        self.assertEqual((run.code, self.litter(run)), (0, []))
        kept = self.start_watch(["true"], "--out", "out").finish()
        self.assertEqual(self.analyze(kept.folder / "out")["status"], "untested")


class EventTest(WatchTest):
    """Calls that return at once, and finish when a stand-in for the CUDA driver says so."""

    def start_on_gpu(self, script, state, *flags, **settings):
        folder = self.new_folder()
        (folder / state).touch()
        driver = {"LD_PRELOAD": str(BUILD / "tests" / "programs" / "libcuda.so.1")} | settings
        return self.start_watch(
            ranks_of(script, range(2), 2), "--out", "out", *flags, environment=driver, folder=folder
        )

    def test_finished_calls_are_no_hang(self):
        script = "init many=300 group allreduce max end sleep=3000 many=3"
        run = self.start_on_gpu(script, "working", *KILL).finish()
        self.assertEqual((run.code, run.ids, run.output), (0, [], ""))

    def test_unfinished_calls_hang_until_the_gpu_goes_on(self):
        run = self.start_on_gpu("init many=3 await destroy", "stuck", "--stall-timeout", "1", "--init-timeout", "60")
        run.await_output("Report")
        self.assert_finding(run.report, "nccl-hang", [], "collective 1")
        (run.folder / "go").touch()
        self.assertEqual(run.finish().ids, ["job-paused"], run.output)

    def test_a_kernel_that_holds_a_call_back(self):
        run = self.start_on_gpu("init allreduce await", "stuck", *KILL, OWN_KERNEL="1").finish()
        self.assert_finding(run.report, "kernel-stuck", [1], "collective 1")

    def test_replays_of_a_graph_count_as_calls(self):
        run = self.start_on_gpu("init capture replay replay destroy", "working", *KILL).finish()
        self.assertEqual([len(rank["calls"]) for rank in run.report["job"]["ranks"]], [2, 2], run.output)
        self.assertEqual(self.start_on_gpu("init capture destroy", "working", *KILL).finish().ids, ["calls-unseen"])
        run = self.start_on_gpu("init capture replay say=1 sleep=1000 0:replay await", "working", *KILL)
        wait_for(lambda: run.stdout.count("is at 1") == 2, "the first replay")
        (run.folder / "stuck").touch()
        self.assert_finding(run.finish().report, "rank-absent", [1], "collective 2 [allreduce of 4 float")
        self.assertEqual((run.ids, run.finding["confidence"]), (["rank-absent"], "likely"))

    def test_abort_does_not_hide_the_hang(self):
        run = self.start_on_gpu(f"init allreduce sleep=3000 abort raise={int(signal.SIGTERM)}", "stuck").finish()
        self.assert_finding(run.report, "nccl-hang", [], "failed or aborted")

    def test_captured_calls_get_no_event(self):
        run = self.start_on_gpu("init many=3 say=1 sleep=3000", "capturing", *KILL).finish()
        self.assertEqual((run.code, run.stdout.count("is at 1"), run.ids), (0, 2, ["calls-unseen"]), run.output)


class PassThroughTest(WatchTest):
    def test_stdio_and_exit_code(self):
        command = [PROBE, "watch", "--", "sh", "-c", 'cat; echo "$1" >&2; exit 7', "sh", "--out"]
        done = subprocess.run(command, input="in", capture_output=True, text=True, cwd=self.new_folder(), check=False)
        self.assertEqual((done.returncode, done.stdout, done.stderr.splitlines()[0]), (7, "in", "--out"))

    def test_death_by_signal(self):
        self.assertEqual(self.start_watch(["sh", "-c", "kill -USR2 $$"]).finish().code, -signal.SIGUSR2)

    def test_each_signal_arrives_once(self):
        counter = (
            "import signal; wanted = {signal.SIGINT, signal.SIGUSR1, signal.SIGTERM}\n"
            "signal.pthread_sigmask(signal.SIG_BLOCK, wanted); print('ready', flush=True)\n"
            "while (got := signal.sigwait(wanted)) != signal.SIGTERM: print(got.name, flush=True)"
        )
        run = self.start(["setsid", PROBE, "watch", "--", sys.executable, "-c", counter])
        run.await_output("ready")
        wait_for(lambda: len(run.processes()) == 3, "watch, its helper and the command")
        os.killpg(run.process.pid, signal.SIGINT)
        run.await_output("SIGINT")
        run.process.send_signal(signal.SIGUSR1)
        run.await_output("SIGUSR1")
        run.process.terminate()
        self.assertEqual((run.finish().code, run.stdout.split()), (0, ["ready", "SIGINT", "SIGUSR1"]))

    def test_a_stop_reaches_the_job_and_so_does_going_on(self):
        # A process group with no parent in its session is deaf to SIGTSTP, so `watch` gets a group of its own.
        own_group = "import os, sys; os.setpgid(0, 0); os.execv(sys.argv[1], sys.argv[1:])"
        run = self.start([sys.executable, "-c", own_group, PROBE, "watch", "--", JOB, "say=1", "await"])
        run.await_output("is at 1")
        wait_for(lambda: len(run.processes()) == 3, "watch, its helper and the command")
        pids = [run.process.pid, *(one.pid for one in run.processes() if one.arguments[0] == JOB)]

        def stopped():
            return [Path(f"/proc/{pid}/stat").read_text().rsplit(") ")[-1][0] == "T" for pid in pids]

        for send in (os.kill, os.killpg):
            send(run.process.pid, signal.SIGTSTP)
            wait_for(lambda: all(stopped()), "both are stopped")
            send(run.process.pid, signal.SIGCONT)
            wait_for(lambda: not any(stopped()), "both go on")
        (run.folder / "go").touch()
        self.assertEqual(run.finish().code, 0)

    def test_bad_usage(self):
        for arguments, code in (([], 3), (["true"], 3), (["--json", "--", "true"], 3), (["--", "./none"], 127)):
            run = self.ncclprobe("watch", *arguments)
            self.assertEqual((run.code, self.litter(run)), (code, []), run.output)

    def test_users_own_profiler_stays(self):
        run = self.start_watch(["printenv", "NCCL_PROFILER_PLUGIN"], environment={"NCCL_PROFILER_PLUGIN": "mine"})
        self.assertEqual(run.finish().stdout, "mine\n")

    def test_unwritable_folder_still_gives_a_verdict(self):
        run = self.start_watch(ranks_of(ABSENT), "--out", "/dev/null/out", *KILL).finish()
        self.assertEqual(run.stderr.count("recording is not saved"), 1, run.output)
        self.assertIn("rank 2 never arrived", run.stderr)

    def test_full_disk(self):
        mount = ["unshare", "-rm", "sh", "-c", 'mkdir out && mount -t tmpfs -o size=8k tmpfs out && exec "$@"', "sh"]
        if self.start([*mount, "true"]).finish().code != 0:
            self.skipTest("needs user namespaces")
        run = self.start([*mount, PROBE, "watch", "--out", "out", "--", *ranks_of("init many=500 say=1")]).finish()
        self.assertEqual((run.code, run.stdout.count("is at 1")), (0, 4), run.output)
        self.assertIn("No space left", run.stderr)

    def test_file_size_limit(self):
        limited = ["sh", "-c", 'ulimit -f 16 && exec "$@"', "sh"]
        run = self.start([*limited, PROBE, "watch", "--", JOB, "init", "many=500", "say=1"]).finish()
        self.assertEqual((run.code, run.stdout), (0, "rank 0 is at 1\n"), run.output)
        self.assertIn("ulimit", run.stderr)

    def test_job_outlives_watch(self):
        run = self.start_watch(ranks_of("init say=1 await many=50 say=2", range(2), 2))
        run.await_output("is at 1")
        run.process.kill()
        (run.folder / "go").touch()
        self.assertEqual(run.finish().stdout.count("is at 2"), 2)


class RecordingTest(WatchTest):
    def test_survives_sigkill_of_everything(self):
        def waited():
            notes = [json.loads(path.read_text()) for path in run.folder.glob("out/recording/*.watch")]
            return [process for one in notes for process in one["processes"] if process["waited"] >= 1]

        run = self.start(["setsid", PROBE, "watch", "--out", "out", "--", *ranks_of(ABSENT)])
        wait_for(lambda: sum(path.stat().st_size > 3600 for path in run.folder.glob("out/*/*.calls")) == 4, "the calls")
        wait_for(lambda: len(waited()) == 3, "three waiting ranks")
        os.killpg(run.process.pid, signal.SIGKILL)
        self.assert_finding(self.analyze(run.finish().folder / "out"), "rank-absent", [2])

    def test_one_watch_for_each_task_gives_one_verdict(self):
        run = self.start(["mpirun", "-np", "4", PROBE, "watch", *KILL, "--", JOB, *ABSENT.split()]).finish()
        self.assertEqual((run.code, run.stderr.count("the job hangs")), (124, 1), run.output)
        (folder,) = self.litter(run)
        self.assert_finding(self.analyze(run.folder / folder), "rank-absent", [2], "loadNextBatch")

    def test_healthy_tasks_leave_nothing(self):
        run = self.start(["mpirun", "-np", "4", PROBE, "watch", "--", JOB, "init", "many=9"]).finish()
        self.assertEqual((run.code, run.output, self.litter(run)), (0, "", []))

    def start_hosts(self, folders, *flags):
        where = self.new_folder()
        halves = zip(folders, ([0, 1], [2, 3]), strict=True)
        return [self.start_watch(ranks_of(ABSENT, ranks), "--out", out, *flags, folder=where) for out, ranks in halves]

    def test_hosts_that_share_a_folder(self):
        first, second = (run.finish() for run in self.start_hosts(["out", "out"], *KILL))
        self.assertEqual(
            (first.code, second.code, (first.stderr + second.stderr).count("the job hangs")), (124, 124, 1)
        )
        self.assert_finding(first.report, "rank-absent", [2], "loadNextBatch")

    def test_hosts_with_folders_of_their_own(self):
        runs = self.start_hosts(["a", "b"], "--stall-timeout", "2", "--init-timeout", "60")
        for run in runs:
            run.await_output("Report")
        self.assertNotIn("never arrived", runs[0].stderr)
        self.assert_finding(self.analyze(runs[0].folder / "a", runs[0].folder / "b"), "rank-absent", [2])

    def test_older_recording_is_replaced_only_on_request(self):
        folder = self.watch("init 0:allreduce 1:max", size=2).folder
        refused = self.start_watch(["echo", "ran"], "--out", "out", folder=folder).finish()
        self.assertEqual((refused.code, refused.stdout), (3, ""))
        run = self.start_watch([JOB, "init", "allreduce"], "--out", "out", "--overwrite", folder=folder).finish()
        self.assertEqual((run.report["status"], run.ids), ("healthy", []))

    def test_version_1_opens(self):
        self.assert_finding(self.analyze(SAMPLE), "rank-absent", [2], "collective 6", "loadNextBatch")

    def copy_of_sample(self):
        return shutil.copytree(SAMPLE, self.new_folder() / "copy") / "recording"

    def test_newer_version_is_refused(self):
        for pattern, old, new in (("*.calls", b"REC\1", b"REC\2"), ("*.watch", b'"version":1', b'"version":2')):
            path = next(self.copy_of_sample().glob(pattern))
            path.write_bytes(path.read_bytes().replace(old, new))
            run = self.ncclprobe("analyze", path.parent)
            self.assertEqual(run.code, 3)
            self.assertIn("version 2", run.stderr)

    def test_cut_off_record_blames_nobody(self):
        for size in (0, 60, 1000, -10):
            path = min(self.copy_of_sample().glob("*.calls"))
            path.write_bytes(path.read_bytes()[:size])
            findings = self.analyze(path.parent)["findings"]
            self.assertIn("damaged", json.dumps(findings))
            self.assertLessEqual({rank for finding in findings for rank in finding["ranks"]}, {2})

    def test_scrambled_files_never_crash(self):
        chance = random.Random(1)
        for _ in range(30):
            folder = self.copy_of_sample()
            for path in chance.sample(sorted(folder.iterdir()), 2):
                content = bytearray(path.read_bytes())
                for _ in range(6):
                    content[chance.randrange(12, chance.choice((200, len(content))))] = chance.choice((0, 1, 127, 255))
                path.write_bytes(content)
            self.analyze(folder)
