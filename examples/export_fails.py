"""An export that branches on data. Try `fastframes run examples/export_fails.py`."""

import torch


def count_tokens(mask: torch.Tensor) -> float:
    return mask.sum().item()


class Net(torch.nn.Module):
    def forward(self, mask: torch.Tensor) -> torch.Tensor:
        n = count_tokens(mask)
        return mask + 1 if n > 2 else mask


torch.export.export(Net(), (torch.ones(4, dtype=torch.long),))
