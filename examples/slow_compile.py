"""A model that compiles more than it should. Try `fastframes run examples/slow_compile.py`."""

import torch
from torch import nn


def rms_norm(x: torch.Tensor) -> torch.Tensor:
    return x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()


class Router(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate = nn.Linear(16, 1)
        self.expert = nn.Linear(16, 16)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = rms_norm(x)
        if x.shape[0] > 6:
            x = x.view(8, 16) * 0.5
        scores = self.gate(x).sigmoid().squeeze(-1)
        if scores.max() < 0.01:
            return x
        chosen = x[scores > 0.5]
        torch._check(chosen.shape[0] <= 8)
        return x + self.expert(chosen).sum(0)


torch.manual_seed(0)
torch._dynamo.config.capture_dynamic_output_shape_ops = True
model = torch.compile(Router(), backend="eager")
for rows in (4, 5, 8):
    print(model(torch.randn(rows, 16)).shape)
