"""training_job.py MODEL FAULT: one rank of a PyTorch job, started as torchrun starts it. All ranks share one GPU.

Rank 2 has the fault in the third step, and makes the file `fault` first. Each rank logs its losses in `losses-RANK`.
RANKS_PER_HOST says how many ranks NCCL takes to be on each host.
"""

import ctypes
import itertools
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch._dynamo  # DDP would import it later, which takes seconds.
import torch.distributed as dist
from torch import nn

RANK = int(os.environ["RANK"])
CULPRIT = 2
FAULTY_STEP = 3
WIDTH = 1024
GROUPS = {}


def load_next_batch():
    time.sleep(600)


def save_checkpoint():
    state = torch.ones(1 << 20)
    for _ in range(300):
        torch.save(state, "checkpoint.pt")
        time.sleep(0.1)


def endless_kernel():
    torch.cuda._sleep(1 << 62)


def endless_kernel_and_wait():
    endless_kernel()
    torch.cuda.synchronize()


def device_assert():
    torch.ones(4, device="cuda")[torch.tensor([9], device="cuda")].item()


def evaluate():
    matrix = torch.randn(4096, 4096, device="cuda")
    end = time.monotonic() + 8
    while time.monotonic() < end:
        (matrix @ matrix).sum().item()


FAULTS = {
    "absent": load_next_batch,
    "frozen": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "assert": device_assert,
    "kernel": endless_kernel,
    "kernel-waited": endless_kernel_and_wait,
    "out-of-data": dist.barrier,
    "gloo": lambda: dist.barrier(GROUPS["gloo"]),
    "checkpoint": save_checkpoint,
    "evaluation": evaluate,
}


class Trigger(nn.Module):
    """A layer that passes its input on, and runs the fault when that is due."""

    def __init__(self):
        super().__init__()
        self.due = False

    def forward(self, value):
        if self.due:
            self.due = False
            Path("fault").touch()
            FAULTS[sys.argv[2]]()
        return value


TRIGGER = Trigger()


def layers():
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), TRIGGER).cuda()


def trainer(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch = torch.randn(64, WIDTH, device="cuda")

    def step():
        optimizer.zero_grad()
        loss = (model(batch) - batch).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def ddp():
    return trainer(nn.parallel.DistributedDataParallel(layers()))


def ddp_unsynced():
    """Its first large call is an allreduce, where DDP otherwise begins with a broadcast."""
    return trainer(nn.parallel.DistributedDataParallel(layers(), init_sync=False))


def fsdp_tp():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=("data", "tensor"))
    model = parallelize_module(layers(), mesh["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    return trainer(fully_shard(model, mesh=mesh["data"]))


def pipeline():
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    stages = dist.get_world_size()
    stage = PipelineStage(layers(), RANK, stages, torch.device("cuda:0"))
    schedule = ScheduleGPipe(stage, 4, nn.functional.mse_loss)
    optimizer = torch.optim.SGD(stage.submod.parameters(), lr=0.01)
    batch = torch.randn(64, WIDTH, device="cuda")

    def step():
        optimizer.zero_grad()
        schedule.step(*([batch] if RANK == 0 else []), target=batch if stages - 1 == RANK else None)
        optimizer.step()
        return stage.submod[0].weight.sum()

    return step


def graph():
    tensor = torch.full((1 << 16,), float(RANK), device="cuda")
    dist.all_reduce(tensor)
    torch.cuda.synchronize()
    time.sleep(0.5)  # PyTorch's own watchdog must have nothing left to poll.
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        dist.all_reduce(tensor.cos_())

    def step():
        TRIGGER(None)
        captured.replay()
        return tensor[0]

    return step


def small_calls():
    """Each step is two allreduces of 16 KiB, in two groups. The faults here are calls that differ."""
    first, second = dist.new_group(), dist.new_group()
    tensor = torch.ones(4096, device="cuda")
    steps = itertools.count(1)

    def step():
        fault = sys.argv[2] if (RANK, next(steps)) == (CULPRIT, FAULTY_STEP) else ""
        if fault:
            Path("fault").touch()
        for group in (second, first) if fault == "order" else (first, second):
            if fault == "collective":
                dist.broadcast(tensor, 0, group)
            else:
                dist.all_reduce(torch.ones(1 << 20, device="cuda") if fault == "size" else tensor.cos_(), group=group)
            torch.cuda.synchronize()
        return tensor[0]

    return step


def by_ctypes():
    """The calls go round the recorder's preload, as vLLM's do."""
    from torch_job import RawNccl

    library = RawNccl(RANK, ctypes.CDLL("libnccl.so.2"))
    tensor = torch.ones(4096, device="cuda")

    def step():
        library.all_reduce(TRIGGER(tensor).cos_())
        return tensor[0]

    return step


def main():
    model, fault = sys.argv[1:]
    os.environ.update(NCCL_HOSTID=f"host{RANK // int(os.environ.get('RANKS_PER_HOST', '1'))}", LOCAL_RANK="0")
    torch.cuda.set_device(0)
    if (RANK, fault) == (CULPRIT, "late-start"):
        Path("fault").touch()
        load_next_batch()
    if (RANK, fault) == (CULPRIT, "protocol"):
        os.environ["NCCL_PROTO"] = "Simple"
    dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
    if fault == "gloo":
        GROUPS["gloo"] = dist.new_group(backend="gloo")
    if fault in ("outside", "protocol"):
        Path("fault").touch()
    step = globals()[model]()
    with open(f"losses-{RANK}", "w", buffering=1) as losses:
        for number in itertools.count(1):
            TRIGGER.due = (RANK, number) == (CULPRIT, FAULTY_STEP) and fault in FAULTS
            print(step().item().hex(), file=losses)


if __name__ == "__main__":
    main()
