"""DistributedDataParallel in ranks that `mp.spawn` starts, each with a loader's worker."""

import os

import torch
import torch.distributed as dist
import witness
from parts import BATCH, DEVICE, IS_COMPILED, STEPS, LanguageModel, sentences


def main(rank):
    def train(steps):
        data = sentences(steps * BATCH * 2)[rank::2]
        options = {"num_workers": 1, "multiprocessing_context": "fork"}
        for tokens in torch.utils.data.DataLoader(data, BATCH, **options):
            loss = forward(tokens.to(DEVICE))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            witness.step(loss.item())

    witness.log_like_torchrun(rank)
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(LanguageModel().to(DEVICE))
    forward = torch.compile(model) if IS_COMPILED else model
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    train(STEPS)
    witness.finish(model, lambda: train(1))
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(main, nprocs=2)
