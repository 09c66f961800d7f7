"""FSDP2, for torchrun. Each block is sharded and compiled by itself, as torchtitan does it."""

import torch
import torch.distributed as dist
import witness
from parts import BATCH, DEVICE, IS_COMPILED, STEPS, LanguageModel, sentences
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard


def train(steps):
    for _ in range(steps):
        tokens = sentences(BATCH * mesh.size()).chunk(mesh.size())[mesh.get_rank()]
        loss = model(tokens.to(DEVICE))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        witness.step(loss.item())


dist.init_process_group("gloo")  # NCCL would need a GPU for each rank.
if DEVICE == "cuda":
    torch.cuda.set_device(0)
mesh = DeviceMesh.from_group(dist.group.WORLD, DEVICE)
model = LanguageModel().to(DEVICE)
if IS_COMPILED:
    for part in (*model.blocks, model.gain):
        part.compile()
for part in (*model.blocks, model):
    fully_shard(part, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters())
train(STEPS)
witness.finish(model, lambda: train(1))
dist.destroy_process_group()
