"""A fast path for tensors with infinities and no NaN, such as masked attention scores.

One label stands for all the infinities of such a tensor. That costs no memory, and few passes.
"""

import math
from typing import Any

import torch

from .._watching.calls import OperatorCall
from .._watching.torch_api.operators import Effect
from .producers import HowProduced, Producer, Producers
from .values import NonFinite, kinds_in, masks_of


def can_share_label(producers: Producers) -> bool:
    """Whether one label may stand for the infinities of all these producers.

    Masks may share one, and are then all candidates. A computed infinity is told from all others.
    """
    return len(producers) == 1 or all(map(_may_be_a_mask, producers))


def _may_be_a_mask(producer: Producer) -> bool:
    return producer.is_constant or (producer.how is HowProduced.UNSEEN and not producer.from_scaler)


def has_infinite_scalar(call: OperatorCall) -> bool:
    """Whether an argument is an infinite Python number, as in `masked_fill(mask, -inf)`."""
    return any(type(v) is float and math.isinf(v) for v in (*call.args, *call.kwargs.values()))


def are_all_passed_on(
    call: OperatorCall, infinite: list[torch.Tensor], output: torch.Tensor, position: int
) -> bool:
    """Whether the call is known to have made no infinity out of finite elements of its inputs."""
    if call.operator.effect is Effect.MOVES:
        return True
    try:
        if call.is_elementwise() and not any(each.is_complex() for each in infinite):
            rest = output
            for tensor in infinite:  # Zero times an infinity is a NaN, which the sum skips.
                rest = torch.add(rest, tensor, alpha=0, out=None if rest is output else rest)
            return math.isfinite(rest.nansum().item()) or NonFinite.INFINITY not in masks_of(rest)
        if call.can_repeat():
            cleaned: dict[int, Any] = {id(t): t.nan_to_num(0, 0.5, 0.5) for t in infinite}
            return not kinds_in(call.repeat(lambda each: cleaned.get(id(each), each))[position])
    except RuntimeError:  # It refuses these values, or they lie on another device.
        pass
    return False
