"""Tells the overflow that a `GradScaler` tries for from a pole, such as a division by zero."""

from typing import Any

import torch

from .._watching.calls import OperatorCall, has_floats


def overflowed(call: OperatorCall, output: torch.Tensor, position: int) -> torch.Tensor | None:
    """Returns a mask of the elements that are finite in double precision, or None if unknown."""
    if not call.can_repeat():
        return None
    try:
        return call.repeat(_widened)[position].view(output.shape).isfinite().int()
    except (RuntimeError, TypeError):  # The kernel or the device has no doubles.
        return None


def _widened(value: Any) -> Any:
    if has_floats(value):
        return value.to(_widened(value.dtype))
    if type(value) is torch.dtype and (value.is_floating_point or value.is_complex):
        return torch.complex128 if value.is_complex else torch.float64
    return value
