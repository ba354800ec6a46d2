"""A full disk, or a pipe that nobody reads, loses neither the verdict nor the exit code."""

import json
import math
import os
import resource
import subprocess

from .harness import DATA, PROBE, ProbeTest, wait_for
from .namespaces import require_namespaces
from .test_watch import ABSENT, KILL, ranks_of

FAILING = [PROBE, "--simulate", "hang,transport=p2p", "-g", "2", "--stall-timeout", "1", "--no-bisect", "--out", "out"]
ANALYZE = [PROBE, "analyze", DATA / "cases/field/04.log", "--out", "out"]
WATCH = [PROBE, "watch", "--out", "out", *KILL, "--", *ranks_of(ABSENT)]


class FullDisk(ProbeTest):
    def on_disk(self, size, command, prepare=":"):
        """Runs in a small tmpfs, and leaves a copy of its folder `out`."""
        require_namespaces()
        mount = f"mkdir disk; mount -t tmpfs -o size={size} tmpfs disk; cd disk"
        script = f'{mount}; {prepare}; "$@"; s=$?; cp -r out ..; exit $s'
        return self.start(["unshare", "--mount", "sh", "-c", script, "sh", *command]).finish()

    def assert_true_report(self, folder):
        report = json.loads((folder / "report.json").read_text())
        there = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
        self.assertEqual((report["status"], {"report.json", *report["files"]}), ("failed", there))

    def test_the_report_has_the_verdict_and_lists_what_is_there(self):
        whole = self.on_disk("1m", FAILING).folder / "out"
        pages = sum(math.ceil(path.stat().st_size / 4096) for path in whole.rglob("*") if path.is_file())
        almost = f"{4 * (pages - 3)}k"  # Runs differ by a page or two.
        for command, size in ((FAILING, "4k"), (FAILING, "16k"), (FAILING, almost), (ANALYZE, "4k"), (ANALYZE, "24k")):
            with self.subTest(command=command[1], size=size):
                run = self.on_disk(size, command)
                self.assertEqual(run.code, 2, run.output)
                self.assertIn("No space left", run.stderr)
                self.assertIn("out/report.json", run.stdout)
                self.assert_true_report(run.folder / "out")
                self.assertEqual(self.ncclprobe("analyze", run.folder / "out").code, 2)

    def test_analyze_gives_its_verdict_with_no_room_at_all(self):
        for prepare in ("head -c 4096 /dev/zero >filler", "mount -o remount,ro ."):
            run = self.on_disk("4k", ANALYZE, prepare)
            self.assertEqual((run.code, run.stdout[:6]), (2, "FAILED"), run.output)
            self.assertEqual(list(run.folder.glob("out/*.json")), [])

    def test_an_earlier_status_is_not_left_behind(self):
        run = self.start([*FAILING, "--prometheus", "metrics", "--stall-timeout", "100"])
        (run.folder / "metrics").write_text("healthy")
        run.await_output("preflight")
        resource.prlimit(run.process.pid, resource.RLIMIT_FSIZE, (0, 0))
        run.process.terminate()
        run.finish()
        self.assertEqual([path for path in run.folder.rglob("[!.]*") if path.is_file()], [])


class UnreadPipe(ProbeTest):
    def start_unread(self, command):
        """Gives the run and the reading end of its output, which is full from the start."""
        folder = self.new_folder()
        os.mkfifo(folder / "pipe")
        reader = os.open(folder / "pipe", os.O_RDONLY | os.O_NONBLOCK)
        pipe = os.fdopen(reader, "rb")
        self.addCleanup(pipe.close)
        with open(folder / "pipe", "wb", buffering=0) as writer:
            os.set_blocking(writer.fileno(), False)
            writer.write(bytes(1 << 21))
        os.set_blocking(reader, True)
        run = self.start(["sh", "-c", 'exec "$@" >pipe 2>&1', "sh", *command], folder=folder)
        wait_for((folder / "out/ncclprobe-report.tar.gz").exists, "the report")
        self.assertEqual(run.report["status"], "failed")
        return run, pipe

    def test_the_work_goes_on_and_a_late_reader_gets_the_verdict(self):
        for command, code in ((FAILING, 2), (ANALYZE, 2), (WATCH, 124)):
            with self.subTest(command[1]):
                run, pipe = self.start_unread(command)
                wait_for(lambda run=run: all(one.arguments[0] == PROBE for one in run.processes()), "the job's end")
                self.assertRegex(pipe.read(), rb"(?s)FAILED.*out/report.html")
                self.assertEqual(run.finish().code, code)

    def test_each_command_ends_though_nobody_ever_reads(self):
        runs = [self.start_unread(command)[0] for command in (FAILING, ANALYZE, WATCH)]
        self.assertEqual([run.finish().code for run in runs], [2, 2, 124])

    def test_a_closed_pipe_does_not_change_the_exit_code(self):
        reader, writer = os.pipe()
        os.close(reader)
        done = subprocess.run(ANALYZE, stdout=writer, cwd=self.new_folder(), check=False)
        os.close(writer)
        self.assertEqual(done.returncode, 2)
