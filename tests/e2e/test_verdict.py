"""What a person reads: the action, the repair, and how they fit a terminal or a batch log."""

import contextlib
import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import termios

from .harness import DATA, PROBE, ProbeTest, mpi_environment, mpirun

BATCH_LOG = {"COLUMNS": ""}
FEW_SIZES = ("-f", "8", "-e", "256K", "--stall-timeout", "30")
BAD_HOST = "hosts=4;corrupt,host=2,transport=ib"


def verdict_of(text):
    return text[re.search("^(FAILED|DEGRADED|HEALTHY)", text, re.MULTILINE).start() :].splitlines()


def rows_of(text):
    """Maps each label to the lines of its first row."""
    rows = {}
    for line in verdict_of(text)[1:]:
        if line[:12].strip():
            lines = []
            rows.setdefault(line[:12].strip(), lines)
        lines.append(line[12:])
    return rows


class Actions(ProbeTest):
    def test_a_bad_host_is_left_out_before_a_setting_slows_all(self):
        run = self.simulate(BAD_HOST, *FEW_SIZES)
        self.assert_verdict(run, "failed", "host-at-fault")
        rows = rows_of(run.stdout)
        self.assertEqual(list(rows)[:2], ["Run now", "Or"])
        self.assertEqual(rows["Run now"][0], "leave simhost2 out: mpirun -np 3 -H simhost0:1,simhost1:1,simhost3:1 ...")
        self.assertEqual(rows["Or"][0], "export NCCL_IB_DISABLE=1")
        self.assertIn("mpirun -x NCCL_IB_DISABLE", rows["Or"][1])
        self.assertRegex(rows["Or"][2], r"\d\d% slower than leaving")
        self.assertIn("network cards of simhost2", rows["Fix"][0])
        self.assertNotIn("ib-transport-broken", run.ids)
        self.assertEqual(rows_of(self.ncclprobe("analyze", run.folder / "out").stdout)["Run now"], rows["Run now"])

        other = next((DATA / "released").rglob("copy-error*"))
        self.assertNotIn("leave simhost2", self.ncclprobe("analyze", run.folder / "out", other).stdout)
        (run.folder / "edited.json").write_text(json.dumps(run.report | {"ranks": run.report["ranks"][::-1]}))
        edited = self.ncclprobe("analyze", run.folder / "edited.json")
        self.assertEqual(rows_of(edited.stdout)["Run now"], rows["Run now"])

    def test_a_second_bad_gpu_is_left_out_too(self):
        run = self.simulate("corrupt,rank=1,stage=collective;corrupt,rank=3,stage=p2p", *FEW_SIZES)
        rows = rows_of(run.stdout)
        self.assertTrue(rows["Run now"][0].endswith("export CUDA_VISIBLE_DEVICES=0,2"), run.output)
        self.assertIn("leaving out more than that was not tried", rows["Run now"][1])
        self.assertNotIn("But", rows)

    def test_a_bad_gpu_is_taken_from_the_users_own_list(self):
        for fault in ("corrupt,rank=2,stage=collective", "corrupt,rank=2,transport=p2p"):
            run = self.simulate(fault, *FEW_SIZES, environment={"CUDA_VISIBLE_DEVICES": "7,5,3,1"})
            action = rows_of(run.stdout)["Run now"]
            self.assertTrue(action[0].endswith(": export CUDA_VISIBLE_DEVICES=7,5,1"), run.output)
            self.assertIn("the rest passed", action[1])
            self.assertIn(([0, 1, 3], "pass"), [(one["ranks"], one["outcome"]) for one in run.report["trials"]])

    def test_a_slow_host_is_left_out(self):
        run = self.simulate("hosts=4;slow,host=1,transport=ib", "-b", "1M", "--stall-timeout", "30", "--verbose")
        self.assertIn("leave simhost1 out", rows_of(run.stdout)["Run now"][0])
        self.assertRegex(run.stdout, r"simhost0 and simhost1: passes .*, 0\.\d+ GB/s")
        self.assertNotIn("seen to fail", run.stdout)

    def test_only_the_failure_of_many_links_sends_anyone_to_the_bios(self):
        one = self.simulate("corrupt,link=2-3,transport=p2p", *FEW_SIZES)
        self.assertNotRegex(one.stdout, "BIOS|IOMMU")
        self.assertIn("between these GPUs", one.finding["fix"])
        self.assertIn("BIOS", self.simulate("corrupt,transport=p2p", *FEW_SIZES).finding["fix"])

    def test_a_host_with_one_bad_link_gets_the_one_repair_of_that_link(self):
        run = self.ncclprobe(
            "-g", "8", "--simulate", "hosts=4;corrupt,link=4-5,transport=p2p", *FEW_SIZES, "--out", "out"
        )
        self.assert_verdict(run, "failed", "host-at-fault")
        self.assertIn("between these GPUs", run.finding["fix"])
        self.assertEqual(run.stdout.count(" Fix "), 1, run.stdout)

    def test_a_crash_alone_replaces_no_gpu(self):
        run = self.simulate("crash,rank=2,stage=collective", *FEW_SIZES)
        self.assert_verdict(run, "failed", "gpu-at-fault")
        self.assertIn("replace nothing unless", run.finding["fix"])
        self.assertIn("signal 11", " ".join(rows_of(run.stdout)["Why"]))

    def test_wrong_data_on_a_link_that_the_ring_passes_by_is_a_failure(self):
        run = self.simulate("corrupt,link=0-2,transport=p2p", *FEW_SIZES)
        self.assertEqual(run.report["stages"]["collective"], "pass")
        self.assert_verdict(run, "failed", "p2p-broken")
        self.assertIn("export CUDA_VISIBLE_DEVICES=0,1,3 (not tried)", " ".join(rows_of(run.stdout)["Run now"]))

    def test_a_saved_log_of_a_failed_probe_is_never_healthy(self):
        run = self.simulate("corrupt,rank=3,stage=collective", *FEW_SIZES, "--json")
        (run.folder / "mixed.json").write_text(run.stderr + run.stdout)
        mixed = self.ncclprobe("analyze", run.folder / "mixed.json")
        self.assertEqual(mixed.code, 3, mixed.output)
        self.assertIn("a report is mixed with other text", mixed.stderr)

        log = run.folder / "slurm-7.out"
        verdict = run.stderr.replace("(simulated, ", "(")
        log.write_text("a:7:7 [0] NCCL INFO Connected all rings\n" + verdict)
        again = self.ncclprobe("analyze", log)
        self.assertEqual(again.code, 2, again.output)
        self.assertIn("ncclprobe itself reported a failure", again.stdout)
        log.write_text("a:7:7 [0] NCCL INFO Connected all rings\nFAILED (suspect): allreduce hangs at 8 B\n")
        self.assertEqual(self.ncclprobe("analyze", log).code, 2)
        # A job that went on under the workaround has not failed.
        log.write_text(verdict + "".join(f"step {step} loss 0.{99 - step}\n" for step in range(50)))
        self.assertEqual(self.ncclprobe("analyze", log).code, 0)

    def test_a_failure_that_was_not_searched_is_not_sent_to_a_vendor(self):
        run = self.simulate("corrupt,stage=collective", "--no-bisect", ranks=2)
        self.assertIn("without --no-bisect", run.finding["fix"])


