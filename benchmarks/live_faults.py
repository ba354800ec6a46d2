#!/usr/bin/env python3
"""Asks `attach` and `watch` about real PyTorch jobs with faults: four ranks on one GPU. It needs root and py-spy.

A job runs under `watch`, and `attach` reads it before `watch` reaches its deadline. With --healthy, sound jobs
run bare and are attached to again and again, and their losses are compared with those of a twin that is left alone.
"""

import argparse
import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("NCCLPROBE_BUILD", ROOT / "build"))
PROBE = str(BUILD / "ncclprobe")
PORTS = itertools.count(23000, 2)
ONE_HOST = {"RANKS_PER_HOST": "4"}
LOST_WRITES = {"GPU_FAULT": "lost-p2p"}


@dataclass
class Case:
    model: str
    fault: str
    expected: str  # The finding's id and whom it names, or the status.
    settings: dict[str, str] = field(default_factory=dict)
    attach: bool = True  # A job that torchrun ends at once leaves nothing to attach to.
    torchrun: bool = True
    memory: bool = True  # Whether `attach` may read the memory of the ranks.


def over_cards(fault: str) -> dict[str, str]:
    return {"FABRIC_FAULT": fault}


ABSENT, KERNEL, DIED, DIFFER = "rank-absent 2", "kernel-stuck 2", "rank-crashed 2", "collective-mismatch 2"
LARGE_LOST = over_cards("drop,host=2,nic=1,min-bytes=65536")
CASES = {
    "absent-ddp": Case("ddp", "absent", ABSENT),
    "absent-fsdp-tp": Case("fsdp_tp", "absent", ABSENT),
    "absent-pipeline": Case("pipeline", "absent", ABSENT),
    "absent-graph": Case("graph", "absent", ABSENT),
    "absent-other-profiler": Case("by_ctypes", "absent", ABSENT, {"NCCL_PROFILER_PLUGIN": "none"}),
    "absent-from-init": Case("ddp", "late-start", ABSENT),
    "frozen": Case("fsdp_tp", "frozen", "rank-frozen 2"),
    "gone": Case("ddp", "killed", DIED, {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"}, torchrun=False),
    "killed": Case("ddp", "killed", DIED, attach=False),
    "assert": Case("ddp", "assert", DIED, attach=False),
    "other-collective": Case("small_calls", "collective", DIFFER),
    "other-size": Case("small_calls", "size", DIFFER),
    "other-protocol": Case("small_calls", "protocol", DIFFER),
    "out-of-data": Case("ddp", "out-of-data", DIFFER),
    "in-gloo": Case("ddp", "gloo", ABSENT, {"GLOO_SOCKET_IFNAME": "lo"}),
    "other-order": Case("small_calls", "order", "deadlock 2"),
    "kernel-ddp": Case("ddp", "kernel", KERNEL),
    "kernel-fsdp-tp": Case("fsdp_tp", "kernel-waited", KERNEL),
    "kernel-pipeline": Case("pipeline", "kernel", KERNEL),
    "kernel-graph": Case("graph", "kernel", KERNEL),
    "card-large": Case("ddp_unsynced", "outside", "link-stuck node2:mlx5_1", LARGE_LOST),
    "card-broadcast": Case("ddp", "outside", "link-stuck node2:mlx5_1", LARGE_LOST),
    "card-small": Case("small_calls", "outside", "link-stuck node2:mlx5_0", over_cards("drop,host=2,nic=0")),
    "mtu": Case("ddp_unsynced", "outside", "link-stuck 2", over_cards("drop,host=2,mtu=1024")),
    "path": Case("ddp", "outside", "link-stuck 1 2", over_cards("drop,hosts=1-2")),
    "flight-recorder": Case(
        "small_calls",
        "order",
        "deadlock 2",
        {"TORCH_NCCL_DEBUG_INFO_PIPE_FILE": "fr", "TORCH_FR_DUMP_TEMP_FILE": "dump_"},
    ),
    "ras-only": Case("ddp", "absent", ABSENT, memory=False),
    "checkpoint": Case("ddp", "checkpoint", "healthy"),
    "evaluation": Case("ddp", "evaluation", "healthy"),
    # Several ranks of one host share a GPU only from NCCL 2.30 on.
    "one-host-absent": Case("ddp", "absent", ABSENT, ONE_HOST),
    "one-host-graph": Case("graph", "absent", ABSENT, ONE_HOST),
    "one-host-kernel": Case("ddp", "kernel", KERNEL, ONE_HOST),
    "one-host-kernel-waited": Case("ddp", "kernel-waited", KERNEL, ONE_HOST),
    "one-host-lost-writes": Case("ddp", "outside", "nccl-hang", ONE_HOST | LOST_WRITES),
    "one-host-of-two": Case(
        "ddp", "outside", "nccl-hang node1", {"RANKS_PER_HOST": "2"} | LOST_WRITES | over_cards("")
    ),
}


def job_of(case: Case, nccl: str) -> tuple[list[str], dict[str, str]]:
    port = next(PORTS)
    preload = [nccl] + [str(BUILD / "tests/gpu/gpu-faults.so")] * ("GPU_FAULT" in case.settings)
    settings = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_RAS_ADDR": f"localhost:{port + 1}", "OMP_NUM_THREADS": "1"}
    settings["NCCL_MULTI_RANK_GPU_ENABLE"] = "1"
    rank = [sys.executable, str(ROOT / "tests/gpu/training_job.py"), case.model, case.fault]
    host = ""
    if "FABRIC_FAULT" in case.settings:
        host = f"{sys.executable} {ROOT}/tests/soft_verbs/soft_host.py {BUILD}/tests/soft_verbs"
        host += " $((RANK / ${RANKS_PER_HOST:-1})) 2 ib"
        settings |= {"NCCL_IB_MERGE_NICS": "0"} | ({} if nccl else {"NCCL_GIN_TYPE": "2"})
    spared = '[ "$RANK" -lt 2 ] && unset GPU_FAULT; '
    rank = ["sh", "-c", f'{spared}LD_PRELOAD="$LD_PRELOAD {" ".join(preload)}" exec {host} "$@"', "sh", *rank]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=4",
        f"--master-port={port}",
        "--no-python",
    ]
    if not case.torchrun:
        settings |= {"WORLD_SIZE": "4", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        launcher = ["sh", "-c", 'for rank in 0 1 2 3; do RANK=$rank "$@" & done; wait', "sh"]
    return launcher + rank, os.environ | settings | case.settings


def descendants(pid: int) -> list[int]:
    children = [int(word) for file in Path(f"/proc/{pid}/task").glob("*/children") for word in file.read_text().split()]
    return [pid, *(one for child in children for one in descendants(child))]


@contextlib.contextmanager
def running(command: list[str], environment: dict[str, str], folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    folder.mkdir(parents=True)
    with open(folder / "job.txt", "w") as log:
        job = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        yield job
    finally:
        for pid in descendants(job.pid) if job.poll() is None else []:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        job.wait()
        (folder / "cover").unlink(missing_ok=True)
        (folder / "checkpoint.pt").unlink(missing_ok=True)


def await_file(path: Path, job: subprocess.Popen[bytes]) -> None:
    end = time.monotonic() + 90
    while not path.exists() and job.poll() is None and time.monotonic() < end:
        time.sleep(0.1)


def answer_in(folder: Path) -> str:
    if not (folder / "report.json").exists():
        return "healthy" if (folder / "recording").exists() else "no report"  # `watch` has raised no alarm.
    report = json.loads((folder / "report.json").read_text())
    if report["status"] != "failed":
        return str(report["status"])
    finding = report["findings"][0]
    named = [f"{nic['host']}:{nic['device']}" for nic in finding.get("nics", [])] or finding["ranks"]
    named = named or [host for host in finding["hosts"] if host != socket.gethostname()]
    return " ".join([finding["id"], *map(str, named)])


def attach(job: subprocess.Popen[bytes], folder: Path, memory: bool = True) -> tuple[str, float]:
    closed = []
    if not memory:  # A socket cannot be opened, even by root.
        with socket.socket(socket.AF_UNIX) as cover:
            cover.bind(str(folder / "cover"))
        covers = "".join(f"mount --bind cover /proc/{pid}/mem; " for pid in descendants(job.pid))
        closed = ["unshare", "--mount", "sh", "-c", covers + 'PATH=/none exec "$@"', "sh"]
    start = time.monotonic()
    with open(folder / "attach.txt", "a") as log:
        command = [*closed, PROBE, "attach", str(job.pid), "--out", "attach", "--overwrite"]
        code = subprocess.run(command, cwd=folder, stdout=log, stderr=log, timeout=60, check=False).returncode
    return answer_in(folder / "attach") if code != 3 else "untested", time.monotonic() - start


def measure(name: str, nccl: str, folder: Path) -> None:
    case = CASES[name]
    command, environment = job_of(case, nccl)
    watch = [PROBE, "watch", "--out", "watch", "--stall-timeout", "12", "--init-timeout", "20", "--kill-on-hang", "--"]
    by_attach, seconds = "", 0.0
    with running(watch + command, environment, folder) as job:
        await_file(folder / "fault", job)
        time.sleep(6 if case.fault in ("outside", "late-start", "protocol") else 2)
        if case.attach:
            by_attach, seconds = attach(job, folder, case.memory)
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.wait(14 if case.expected == "healthy" else 35)
        by_watch = answer_in(folder / "watch")

    def judged(answer: str, expected: str) -> str:
        return f"{'ok' if answer == expected else 'MISS'} ({answer})"

    attached = f"{judged(by_attach, case.expected)} in {seconds:.1f} s" if case.attach else "not applicable"
    print(f"{folder.name:<28} attach {attached}; watch {judged(by_watch, case.expected)}", flush=True)


def leave_healthy(model: str, nccl: str, folder: Path, times: int) -> None:
    case = Case(model, "none", "healthy", ONE_HOST if nccl else {})
    with (
        running(*job_of(case, nccl), folder / "twin") as twin,
        running(*job_of(case, nccl), folder / "attached") as job,
    ):
        await_file(folder / "attached/losses-3", job)
        await_file(folder / "twin/losses-3", twin)
        answers = [attach(job, folder) for _ in range(times)]
        alive = job.poll() is None
    losses = [(folder / side / "losses-3").read_text().split()[:-1] for side in ("twin", "attached")]
    same = [one == other for one, other in zip(*losses, strict=False)]
    alarms = [answer for answer, _ in answers if answer != "healthy"]
    print(
        f"{folder.name:<28} {times} attaches, at most {max(seconds for _, seconds in answers):.1f} s; alarms {alarms}; "
        f"still running: {alive}; {sum(same)} of {len(same)} losses equal",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder for the jobs' output and the reports")
    parser.add_argument("cases", nargs="*", help="by default all")
    parser.add_argument("--nccl", action="append", help="a libnccl.so.2 to preload, or '' for PyTorch's own")
    parser.add_argument("--at-once", type=int, default=1)
    parser.add_argument("--healthy", type=int, default=0, metavar="ATTACHES", help="for each of the four models")
    options = parser.parse_intermixed_args()
    libraries = options.nccl or [""]
    with ThreadPoolExecutor(options.at_once) as pool:
        if options.healthy:
            models = zip(("ddp", "fsdp_tp", "pipeline", "graph"), itertools.cycle(libraries))
            tasks = [
                pool.submit(leave_healthy, model, nccl, options.out / model, options.healthy) for model, nccl in models
            ]
        else:
            tasks = [
                pool.submit(measure, name, nccl, options.out / f"{name}.{'given' if nccl else 'own'}")
                for name in options.cases or CASES
                for nccl in libraries
                if nccl or not name.startswith("one-host")
            ]
    for task in tasks:
        task.result()


if __name__ == "__main__":
    main()
