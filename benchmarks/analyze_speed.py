#!/usr/bin/env python3
"""Measures `ncclprobe analyze` on long logs fed through a pipe: MB per second of its CPU time, and peak memory."""

import argparse
import gzip
import os
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RANKS = 40_000
INFO = (
    "NCCL_SOCKET_IFNAME set by environment to bond0",
    "Using network IB",
    "comm 0x55b3a2fb57e0 rank {rank} nranks 40000 cudaDev 0 nvmlDev 0 busId 60 commId 0x31f88528 - Init COMPLETE",
    "Channel 00/0 : {rank}[0] -> 1[0] [send] via NET/IB/0/GDRDMA",
    "Trees [0] -1/-1/-1->1->2 [1] 2/0/-1->1->3",
    "Connected to proxy localRank 0 -> connection 0x7f8d14000d20",
)
CALL = (
    "AllReduce: opCount 0 sendbuff 0x7f8d14000000 recvbuff 0x7f8d14000000 count 262144 datatype 7 op 0 root 0 "
    "comm 0x55b3a2fb57e0 [nranks=40000] stream 0x55b3a2fb0000"
)


def nccl(rank: int, message: str) -> str:
    return f"node{rank // 8}:{1000 + rank % 8}:2000 [{rank % 8}] NCCL INFO {message.format(rank=rank)}\n"


KINDS: dict[str, Callable[[int], str]] = {
    "training": lambda rank: (
        f"[rank{rank}]: 2026-01-01 10:00:00 INFO step {rank} | loss 2.4131 | lr 3.0e-04 | 512 ms\n"
    ),
    "nccl-info": lambda rank: "".join(nccl(rank, message) for message in INFO),
    "nccl-coll": lambda rank: nccl(rank, CALL),
}


def measure(program: Path, start: bytes, block: bytes, total: int) -> tuple[float, float]:
    process = subprocess.Popen([program, "analyze", "-"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    assert process.stdin is not None
    repeats = max(1, total // len(block))
    with process.stdin as pipe:
        pipe.write(start)
        for _ in range(repeats):
            pipe.write(block)
    _, _, usage = os.wait4(process.pid, 0)
    rate = repeats * len(block) / 1e6 / (usage.ru_utime + usage.ru_stime)
    return rate, usage.ru_maxrss / 1024  # the peak includes this script's, from the fork


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/ncclprobe")
    parser.add_argument("--megabytes", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    def show(name: str, start: bytes, block: bytes) -> None:
        runs = [measure(options.program, start, block, options.megabytes * 10**6) for _ in range(options.rounds)]
        rates, peak = [rate for rate, _ in runs], max(peak for _, peak in runs)
        print(f"{name:10} {statistics.median(rates):.0f} MB/s ({min(rates):.0f} to {max(rates):.0f}), {peak:.0f} MiB")

    for name, lines in KINDS.items():
        # COLL lines are compared only after their communicator's init.
        start = "".join(map(KINDS["nccl-info"], range(RANKS))).encode() if name == "nccl-coll" else b""
        show(name, start, b"".join(lines(rank).encode() for rank in range(RANKS)))
    captured = sorted(ROOT.glob("tests/data/cases/captured/healthy-p2p/*.log.gz"))
    show("captured", b"", b"".join(gzip.decompress(log.read_bytes()) for log in captured))


if __name__ == "__main__":
    main()
