"""The process groups of `torch.distributed`."""

import torch


def own_rank() -> int | None:
    """None unless this process has joined a group."""
    is_joined = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_rank() if is_joined else None
