#!/usr/bin/env python3
"""Measures ncclprobe beside nccl-tests' all_reduce_perf, with all ranks on the first GPU.

Both load the NCCL of NCCLPROBE_TEST_NCCL, or else the loader's; it must be 2.30.3 or later. Their runs alternate.
"""

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from launching import BUILD, NCCL, ONE_GPU, PROBE, SHARING, Run, mpirun

DEFAULT_SWEEP = ["-b", "8", "-e", "128M", "-f", "2", "-n", "1", "-w", "0"]
TIMED_SWEEP = ["-b", "8", "-e", "128M", "-f", "4096", "-n", "30", "-w", "1"]
FAULTS = {"LD_PRELOAD": str(BUILD / "tests/gpu/gpu-faults.so")}
SOFT_HOST = Path(__file__).resolve().parents[1] / "tests/soft_verbs/soft_host.py"
THEIR_SETTINGS = ONE_GPU | {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_TESTS_DEVICE": "0"}
TABLE_ROW = re.compile(r"^\s*(\d+)\s+\d+\s+float\s+sum\s+-1\s+([\d.e+]+)")  # size and out-of-place time


def show(what: str, measured: str, target: str = "", met: bool = True) -> None:
    verdict = f"target {target}: {'met' if met else 'MISSED'}" if target else ""
    print(f"{what:<34}{measured:<52}{verdict}", flush=True)


def spread(times: list[float]) -> str:
    return f"{median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"


def show_times(what: str, times: list[float], target: float) -> None:
    show(what, spread(times), f"{target:g} s", median(times) <= target)


def show_verdicts(what: str, runs: list[Run], target: float) -> None:
    """After a rank has exited with an error, mpirun may sleep for a second or two."""
    show_times(what, [run.first(r"^FAILED \(proven\)") for run in runs], target)
    show("  until mpirun ends", spread([run.seconds for run in runs]))


class Comparison:
    def __init__(self, all_reduce_perf: Path, ranks: int, rounds: int) -> None:
        self.theirs = ["env", f"LD_PRELOAD={NCCL}", str(all_reduce_perf.resolve())]
        self.ranks, self.rounds = ranks, rounds

    def alternate(self, our_flags: list[str], their_flags: list[str]) -> tuple[list[Run], list[Run]]:
        ours, theirs = [], []
        for _ in range(self.rounds):
            theirs.append(mpirun(self.ranks, [*self.theirs, *their_flags], THEIR_SETTINGS).expecting(0))
            ours.append(mpirun(self.ranks, [*SHARING, *our_flags], ONE_GPU).expecting(0))
        return ours, theirs

    def whole_run(self) -> None:
        our_runs, their_runs = self.alternate([], DEFAULT_SWEEP)
        ours, theirs = [run.seconds for run in our_runs], [run.seconds for run in their_runs]
        print(our_runs[-1].output)
        show("all_reduce_perf, whole run", spread(theirs))
        show("ncclprobe, all stages", spread(ours))
        ratio = median(ours) / median(theirs)
        show("  their ratio", f"{ratio:.3f}", "0.45", ratio <= 0.45)

    def collectives(self) -> None:
        our_runs, their_runs = self.alternate([*TIMED_SWEEP, "--out", "out"], TIMED_SWEEP)
        ours, theirs = defaultdict(list), defaultdict(list)
        for our_run, their_run in zip(our_runs, their_runs, strict=True):
            for row in our_run.report["measurements"]:
                ours[row["bytes"]].append(row["seconds"] * 1e6)
            for _, line in their_run.lines:
                if found := TABLE_ROW.match(line):
                    theirs[int(found[1])].append(float(found[2]))
        if ours.keys() != theirs.keys():
            raise SystemExit(f"{their_runs[-1].output}\nThat table lacks our sizes, {sorted(ours)}.")
        for size, times in ours.items():
            excess = median(times) / median(theirs[size]) - 1
            text = f"{median(times):.0f} us against {median(theirs[size]):.0f} us: {excess:+.1%}"
            show(f"allreduce of {size} B", text, "5%", abs(excess) <= 0.05)

    def proven_runs(self, ranks: int, command: list[str], settings: dict[str, str]) -> list[Run]:
        runs = [mpirun(ranks, command, ONE_GPU | settings).expecting(2) for _ in range(self.rounds)]
        for run in runs:
            if (run.report["workaround"] or {}).get("confidence") != "proven":
                raise SystemExit(f"{run.output}\nThat run proved no workaround.")
        print(runs[-1].output)
        return runs

    def lost_writes(self) -> None:
        runs = self.proven_runs(self.ranks, [*SHARING, "--verbose"], FAULTS | {"GPU_FAULT": "lost-p2p"})
        show_times("lost writes, workaround seen", [run.first("NCCL_P2P_DISABLE=1: passes") for run in runs], 6)
        show_verdicts("lost writes, proven verdict", runs, 14)

    def one_rank_of_six(self) -> None:
        inject = ["sh", "-c", '[ "$OMPI_COMM_WORLD_RANK" = 2 ] && export GPU_FAULT=lost-p2p; exec "$@"', "sh"]
        runs = self.proven_runs(6, [*inject, *SHARING], FAULTS)
        for run in runs:
            if run.report["findings"][0]["ranks"] != [2]:
                raise SystemExit(f"{run.output}\nThat run did not name rank 2 alone.")
        show_verdicts("lost writes of one rank of six", runs, 18)

    def on_soft_hosts(self, flags: list[str], settings: dict[str, str]) -> Run:
        host = shlex.join([sys.executable, str(SOFT_HOST), str(BUILD / "tests/soft_verbs")])
        each = ["sh", "-c", f'exec {host} "$OMPI_COMM_WORLD_RANK" 4 ib "$@"', "sh"]
        command = [*each, *SHARING, "-e", "4M", "--out", "out", *flags]
        return mpirun(self.ranks, command, ONE_GPU | settings).expecting(0)

    def processes_started(self, flags: list[str]) -> int:
        """The loader logs each program that starts."""
        with tempfile.TemporaryDirectory() as folder:
            self.on_soft_hosts(flags, {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": f"{folder}/loader"})
            return sum(f"transferring control: {PROBE}" in file.read_text() for file in Path(folder).iterdir())

    def soft_hosts(self) -> None:
        """It needs root."""
        compared, plain = [], []
        for _ in range(self.rounds):
            compared.append(self.on_soft_hosts([], {}))
            plain.append(self.on_soft_hosts(["--no-bisect"], {}))
        print(compared[-1].output)
        if not all(run.report["search"]["speeds_compared"] for run in compared):
            raise SystemExit("A run compared no speeds.")
        show("soft hosts, with comparisons", spread([run.seconds for run in compared]))
        show("soft hosts, without", spread([run.seconds for run in plain]))
        starts, least = self.processes_started([]), self.processes_started(["--no-bisect"])
        show("  workers started to compare", f"{starts - least}, beside {least} processes", "0", starts == least > 0)

    def peak_gpu_mib(self, size: str) -> tuple[int, Run]:
        query = ["nvidia-smi", "-i", "0", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "-lms", "20"]
        with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as sampler:
            try:
                run = mpirun(self.ranks, [*SHARING, "-b", size, "-e", size], ONE_GPU, range(self.ranks))
            finally:
                sampler.terminate()
            return max(map(int, sampler.communicate()[0].split())), run.expecting(0)

    def memory(self) -> None:
        base, _ = self.peak_gpu_mib("8")
        large, run = self.peak_gpu_mib("1G")
        buffers = (large - base) / self.ranks / 1024
        show(
            "GPU memory, -e 1G less -e 8", f"{buffers:.2f} buffers a rank", "3", 1 <= buffers <= 3
        )  # under 1, the samples missed them
        peak = max(usage.peak_bytes for usage in run.ranks.values()) / 1e6
        show("largest supervisor", f"{peak:.0f} MB", "100 MB", peak < 100)

    def kernels(self) -> None:
        subprocess.run([BUILD / "benchmarks/kernel_speed"], check=True, timeout=120)


def main() -> None:
    parts = ["kernels", "whole_run", "collectives", "lost_writes", "one_rank_of_six", "soft_hosts", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("all_reduce_perf", type=Path, help="built with MPI=1")
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    options = parser.parse_args()
    if not options.all_reduce_perf.is_file():
        parser.error(f"{options.all_reduce_perf} is not a file")
    comparison = Comparison(options.all_reduce_perf, options.ranks, options.rounds)
    for part in options.only:
        getattr(comparison, part)()


if __name__ == "__main__":
    main()
