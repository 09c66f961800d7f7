"""A loss that turns into NaN: `fastframes run --find-nans examples/nan_loss.py`."""

from collections import OrderedDict

import torch
from torch import nn


class Gate(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale, self.linear = scale, nn.Linear(8, 8)

    def forward(self, x):
        weights = (self.linear(x) * self.scale).exp()
        return weights / weights.sum(-1, keepdim=True)


torch.manual_seed(0)
model = nn.Sequential(OrderedDict(gates=nn.Sequential(Gate(1), Gate(1), Gate(1))))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(10):
    model.gates[1].scale = 4.0**step
    model(torch.randn(4, 8)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
