"""standin_rank.py LIBRARY CASE: a rank that leaves the tables of the stand-in NCCL as a real one would in that case."""

import ctypes
import os
import select
import signal
import sys
import time
from pathlib import Path

NCCL = ctypes.CDLL(sys.argv[1])
CASE = sys.argv[2]
RANK, SIZE = int(os.environ.get("RANK") or os.environ["SLURM_PROCID"]), 4
CULPRIT = RANK == 2


def wait_without_retrying():
    """Python would hide an interrupted call. A stopped thread's epoll_wait fails with EINTR."""
    poller = select.epoll()
    ctypes.CDLL(None).epoll_wait(poller.fileno(), ctypes.create_string_buffer(64), 1, -1)
    Path("interrupted").touch()


NCCL.start(RANK, SIZE)
NCCL.allreduce()
if CASE in ("absent", "checkpoint", "computing") and not CULPRIT:
    NCCL.allreduce()
if CASE == "mismatch":
    (NCCL.broadcast if CULPRIT else NCCL.allreduce)()
if CASE == "card":  # What enters or leaves rank 2 is lost.
    NCCL.transfer(1, (RANK + 1) % SIZE, 2)
    NCCL.transfer(0, (RANK - 1) % SIZE, 0 if RANK in (2, 3) else 2)
if CASE == "damaged":
    NCCL.damage()
if os.fork() == 0:  # A data loader inherits all the tables.
    time.sleep(600)
Path(f"ready-{RANK}").write_text(str(os.getpid()))
if CASE == "frozen" and CULPRIT:
    os.kill(os.getpid(), signal.SIGSTOP)
while CASE == "moving":
    NCCL.allreduce()
    time.sleep(0.05)
while CASE == "checkpoint" and CULPRIT:
    Path("checkpoint").write_bytes(bytes(1 << 17))
    time.sleep(0.05)
while CASE == "reading" and CULPRIT:
    with open("/dev/urandom", "rb", buffering=0) as source:
        if len(source.read(64 << 20)) < 64 << 20:
            Path("interrupted").touch()
while CASE == "computing" and CULPRIT:
    pass
wait_without_retrying()
