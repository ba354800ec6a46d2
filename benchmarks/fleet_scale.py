#!/usr/bin/env python3
"""Measures `ncclprobe fleet` on many reports of a simulated DGX H100: its time, and its peak memory."""

import argparse
import importlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HOST, CREATED, RATE = "HOST-GOES-HERE", "TIME-GOES-HERE", "RATE-GOES-HERE"


def template(program: Path, folder: Path) -> str:
    """Gives the text of one run's report, with placeholders. The machine needs the tests' stand-in NVML to be built."""
    sys.path.insert(0, str(ROOT / "tests"))
    spec = f"machine={importlib.import_module('e2e.machines').lay_out(folder, 'dgx-h100')}"
    command = [str(program), "--simulate", spec, "--no-bisect", "-f", "4", "--stall-timeout", "60", "--json"]
    report = json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=False).stdout)
    report["trials"][0]["busbw"] = RATE
    text = json.dumps(report | {"created": CREATED}, indent=1, sort_keys=True)
    return text.replace(json.dumps(report["ranks"][0]["host"]), json.dumps(HOST))


def write_reports(folder: Path, text: str, reports: int, hosts: int) -> None:
    noise = random.Random(1)
    for index in range(reports):
        created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 600 * (index // hosts)))
        own = text.replace(HOST, f"gpu{index % hosts:05}").replace(CREATED, created)
        (folder / str(index)).mkdir(parents=True)
        (folder / str(index) / "report.json").write_text(own.replace(f'"{RATE}"', str(noise.gauss(360, 5))))


def measure(command: list[str]) -> str:
    start = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, cpu = time.monotonic() - start, usage.ru_utime + usage.ru_stime
    code = os.waitstatus_to_exitcode(status)
    return f"{seconds:.1f} s, {cpu:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB, exit code {code}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/ncclprobe")
    parser.add_argument("--reports", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        text = template(options.program, Path(scratch))
    print(f"each report has {len(text) / 1000:.0f} kB")
    for reports, hosts in ((options.reports // 10,) * 2, (options.reports,) * 2, (options.reports, 256)):
        with tempfile.TemporaryDirectory() as scratch:
            write_reports(Path(scratch), text, reports, hosts)
            result = measure([str(options.program), "fleet", scratch, "--json", "--out", f"{scratch}/fleet.html"])
            print(f"{reports} reports of {hosts} hosts: {result}", flush=True)


if __name__ == "__main__":
    main()
