"""Works out which of an operator's results have their NaN or infinity from which input."""

import functools
from typing import NamedTuple

import torch

from .._internals.operators import Effect
from .calls import OperatorCall
from .shadows import Shadows

_MOST_TRIALS = 4


class Labels(NamedTuple):
    """For each element, the labels of the NaNs and of the infinities in it or behind it."""

    nans: torch.Tensor
    infinities: torch.Tensor


class Passage:
    """One call, with the labels of each input that is not finite, by that input's identity."""

    def __init__(self, call: OperatorCall, inputs: dict[int, Labels], shadows: Shadows) -> None:
        self._call, self._shadows = call, shadows
        self._nans = {key: each.nans for key, each in inputs.items()}
        self._infinities = {key: each.infinities for key, each in inputs.items()}

    def into(self, output: torch.Tensor, position: int) -> Labels:
        none = torch.zeros(output.shape, dtype=torch.int32, device=output.device)
        if self._trials:
            reached = (
                none + label * each[position].isnan() for label, each in self._trials.items()
            )
            nans = functools.reduce(self._shadows.united, reached, none)
            if (made := self._trials[0][position].isnan()).any():
                nans = nans * ~made
            # Two sources may give a NaN only together.
            nans.masked_fill_((nans == 0) & ~made, self._all_of(self._nans))
        else:
            nans = self._carried(self._nans, none)
        return Labels(nans, self._carried(self._infinities, none))

    def _carried(self, labels: dict[int, torch.Tensor], none: torch.Tensor) -> torch.Tensor:
        effect = self._call.operator.effect
        if not labels:
            return none
        if effect is Effect.MOVES and self._call.reads_only_plain_floats():
            (moved,) = self._call.with_floats(
                lambda each: labels.get(id(each), torch.zeros_like(each, dtype=torch.int32))
            )
            return moved.int()
        if effect is Effect.MAPS:
            spread = (none + each.to(none.device) for each in labels.values())
            return functools.reduce(self._shadows.united, spread)
        return none + self._all_of(labels)

    def _all_of(self, labels: dict[int, torch.Tensor]) -> int:
        return self._shadows.label_for(*self._shadows.sources_of(*labels.values()))

    @functools.cached_property
    def _trials(self) -> dict[int, list[torch.Tensor]]:
        """The results with only one label's NaNs in the inputs, and under 0 those with none.

        A NaN in one row must not take the blame for the one that the operator makes in another.
        """
        operator = self._call.operator
        labels = {label for each in self._nans.values() for label in each.unique().tolist()} - {0}
        if operator.effect is not Effect.MIXES or not operator.can_repeat:
            return {}
        if not 0 < len(labels) <= _MOST_TRIALS:
            return {}

        def with_only(label: int, tensor: torch.Tensor) -> torch.Tensor:
            own = self._nans.get(id(tensor))
            return tensor if own is None else tensor.masked_fill((own != 0) & (own != label), 1)

        try:
            return {
                n: self._call.with_floats(functools.partial(with_only, n)) for n in (0, *labels)
            }
        except RuntimeError:  # It refuses these values.
            return {}
