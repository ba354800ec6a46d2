"""Starts the real program as a user would, and checks that it leaves nothing behind."""

import functools
import json
import os
import signal
import subprocess
import tempfile
import time
import unittest
import uuid
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("NCCLPROBE_BUILD", ROOT / "build"))
PROBE = str(BUILD / "ncclprobe")
DATA = ROOT / "tests" / "data"
EXIT_CODES = {"healthy": 0, "degraded": 1, "failed": 2, "untested": 3}
MARK = "TEST_RUN_MARK"
UNWRAPPED = {"COLUMNS": "1000"}  # A phrase that a test looks for is then on one line.


@functools.cache
def mpi_kind():
    banner = subprocess.run(["mpirun", "--version"], capture_output=True, text=True, check=False).stdout
    if "Open MPI" not in banner and "OpenRTE" not in banner:
        return "mpich"
    return "openmpi4" if int(banner.split(")")[1].split(".")[0]) < 5 else "openmpi5"


def mpi_environment():
    """Lets mpirun run as root and oversubscribed, over loopback only."""
    if mpi_kind() == "mpich":
        return {"HYDRA_IFACE": "lo"}
    common = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_btl_tcp_if_include": "lo",
    }
    if mpi_kind() == "openmpi5":
        return common | {"PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe", "PRTE_MCA_plm_ssh_agent": "false"}
    return common | {
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "OMPI_MCA_oob_tcp_if_include": "lo",
        "OMPI_MCA_plm_rsh_agent": "false",
        "OMPI_MCA_orte_execute_quiet": "1",
    }


def mpirun(ranks, arguments, per_rank=None):
    """The command line; per_rank maps a rank to further variables for it."""
    if ranks == 1 and arguments and "-g" not in arguments:
        arguments = [*arguments, "-g", "1"]  # A lone process would start a rank for each GPU.
    if not per_rank:
        return ["mpirun", "-np", str(ranks), PROBE, *arguments]
    command = ["mpirun"]
    for rank in range(ranks):
        own = [f"{key}={value}" for key, value in per_rank.get(rank, {}).items()]
        command += [":"] * (rank > 0) + ["-np", "1", "env", *own, PROBE, *arguments]
    return command


def wait_for(condition, what, cap=60, pause=0.02):
    deadline = time.monotonic() + cap
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"never happened: {what}")
        time.sleep(pause)
    return result


class Process:
    def __init__(self, pid):
        self.pid = pid
        entries = Path(f"/proc/{pid}/environ").read_bytes().decode(errors="replace").split("\0")
        self.environment = dict(entry.split("=", 1) for entry in entries if "=" in entry)
        self.arguments = Path(f"/proc/{pid}/cmdline").read_bytes().decode(errors="replace").split("\0")

    @property
    def rank(self):
        return int(self.environment.get("OMPI_COMM_WORLD_RANK", self.environment.get("PMI_RANK", -1)))


class Run:
    """A started command. Its processes carry a mark in their environment, so that only ours are ever touched."""

    def __init__(self, command, folder, environment=None):
        self.folder = folder
        self.mark = uuid.uuid4().hex
        clean = {key: value for key, value in os.environ.items() if not key.startswith(("NCCL_", "SLURM_"))}
        self.stdout_path, self.stderr_path = folder / f".{self.mark}.out", folder / f".{self.mark}.err"
        self.started = time.monotonic()
        with self.stdout_path.open("w") as stdout, self.stderr_path.open("w") as stderr:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                cwd=folder,
                env=clean | mpi_environment() | UNWRAPPED | {MARK: self.mark} | (environment or {}),
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )

    @property
    def stdout(self):
        return self.stdout_path.read_text(errors="replace")

    @property
    def stderr(self):
        return self.stderr_path.read_text(errors="replace")

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def report(self):
        return json.loads((self.folder / "out" / "report.json").read_text())

    @property
    def finding(self):
        return self.report["findings"][0]

    @property
    def ids(self):
        return [finding["id"] for finding in self.report["findings"]]

    def processes(self):
        found = []
        for entry in Path("/proc").iterdir():
            try:
                if entry.name.isdigit() and (process := Process(int(entry.name))).environment.get(MARK) == self.mark:
                    found.append(process)
            except OSError:
                continue
        return found

    def workers(self, rank):
        return [one for one in self.processes() if one.rank == rank and "internal-worker" in one.arguments]

    def supervisor(self, rank):
        ours = (one for one in self.processes() if one.rank == rank and one.arguments[0] == PROBE)
        return next((one for one in ours if not one.arguments[1].startswith("internal-")), None)

    def await_output(self, text):
        wait_for(lambda: text in self.output, f"{text!r} in the output")

    def finish(self, cap=240):
        self.code = self.process.wait(cap)
        self.seconds = time.monotonic() - self.started
        wait_for(lambda: not self.processes(), f"the end of all processes\n{self.output}", 15)
        return self

    def kill(self):
        for process in self.processes():
            try:
                os.kill(process.pid, signal.SIGKILL)
            except ProcessLookupError:
                continue
        self.process.wait()


class ProbeTest(unittest.TestCase):
    def new_folder(self):
        folder = tempfile.TemporaryDirectory(prefix="probe test ")
        self.addCleanup(folder.cleanup)
        return Path(folder.name)

    def start(self, command, environment=None, folder=None):
        run = Run(command, folder or self.new_folder(), environment)
        self.addCleanup(run.kill)
        return run

    def ncclprobe(self, *arguments, environment=None, folder=None):
        """Without a launcher."""
        return self.start([PROBE, *arguments], environment, folder).finish()

    def start_simulation(self, spec, *arguments, ranks=4, environment=None, per_rank=None):
        flags = ["--simulate", spec, "--out", "out", "--stall-timeout", "1", *arguments]
        return self.start(mpirun(ranks, flags, per_rank), environment)

    def simulate(self, spec, *arguments, **options):
        return self.start_simulation(spec, *arguments, **options).finish()

    def assert_verdict(self, run, status, finding=None):
        self.assertEqual(run.report["status"], status, run.output)
        self.assertEqual(run.code, EXIT_CODES[status], run.output)
        if finding:
            self.assertEqual(run.finding["id"], finding, run.output)

    def assert_workaround(self, run, settings, confidence="proven"):
        workaround = run.report["workaround"]
        self.assertIsNotNone(workaround, run.output)
        self.assertEqual((workaround["env"], workaround["confidence"]), (settings, confidence), run.output)