class Layout(ProbeTest):
    def on_terminal(self, command, columns=60, **variables):
        master, terminal = pty.openpty()
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
        environment = {key: value for key, value in os.environ.items() if key not in ("COLUMNS", "NO_COLOR")}
        environment |= mpi_environment() | {"TERM": "xterm"} | variables
        with (
            os.fdopen(master, "rb", 0) as screen,
            subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=terminal,
                stderr=subprocess.DEVNULL,
                cwd=self.new_folder(),
                env=environment,
            ),
        ):
            os.close(terminal)
            shown = b""
            with contextlib.suppress(OSError):  # A terminal ends with an error.
                while part := screen.read(4096):
                    shown += part
        return shown.decode()

    def test_a_batch_log_is_plain_and_short_and_fits_80_columns(self):
        run = self.simulate(BAD_HOST, *FEW_SIZES, environment=BATCH_LOG)
        lines = run.stdout.splitlines()
        self.assertEqual([line for line in lines if len(line) > 80], [])
        self.assertNotRegex(run.stdout_path.read_bytes(), rb"[\x1b\r]|0x[0-9a-f]{4}")
        self.assertLessEqual(len(verdict_of(run.stdout)), 24)
        self.assertGreater(len(run.report["trials"]), 30)
        self.assertLess(len(lines) - len(verdict_of(run.stdout)), 20)
        self.assertRegex(run.stdout, r"at most \d+ min left")

    def test_verbose_has_the_trials_the_matrix_the_values_and_the_reproducer(self):
        plain, verbose = (
            self.simulate("corrupt,transport=p2p", *FEW_SIZES, *flags, ranks=2) for flags in ([], ["--verbose"])
        )
        for detail in ("NCCL_P2P_DISABLE=1: passes", "Peer copies:", "(0x", "Reproduce"):
            self.assertIn(detail, verbose.stdout)
            self.assertNotIn(detail, plain.stdout)

    def test_a_terminal_gets_colour_and_one_line_for_the_search(self):
        flags = ["--simulate", "corrupt,transport=p2p", "--out", "out", *FEW_SIZES]
        shown = self.on_terminal([PROBE, "-g", "2", *flags])
        self.assertIn("\x1b[1;31mFAILED\x1b[0m", shown)
        self.assertIn("\x1b[1m  Run now   export NCCL_P2P_DISABLE=1\x1b[0m", shown)
        left = re.sub(r"[^\n]*\n\x1b\[A\r\x1b\[K", "", shown)
        lines = re.sub(r"\x1b\[[\d;]*[mK]|\r", "", left).splitlines()
        self.assertEqual([line for line in lines if len(line) > 60], [])
        self.assertGreater(shown.count("min left"), 5)
        self.assertEqual(sum(line.startswith("search") for line in lines), 1, lines)

    def test_colour_can_be_refused(self):
        command = [PROBE, "analyze", next((DATA / "released").rglob("bad-host*"))]
        self.assertIn("\x1b[1", self.on_terminal(command))
        self.assertNotIn("\x1b", self.on_terminal(command, NO_COLOR="1"))
        self.assertNotIn("\x1b", self.on_terminal(command, TERM="dumb"))
        self.assertNotIn("\x1b", self.on_terminal(command, columns=0, SLURM_PROCID="0"))  # This is `srun -u`.

    def test_machines_get_no_colour_on_a_terminal(self):
        command = mpirun(2, ["--simulate", "healthy", "--json", *FEW_SIZES])
        self.assertNotIn("\x1b", self.on_terminal(command))

    def test_every_help_fits_80_columns(self):
        main = self.ncclprobe("--help", environment=BATCH_LOG).stdout
        commands = re.search("^Commands: (.*)", main, re.MULTILINE)[1].split(", ")
        helps = [main, *(self.ncclprobe(command, "--help", environment=BATCH_LOG).stdout for command in commands)]
        self.assertEqual([line for text in helps for line in text.splitlines() if len(line) > 80], [])
