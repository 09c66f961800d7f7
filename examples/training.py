"""A training loop that keeps compiling. Try `fastframes run examples/training.py`."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.5)


@torch.compile(backend="aot_eager")
def loss_of(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    errors = model(inputs).squeeze(-1) - targets
    return errors.square().mean()


@torch.compile(backend="aot_eager")
def update() -> None:
    optimizer.step()


for rows in (32, 32, 17, 1):
    loss = loss_of(torch.randn(rows, 8), torch.randn(rows))
    optimizer.zero_grad()
    loss.backward()
    update()
    schedule.step()  # The rate is a float, so each new one is a new constant. A tensor would do.
print(f"loss {loss.item():.3f}")
