"""Remembers when a tensor's NaNs and infinities were made, and from which values.

That differs at each step, so labels cannot hold it: there would be no end to them. It goes from
each tensor to the next instead, and dies with them. Use all of this under `tensors.unobserved`.
"""

import itertools
import math
from collections.abc import Hashable, Iterable

import torch

from .._side_table import SideTable
from .._watching.steps import Moment
from .producers import Occurrence, Producer, Producers

_MOST_RANGES = 4
_serials = itertools.count()


class Occurrences:
    def __init__(self) -> None:
        self._by_storage: SideTable[dict[Hashable, Occurrence]] = SideTable()

    def pass_on(self, inputs: Iterable[torch.Tensor], output: torch.Tensor) -> None:
        self._by_storage[output.untyped_storage()] = self._earliest_in(inputs)

    def add(
        self,
        tensor: torch.Tensor,
        producer: Producer,
        moment: Moment | None,
        inputs: Iterable[torch.Tensor] = (),
    ) -> None:
        known = self._by_storage.get_or_make(tensor.untyped_storage(), dict)
        if producer.operation not in known:
            measured = () if producer.is_constant else itertools.islice(inputs, _MOST_RANGES)
            ranges = tuple(filter(None, map(_finite_range_of, measured)))
            dtype = str(tensor.dtype).removeprefix("torch.")
            known[producer.operation] = Occurrence(next(_serials), moment, dtype, ranges)

    def forget(self, tensor: torch.Tensor) -> None:
        if self._by_storage:
            self._by_storage.pop(tensor.untyped_storage())

    def attached(self, producers: Producers, tensors: Iterable[torch.Tensor]) -> Producers:
        """The producers of what is in these tensors, each with its occurrence."""
        known = self._earliest_in(tensors)

        def with_occurrence(producer: Producer) -> Producer:
            infinities = tuple(map(with_occurrence, producer.infinities))
            return producer._replace(
                occurrence=known.get(producer.operation), infinities=infinities
            )

        return tuple(map(with_occurrence, producers))

    def _earliest_in(self, tensors: Iterable[torch.Tensor]) -> dict[Hashable, Occurrence]:
        merged: dict[Hashable, Occurrence] = {}
        for tensor in tensors:
            for key, each in list((self._by_storage.get(tensor.untyped_storage()) or {}).items()):
                if merged.setdefault(key, each).serial > each.serial:
                    merged[key] = each
        return merged


def _finite_range_of(tensor: torch.Tensor) -> tuple[float, float] | None:
    if not tensor.numel():
        return None
    values = tensor.abs() if tensor.is_complex() else tensor
    low, high = values.amin().item(), values.amax().item()
    if not math.isfinite(high - low):
        low = values.nan_to_num(math.inf, math.inf, math.inf).amin().item()
        high = values.nan_to_num(-math.inf, -math.inf, -math.inf).amax().item()
    return (low, high) if math.isfinite(low) else None
