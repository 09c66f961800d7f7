"""A router that never learns: `fastframes run --find-lost-gradients examples/does_not_learn.py`."""

import torch
from torch import nn


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.router, self.experts = nn.Linear(8, 4), nn.Embedding(4, 8)

    def forward(self, x):
        chosen = self.router(x).argmax(-1)
        return x * self.experts(chosen)


model = Mixture()
optimizer = torch.optim.Adam(model.parameters())
for _ in range(10):
    model(torch.randn(16, 8)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
