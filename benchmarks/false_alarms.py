#!/usr/bin/env python3
"""Runs the probe again and again on a healthy system, with its default deadlines, and counts the other verdicts."""

import argparse
import contextlib
import os
import subprocess
import sys
from statistics import median

from launching import ONE_GPU, PROBE, SHARING, mpirun

SPIN = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): pass"  # also ends if this script is killed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--load", type=int, default=4, help="busy processes for each core")
    parser.add_argument("--gpu", action="store_true", help="all ranks on the first GPU, in place of the simulator")
    options = parser.parse_args()
    command = SHARING if options.gpu else [PROBE, "--simulate", "healthy"]
    times, alarms = [], 0
    with contextlib.ExitStack() as stack:
        for _ in range(options.load * len(os.sched_getaffinity(0))):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", SPIN, str(os.getpid())]))
            stack.callback(spinner.kill)
        for number in range(1, options.runs + 1):
            run = mpirun(options.ranks, command, ONE_GPU if options.gpu else {})
            times.append(run.seconds)
            alarms += run.code != 0
            print(f"{run.output * (run.code != 0)}run {number}: exit {run.code} in {run.seconds:.2f} s", flush=True)
    kind = "GPU" if options.gpu else "simulated"
    print(f"{alarms} false alarms in {options.runs} {kind} runs; median {median(times):.2f} s, most {max(times):.2f} s")
    return 1 if alarms else 0


if __name__ == "__main__":
    sys.exit(main())
