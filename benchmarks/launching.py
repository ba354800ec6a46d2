"""Starts ranks under Open MPI for the benchmarks, and notes what each run took."""

import json
import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

BUILD = Path(os.environ.get("NCCLPROBE_BUILD", Path(__file__).resolve().parents[1] / "build")).resolve()
PROBE = str(BUILD / "ncclprobe")
ONE_HOST = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_plm_rsh_agent": "false",
    "NCCL_SOCKET_IFNAME": "lo",
}
ONE_GPU = {"CUDA_VISIBLE_DEVICES": "0"}
NCCL = os.environ.get("NCCLPROBE_TEST_NCCL", "libnccl.so.2")
SHARING = [PROBE, "--share-gpu", "--nccl-lib", NCCL]
RUN_CAP = 600


@dataclass
class Usage:
    cpu_seconds: float = 0
    peak_bytes: int = 0


@dataclass
class Run:
    code: int = 0
    seconds: float = 0
    lines: list[tuple[float, str]] = field(default_factory=list)  # each with the time at which it came
    ranks: dict[int, Usage] = field(default_factory=dict)  # without their children
    report: dict[str, Any] = field(default_factory=dict)
    file_bytes: dict[str, int] = field(default_factory=dict)

    @property
    def output(self) -> str:
        return "".join(f"{seconds:6.2f}  {line}" for seconds, line in self.lines)

    def first(self, pattern: str) -> float:
        for seconds, line in self.lines:
            if re.search(pattern, line):
                return seconds
        raise SystemExit(f"{self.output}\nNo line has {pattern!r}.")

    def expecting(self, code: int) -> "Run":
        if self.code != code:
            raise SystemExit(f"{self.output}\nThat run ended with {self.code}, not {code}.")
        return self


def usage_of(pid: int) -> Usage:
    times = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    peaks = re.findall(r"Vm(?:HWM|RSS):\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return Usage(sum(map(int, times)) / os.sysconf("SC_CLK_TCK"), max(map(int, peaks)) * 1024)


def follow_ranks(folder: Path, run: Run, ended: threading.Event) -> None:
    while not ended.wait(0.02):
        for file in folder.glob("pid.*"):
            try:
                run.ranks[int(file.suffix[1:])] = usage_of(int(file.read_text()))
            except (OSError, ValueError):  # not yet started, or gone
                continue


def mpirun(ranks: int, command: Sequence[str], settings: Mapping[str, str], follow: Sequence[int] = ()) -> Run:
    """Runs in a new folder. The ranks to `follow` have their CPU time and memory sampled."""
    launch = [
        "timeout",
        "--foreground",
        "-k",
        "10",
        str(RUN_CAP),
        "mpirun",
        "--oversubscribe",
        "--bind-to",
        "none",
        "-np",
        str(ranks),
    ]
    if follow:
        rank = "$OMPI_COMM_WORLD_RANK"
        launch += [
            "sh",
            "-c",
            f'case {rank} in {"|".join(map(str, follow))}) echo $$ >pid.{rank}; esac; exec "$@"',
            "sh",
        ]
    run, ended = Run(), threading.Event()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        follower = threading.Thread(target=follow_ranks, args=(folder, run, ended), daemon=True)
        follower.start()
        started = time.monotonic()
        with subprocess.Popen(
            [*launch, *command],
            cwd=folder,
            env={**os.environ, **ONE_HOST, **settings},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process:
            run.lines = [(time.monotonic() - started, line) for line in process.stdout or ()]
        run.code, run.seconds = process.returncode, time.monotonic() - started
        ended.set()
        follower.join()
        for report in folder.glob("*/report.json"):
            run.report = json.loads(report.read_text())
            run.file_bytes = {file.name: file.stat().st_size for file in report.parent.iterdir()}
    return run
