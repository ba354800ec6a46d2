"""Whatever happens to the probe itself, it ends, tells the truth and leaves nothing running."""

import os
import resource
import shutil
import signal
import subprocess

from .harness import BUILD, PROBE, ProbeTest, wait_for

STAGES = {"p2p": "\npreflight ", "init": "\np2p ", "collective": "\ninit "}


class Supervisors(ProbeTest):
    def test_a_supervisor_is_killed_in_each_stage(self):
        for stage, before in STAGES.items():
            for rank in (0, 2):
                with self.subTest(stage=stage, rank=rank):
                    run = self.start_simulation(f"hang,stage={stage}", "--stall-timeout", "100")
                    run.await_output(before)
                    os.kill(run.supervisor(rank).pid, signal.SIGKILL)
                    report = run.finish().report
                    self.assertEqual((report["status"], report["complete"]), ("untested", False), run.output)
                    self.assertEqual(report["stages"]["preflight"], "pass")

    def test_a_suspended_probe_sees_no_hang_when_it_resumes(self):
        run = self.start_simulation("slow,stage=init", "--init-timeout", "3", "--no-bisect")
        run.await_output("\np2p ")
        processes = run.processes()
        for process in processes:
            os.kill(process.pid, signal.SIGSTOP)
        subprocess.run(["sleep", "4"], check=True)
        for process in processes:
            os.kill(process.pid, signal.SIGCONT)
        self.assert_verdict(run.finish(), "healthy")


class Disks(ProbeTest):
    def test_a_full_disk_loses_the_files_and_not_the_verdict(self):
        folder = self.new_folder()
        done = subprocess.run(
            [PROBE, "--simulate", "no-gpu=1", "--out", "out"],
            cwd=folder,
            capture_output=True,
            text=True,
            check=False,
            timeout=120,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        )
        self.assertEqual(done.returncode, 2, done.stderr)
        self.assertIn("FAILED", done.stdout)
        self.assertIn("not saved in full", done.stderr)
        self.assertEqual(list((folder / "out").glob(".*")), [])

    def test_two_probes_at_once(self):
        first = self.start([PROBE, "--simulate", "hang,stage=collective", "--stall-timeout", "100", "--out", "out"])
        wait_for((first.folder / "out" / "report.json").exists, "the first probe's report")
        second = self.ncclprobe("--simulate", "healthy", "--out", "out", "--overwrite", folder=first.folder)
        self.assertEqual(second.code, 3)
        self.assertIn("another ncclprobe", second.stderr)
        self.assertEqual(self.ncclprobe("--simulate", "healthy", folder=first.folder).code, 0)

    def test_without_root_in_a_folder_that_cannot_be_written(self):
        if os.geteuid() != 0 or not shutil.which("setpriv"):
            self.skipTest("changing the user needs root and setpriv")
        folder = self.new_folder()
        (folder / "simulator").mkdir()
        shutil.copy(BUILD / "simulator" / "libnccl.so.2", folder / "simulator")
        (folder / "tmp").mkdir()
        (folder / "tmp").chmod(0o777)
        folder.chmod(0o755)
        nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        probe = [shutil.copy(PROBE, folder), "--simulate", "hang,transport=p2p", "--stall-timeout", "1"]
        run = self.start([*nobody, *probe], {"TMPDIR": str(folder / "tmp")}, folder).finish()
        self.assertEqual(run.code, 2, run.output)
        (stacks,) = (folder / "tmp").glob("ncclprobe-*/evidence/stacks.txt")
        self.assertIn("libnccl", stacks.read_text())
