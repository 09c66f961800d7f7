"""Finds the elements of a tensor that are not finite. Use all of this under `tensors.unobserved`.

Masks are tensors of int32 and are combined by arithmetic, which torch does several times as fast
as it compares or selects.
"""

import cmath
import enum
import math
from collections.abc import Iterable
from typing import Any

import torch

from .._watching.calls import readable_in
from .._watching.torch_api import tensors


class NonFinite(enum.Enum):
    NAN = "NaN"
    INFINITY = "infinity"


ONLY_INFINITIES = (NonFinite.INFINITY,)
# For a tensor's NaNs and for its infinities, if it has any: 1 at each of them, and 0 elsewhere.
Masks = dict[NonFinite, torch.Tensor]


def kinds_in(tensor: torch.Tensor) -> tuple[NonFinite, ...]:
    """Returns which of NaN and infinity a tensor may have.

    To save time, it returns both for a tensor with a NaN, and for a complex one with either.
    """
    total = tensor.sum().item()  # The quickest test, though it may overflow.
    if cmath.isfinite(total):
        return ()
    if tensor.is_complex():
        return tuple(NonFinite)
    if total == -math.inf:
        return ONLY_INFINITIES if tensor.amin().item() == total else ()
    if math.isnan(largest := tensor.amax().item()):
        return tuple(NonFinite)
    return ONLY_INFINITIES if math.isinf(largest) or math.isinf(tensor.amin().item()) else ()


def masks_of(tensor: torch.Tensor) -> Masks:
    masks = {kind: _mask_of(tensor, kind) for kind in kinds_in(tensor)}
    return {kind: mask for kind, mask in masks.items() if has_any(mask)}


def _mask_of(tensor: torch.Tensor, kind: NonFinite) -> torch.Tensor:
    if kind is NonFinite.NAN:
        return tensor.isnan().int()
    return (tensor.isinf() if tensor.is_complex() else tensor.abs().eq_(math.inf)).int()


def has_any(mask: torch.Tensor) -> bool:
    return bool(mask.numel() and mask.amax())


def outside(mask: torch.Tensor, labels: torch.Tensor | None) -> torch.Tensor:
    """Returns the part of a mask at which `labels`, or another mask, is 0."""
    return mask if labels is None else (mask - labels).clamp_min_(0)


def has_nan(tensor: torch.Tensor) -> bool:
    return cmath.isnan(tensor.sum().item()) and bool(tensor.isnan().any())


@tensors.unobserved
def holds_nan(values: Iterable[Any]) -> bool:
    """Whether any of these tensors has a NaN."""
    return any(map(has_nan, readable_in(values)))


def with_filler(tensor: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Returns a copy whose masked elements are harmless: varied, and valid as probabilities."""
    steps = torch.arange(tensor.numel(), device=tensor.device, dtype=torch.int32).bitwise_and_(31)
    filler = steps.to(tensor.dtype).mul_(1 / 64).add_(0.25).view(tensor.shape)
    return torch.where(mask.bool(), filler, tensor)
