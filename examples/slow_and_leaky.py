"""A loop that waits and leaks. Try `fastframes run --profile examples/slow_and_leaky.py`."""

import time
from collections.abc import Iterator

import torch
from torch import nn


def batches() -> Iterator[torch.Tensor]:
    for _ in range(12):
        time.sleep(0.05)  # As if it came over a network.
        yield torch.randn(256, 512)


model = nn.Sequential(*(nn.Linear(512, 512) for _ in range(4)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
history = []
for batch in batches():
    output = model(batch)
    output.square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    history.append(output.detach())
