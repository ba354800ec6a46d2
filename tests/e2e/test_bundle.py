"""What a vendor gets: serials, nvidia-smi's output, port states, and the logs of the trials that matter."""

import os
import re
import signal
import time

from .harness import PROBE, ProbeTest, wait_for
from .machines import lay_out
from .reports import unpacked
from .soft_hosts import needs_root, on_soft_hosts

QUICK = ("-f", "8", "-e", "256K", "--stall-timeout", "30")
ANSWERS = r"""
if [ "$1" = topo ]; then printf '\t\033[4mGPU0\tCPU Affinity\033[0m\nGPU0\t X \t0-15\n'; exit 9; fi
cat <<END
Attached GPUs                             : 2
GPU 00000000:3B:00.0
    Serial Number                         : 1653922041234
    GPU UUID                              : GPU-0a1b2c3d-18d0-0507-e01a-701b2c383892
    GPU PDI                               : 0x6581aaed426f6012
    VBIOS Version                         : 96.00.74.00.0D
    Board Part Number                     : 692-2G520-0200-000
    Processes
        GPU instance ID                   : N/A
        Process ID                        : 2203
            Name                          : /opt/neighbour/train
    neighbour again
    Capabilities
        EGM                               : disabled

GPU 00000000:5E:00.0
    Processes                             : None
    Answered on                           : $(cat /proc/sys/kernel/hostname)
END
"""
HANGS = "exec sleep 600"


def texts(run):
    return {name: text.decode() for name, text in unpacked(run.folder / "out").items()}


class BundleTest(ProbeTest):
    def with_nvidia_smi(self, script):
        """Gives an environment with a stand-in, and the file in which that notes its calls."""
        program = self.new_folder() / "nvidia-smi"
        program.write_text(f'#!/bin/sh\necho "$@" >> "$0.calls"\n{script}\n')
        program.chmod(0o755)
        return {"PATH": f"{program.parent}:{os.environ['PATH']}"}, program.with_suffix(".calls")


class Simulated(BundleTest):
    def test_a_bad_host_has_logs_of_the_smallest_failure_and_of_the_runs_that_passed(self):
        environment, calls = self.with_nvidia_smi(ANSWERS)
        run = self.simulate("hosts=4;corrupt,host=2,transport=ib", *QUICK, environment=environment)
        files = texts(run)
        logged = {int(found[1]) for name in files if (found := re.fullmatch(r"evidence/trial-(\d+)/.*log", name))}
        trials = [run.report["trials"][number - 1] for number in sorted(logged)]
        seen = [(trial["ranks"], trial["settings"], trial["outcome"]) for trial in trials]
        self.assertLessEqual(len(seen), 4)
        self.assertIn((run.report["reproducer"]["ranks"], {}, "corrupt"), seen[1:])
        self.assertIn(([0, 1, 3], {}, "pass"), seen)
        self.assertIn(([0, 1, 2, 3], run.report["workaround"]["env"], "pass"), seen)
        self.assertRegex(files["ISSUE.md"], r"Trial \d+ \(ranks 0-1,3, as set up\): passes.*\n  evidence/trial-")
        self.assertFalse(calls.exists())

    def test_a_bad_gpu_is_named_by_its_serial_unless_that_is_redacted(self):
        spec = f"machine={lay_out(self.new_folder(), 'dgx-h100')};corrupt,rank=2,stage=collective"
        run = self.simulate(spec, *QUICK)
        gpus = run.report["hosts"][0]["gpus"]
        shared = self.ncclprobe("analyze", run.folder / "out", "--redact", "--out", "out")
        for name in ("report.html", "ISSUE.md"):
            self.assertEqual([gpu["index"] for gpu in gpus if gpu["serial"] in texts(run)[name]], [2])
            self.assertIn(gpus[2]["uuid"], texts(run)[name])
            self.assertIn(gpus[2]["vbios"], texts(shared)[name])
        for gpu in gpus:
            self.assertIn(gpu["serial"], texts(run)["evidence/gpus.txt"])
            self.assertNotIn(gpu["serial"], "".join(texts(shared).values()))
            self.assertIn(gpu["serial"], (shared.folder / "out" / "redaction-key.txt").read_text())
        key = shared.folder / "out" / "redaction-key.txt"
        again = self.ncclprobe("analyze", key, run.folder / "out/evidence/steps.txt", "--include-logs", "--out", "out")
        self.assertNotIn(gpus[2]["serial"], "".join(texts(again).values()))


