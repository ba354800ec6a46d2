#!/usr/bin/env python3
"""What `watch` adds to a DDP training step. It needs a GPU and PyTorch; runs with and without it alternate."""

import argparse
import os
import re
import statistics
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROBE = Path(os.environ.get("NCCLPROBE_BUILD", ROOT / "build")) / "ncclprobe"


def step_milliseconds(prefix: list[str], ranks: int, steps: int) -> float:
    job = [sys.executable, str(ROOT / "tests" / "gpu" / "torch_job.py"), str(ranks), "train", str(steps)]
    output = subprocess.run([*prefix, *job], stdout=subprocess.PIPE, text=True, check=True, timeout=600).stdout
    return float(re.findall(r"step ([\d.]+) ms", output)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=1, help="all on the first GPU")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    prefixes: dict[str, list[str]] = {"unwatched": [], "watched": [str(PROBE), "watch", "--"]}
    times: dict[str, list[float]] = {name: [] for name in prefixes}
    for _ in range(options.rounds):
        for name, prefix in prefixes.items():
            times[name].append(step_milliseconds(prefix, options.ranks, options.steps))
            print(f"{name:<10} median step {times[name][-1]:.3f} ms", flush=True)
    ratio = statistics.median(times["watched"]) / statistics.median(times["unwatched"])
    print(f"watch adds {ratio - 1:+.2%}")


if __name__ == "__main__":
    main()
