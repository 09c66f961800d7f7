"""Two ranks, of which only one logs. Try `fastframes run examples/hangs.py`."""

import tempfile
from datetime import timedelta

import torch
import torch.distributed as dist


def log(loss: torch.Tensor) -> None:
    dist.all_reduce(loss)


def train(rank: int, meeting: str) -> None:
    dist.init_process_group("gloo", meeting, timedelta(seconds=5), world_size=2, rank=rank)
    for step in range(3):
        gradient = torch.ones(1)
        dist.all_reduce(gradient)
        if rank == 0 and step == 1:
            log(torch.ones(1))
    dist.barrier()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(
            train, (f"file://{folder}/store",), 2, start_method="fork"
        )