@needs_root
class NvidiaSmi(BundleTest):
    def start_fabric(self, environment, *flags, fault="drop,host=1,nic=1"):
        command = on_soft_hosts(["--stages", "fabric", *flags], hosts=3)
        return self.start(command, environment | {"FABRIC_FAULT": fault, "NCCL_SOCKET_IFNAME": "lo"})

    def test_the_culprit_and_one_sound_host_are_asked(self):
        environment, calls = self.with_nvidia_smi(ANSWERS)
        run = self.start_fabric(environment).finish()
        files = texts(run)
        self.assertEqual(sorted(calls.read_text().splitlines()), ["-q", "-q", "topo -m", "topo -m"])
        self.assertEqual(set(files), {"report.json", *run.report["files"]} - {"ncclprobe-report.tar.gz"})
        for rank in (0, 1):
            query = files[f"evidence/host-of-rank-{rank}/nvidia-smi-q.txt"]
            for word in (f"node{rank}", "1653922041234", "GPU-0a1b2c3d", "0x6581aaed", "692-2G520", "EGM"):
                self.assertIn(word, query)
        self.assertRegex(
            files["evidence/host-of-rank-1/nvidia-smi-topo.txt"], r"^\tGPU0\tCPU Affinity\n.*\n.*ended.* 9"
        )
        self.assertNotIn("neighbour", "".join(files.values()))
        self.assertRegex(files["evidence/ports.txt"], r"mlx5_1 port 1 on node1\n(  .*\n)*  State: +ACTIVE, LinkUp")
        self.assertRegex(files["ISSUE.md"], r"mlx5_1 port 1 on node1\n +Model: +MT4129\n +Firmware: +28.0.0")
        self.assertNotRegex(files["ISSUE.md"], r"(?m)^(nvidia-smi|ibstatus)")

        sent = "".join(texts(self.ncclprobe("analyze", run.folder / "out", "--redact", "--out", "out")).values())
        self.assertIn("96.00.74.00.0D", sent)
        self.assertNotRegex(sent, "node1|1653922041234|0a1b2c3d|6581aaed")

    def test_a_healthy_run_asks_nobody(self):
        environment, calls = self.with_nvidia_smi(HANGS)
        self.assert_verdict(self.start_fabric(environment, "--redact", fault="").finish(), "healthy")
        self.assertFalse(calls.exists())

    def test_one_that_hangs_delays_only_the_bundle(self):
        run = self.start_fabric(self.with_nvidia_smi(HANGS)[0])
        run.await_output("FAILED")
        shown = time.monotonic()
        self.assertTrue(run.report["complete"])
        self.assert_verdict(run.finish(), "failed", "nic-broken")
        self.assertIn("nvidia-smi, for the bundle", run.output)
        self.assertGreater(time.monotonic() - shown, 5)
        self.assertRegex(texts(run)["ISSUE.md"], r"# on node1 and node0\nnvidia-smi -q\n(.*\n)+# nvidia-smi -q: .*15 s")

    def test_a_short_budget_gives_it_less_time(self):
        run = self.start_fabric(self.with_nvidia_smi(HANGS)[0], "--budget", "30").finish()
        self.assertIn("# nvidia-smi -q: it did not answer in time", texts(run)["ISSUE.md"])

    def test_a_signal_ends_the_wait_and_keeps_the_bundle(self):
        environment, calls = self.with_nvidia_smi(HANGS)
        run = self.start_fabric(environment)
        wait_for(calls.exists, "the start of nvidia-smi")
        os.kill(run.supervisor(0).pid, signal.SIGTERM)
        self.assert_verdict(run.finish(), "failed", "nic-broken")
        self.assertIn("# nvidia-smi -q: rank 0 got a signal", texts(run)["ISSUE.md"])


class Missing(BundleTest):
    def test_without_the_program_the_issue_names_the_command(self):
        command = [PROBE, "-g", "1", "--nccl-lib", "/absent/libnccl.so.2", "--redact", "--out", "out"]
        run = self.start(command, {"PATH": str(self.new_folder()), "CUDA_VISIBLE_DEVICES": ""}).finish()
        self.assertRegex(texts(run)["ISSUE.md"], r"\nnvidia-smi -q\nnvidia-smi topo -m\n(.*\n)*# nvidia-smi -q: cannot")
