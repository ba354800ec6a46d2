#!/usr/bin/env python3
"""How rank 0's time and memory, the report and `analyze` grow with the job. All of it is simulated."""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from launching import BUILD, PROBE, mpirun

RANKS_PER_HOST = 8
BUNDLE = "ncclprobe-report.tar.gz"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def megabytes(size: int) -> str:
    return f"{size / 1e6:.0f} MB" if size >= 1e7 else f"{size / 1e6:.2f} MB"


def measured(command: Sequence[object], code: int) -> tuple[str, str]:
    """Its output, and its CPU time and peak memory. GNU time forks it, because a child of ours starts at our size."""
    done = subprocess.run(["time", "-f", "%U %S %M", *map(str, command)], capture_output=True, text=True, check=False)
    if done.returncode != code:
        raise SystemExit(f"{done.stdout}{done.stderr}{command} ended with {done.returncode}, not {code}.")
    user, system, kibibytes = done.stderr.split()[-3:]
    return done.stdout, f"{float(user) + float(system):.2f} s, {megabytes(int(kibibytes) * 1024)}"


def end_to_end(ranks: int, folder: Path) -> None:
    for fault, code in (("", 0), (";hang,rank=5,stage=collective", 2)):
        spec = f"hosts={ranks // RANKS_PER_HOST}{fault}"
        run = mpirun(ranks, [PROBE, "--simulate", spec, "--out", "out", "--budget", "550"], {}, (0, 1)).expecting(code)
        if not run.report["complete"] or (fault and run.report["findings"][0]["ranks"] != [5]):
            raise SystemExit(f"{run.output}That is not the whole and right verdict.")
        saved = folder / "report.json"
        saved.write_text(json.dumps(run.report))
        usages = [f"{usage.cpu_seconds:.2f} s, {megabytes(usage.peak_bytes)}" for _, usage in sorted(run.ranks.items())]
        sizes = " / ".join(
            megabytes(run.file_bytes[name]) for name in ("report.json", BUNDLE) if name in run.file_bytes
        )
        analysis = measured([PROBE, "analyze", saved], code)[1]
        row(f"{ranks}, {'one hangs' if fault else 'healthy'}", f"{run.seconds:.1f} s", *usages, sizes, analysis)


def on_paper(ranks: int, host_report: Path, folder: Path) -> None:
    out = folder / str(ranks)
    output, usage = measured([BUILD / "benchmarks/large_job", host_report, ranks, out], 0)
    sizes = " / ".join(megabytes((out / name).stat().st_size) for name in ("report.json", BUNDLE))
    analyses = [measured([PROBE, "analyze", out / name], 2)[1] for name in ("report.json", BUNDLE)]
    row(ranks, usage, ", ".join(output.splitlines()), sizes, *analyses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--started", type=int, nargs="*", default=[8, 32, 128], help="rank counts to run end to end")
    parser.add_argument("--modelled", type=int, nargs="*", default=[4096, 40960], help="rank counts for large_job")
    parser.add_argument("--host", type=Path, help="a healthy report.json of one host, in place of a simulated one")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        row("Ranks", "Whole run", "Rank 0", "Rank 1", "report.json / bundle", "analyze")
        for ranks in options.started:
            end_to_end(ranks, folder)
        host = options.host or folder / "host.json"
        if not options.host:
            one = mpirun(RANKS_PER_HOST, [PROBE, "--simulate", "hosts=1", "--out", "out"], {}).expecting(0)
            host.write_text(json.dumps(one.report))
        row("Ranks", "Rank 0", "Its seconds", "report.json / bundle", "analyze report.json", "analyze bundle")
        for ranks in options.modelled:
            on_paper(ranks, host, folder)


if __name__ == "__main__":
    main()
