"""The guard's verdict when its disk, its output or srun fails. A script stands in for srun."""

import json
import os
import re
import signal

from .harness import PROBE, ProbeTest, wait_for
from .slurm import SCRIPTS, full_disk

BROKEN = "corrupt,rank=1,stage=collective"
START = 'while [ "${1#-}" != "$1" ]; do shift; done; "$@"'


class Guard(ProbeTest):
    def setUp(self):
        self.folder = self.new_folder()

    def start_guard(self, spec, *options, srun=START, shell='exec "$@"'):
        stand_in = self.folder / "bin" / "srun"
        stand_in.parent.mkdir(exist_ok=True)
        stand_in.write_text(f"#!/bin/sh\n{srun}\n")
        stand_in.chmod(0o755)
        (self.folder / "started").unlink(missing_ok=True)
        environment = {"PATH": f"{stand_in.parent}:{os.environ['PATH']}", "SLURM_JOB_ID": "7", "NCCLPROBE": PROBE}
        flags = ["--simulate", spec, "-g2", "-e", "4K", "--no-bisect", *options, "--", "touch", "started"]
        return self.start(["bash", "-c", shell, "-", SCRIPTS / "ncclprobe-guard", *flags], environment, self.folder)

    def assert_guard(self, code, *arguments, **options):
        run = self.start_guard(*arguments, **options).finish()
        self.assertEqual((run.code, (self.folder / "started").exists()), (code, code == 0), run.output)
        return run

    def test_the_verdict_needs_no_disk(self):
        disk = full_disk(self)
        run = self.assert_guard(2, BROKEN, "--reports", disk)
        self.assertIn("SIMULATED: failed; the command is not started", run.stderr)
        self.assert_guard(2, BROKEN, "--reports", disk, "--json", srun=f"{START}; exit 137")
        self.assert_guard(2, BROKEN, "--reports", disk, srun=f"{START} >/dev/null 2>&1")
        self.assert_guard(2, BROKEN, "--reports", disk, srun=f"{START} | grep -v ^FAILED; exit 137")
        self.assert_guard(0, "healthy", "--strict", "--reports", disk)

    def test_the_probe_runs_where_no_folder_can_be_made(self):
        (self.folder / "file").touch()
        run = self.assert_guard(2, BROKEN, "--reports", "file", shell='TMPDIR=$PWD exec "$@"')
        self.assertIn("no folder can be made in file", run.stderr)
        self.assertEqual(len(list(self.folder.glob("ncclprobe-7.*/report.json"))), 1)

    def test_a_report_of_an_earlier_run_or_stage_does_not_count(self):
        self.assert_guard(0, "healthy", "--strict")
        self.assert_guard(3, "healthy", "--strict", srun="exit 1")
        overwrite = f"{START}; cp ncclprobe-7.1/report.json ncclprobe-7.2"
        self.assertIn("no node is excluded", self.assert_guard(2, BROKEN, srun=overwrite).stderr)

    def test_output_that_cannot_be_written_changes_nothing(self):
        os.mkfifo(self.folder / "unread")
        unread = 'exec 7<>unread; dd if=/dev/zero of=unread oflag=nonblock 2>/dev/null; exec "$@" >&7 2>&7'
        self.assert_guard(2, BROKEN, shell=unread, srun=f"seq 100000; {START}")
        self.assert_guard(2, BROKEN, shell='exec "$@" >/dev/full 2>&1')
        self.assert_guard(0, "healthy", "--strict", shell='exec "$@" >/dev/full 2>&1')

    def test_all_output_gets_through_on_its_own_stream(self):
        run = self.assert_guard(3, "healthy", "--strict", srun="seq 20000; printf 'no newline' >&2")
        self.assertEqual(run.stdout.split(), [str(number) for number in range(1, 20001)])
        self.assertTrue(run.stderr.startswith("no newline"), run.stderr)

    def test_a_burn_in_gets_a_budget_that_is_longer_than_itself(self):
        show = 'echo "$@"'
        for flags, budget in ((["--duration=8h"], 29100), (["--duration", "1.5m"], 420), (["--duration", "090"], 390)):
            self.assertIn(f"--budget {budget} ", self.assert_guard(3, "healthy", "--strict", *flags, srun=show).stdout)
        self.assertIn("--budget 9 ", self.assert_guard(0, "healthy", "--duration=8h", "--budget=9", srun=show).stdout)
        self.assertIn("is not a time", self.assert_guard(3, "healthy", "--duration", "soon").stderr)

    def test_a_node_that_is_proven_slow_is_named_and_the_command_starts(self):
        (self.folder / "bin").mkdir()
        (self.folder / "bin" / "scontrol").symlink_to("/bin/true")
        flags = ["-g5", "--stages", "fabric", "--requeue", "1"]
        run = self.assert_guard(0, "hosts=5;cards=2;slow,host=3,nic=1", *flags)
        self.assertEqual(json.loads((self.folder / "ncclprobe-7.1/report.json").read_text())["status"], "degraded")
        self.assertIn("--exclude=simhost3\n", run.stderr)
        self.assertNotIn("requeue", run.stderr)

    def test_an_interrupt_does_not_start_the_command(self):
        run = self.start_guard("healthy", srun="touch began; until [ -e go ]; do sleep 0.1; done")
        wait_for((self.folder / "began").exists, "srun's start")
        run.process.send_signal(signal.SIGINT)
        (self.folder / "go").touch()
        self.assertEqual((run.finish().code, (self.folder / "started").exists()), (3, False), run.output)

    def test_options_for_srun_come_before_the_program(self):
        given = ["--container-image=a b", "--no-container-mount-home", "--srun", "--export=ALL", "--program=/in/image"]
        run = self.assert_guard(0, "healthy", *given, srun="printf '%s\\n' \"$@\"")
        self.assertIn("\n--container-image=a b\n--no-container-mount-home\n--export=ALL\n/in/image\n", run.stdout)
        self.assertIn("--srun needs an option", self.assert_guard(3, "healthy", "--srun", "bash").stderr)

    def test_a_wrapper_comes_between_srun_and_the_program(self):
        given = ["--wrapper=apptainer  exec\n--nv *", "--srun=--label", "--program", "ncclprobe"]
        run = self.assert_guard(0, "healthy", *given, srun="printf '%s\\n' \"$@\"")
        self.assertIn("\n--label\napptainer\nexec\n--nv\n*\nncclprobe\n--simulate\n", run.stdout)
        self.assertIn("--wrapper needs a value", self.assert_guard(3, "healthy", "--wrapper").stderr)

    def plugins_tried(self, code, *arguments, srun):
        run = self.assert_guard(code, *arguments, srun=f'echo "$1"; {srun}')
        return re.findall(r"(?m)^--mpi=(.*)", run.stdout)

    def test_only_a_refused_default_plugin_gets_a_second_start(self):
        complain = "echo \"srun: error: Invalid MPI type 'pmix', --mpi=list for acceptable types\" >&2"
        no_pmix = f'[ "$1" = --mpi=pmix ] && {complain} && exit 1; {START}'
        self.assertEqual(self.plugins_tried(2, BROKEN, srun=no_pmix), ["pmix", "none"])
        self.assertEqual(self.plugins_tried(3, "healthy", "--strict", "--mpi=pmix", srun=no_pmix), ["pmix"])
        self.assertEqual(self.plugins_tried(0, "healthy", "--strict", "--mpi=pmi2", srun=no_pmix), ["pmi2"])
        self.assertEqual(self.plugins_tried(3, "healthy", "--strict", srun="exit 1"), ["pmix"])
        self.assertEqual(self.plugins_tried(2, BROKEN, srun=f"{complain}; {START}"), ["pmix"])
