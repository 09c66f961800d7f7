"""Works out which elements of an operator's output have their NaN or infinity from which input."""

import functools
from typing import Any

import torch

from .._watching.calls import has_floats
from .._watching.torch_api.operators import Effect
from .inputs import Inputs
from .labels import Legend, distinct_in
from .values import NonFinite, masks_of, outside, with_filler


def passed_on(
    inputs: Inputs, legend: Legend, output: torch.Tensor, position: int, kind: NonFinite
) -> torch.Tensor | None:
    """Returns, for each output element, the label of the inputs' NaNs or infinities that reach it.

    The result holds only for elements that are not finite, and may need broadcasting.
    """
    call, labels = inputs.original_call, inputs.labels_of_kind(kind)
    if not labels:
        return None
    if call.is_elementwise() and all(_fits(each, output) for each in labels.values()):
        return functools.reduce(legend.united, (each.to(output.device) for each in labels.values()))
    try:
        if call.operator.effect is Effect.MOVES and call.is_dense() and call.shows_all_floats():
            return call.repeat(functools.partial(_labels_for, labels))[position].int()
        # A `GradScaler`'s overflow spreads everywhere, and is not worth a trial for each producer.
        if call.can_repeat() and not all(each.from_scaler for each in inputs.producers_of(kind)):
            return _by_trials(inputs, legend, output, position, kind)
    except RuntimeError:  # It refuses these arguments, or gives another shape for them.
        pass
    return output.new_full((), legend.union(distinct_in(*labels.values())), dtype=torch.int32)


def _fits(labels: torch.Tensor, output: torch.Tensor) -> bool:
    sizes = zip(reversed(labels.shape), reversed(output.shape), strict=False)
    return labels.dim() <= output.dim() and all(own in (1, size) for own, size in sizes)


def _labels_for(labels: dict[int, torch.Tensor], value: Any) -> Any:
    """Replaces an argument with its labels, so that an operator that moves values moves those."""
    if not has_floats(value):
        return 0 if type(value) in (float, complex) else value
    own = labels.get(id(value))
    return torch.zeros_like(value, dtype=torch.int32) if own is None else own


def _by_trials(
    inputs: Inputs, legend: Legend, output: torch.Tensor, position: int, kind: NonFinite
) -> torch.Tensor:
    """Finds by trial which labels reach which elements of the output.

    It runs the operator with none of the inputs' NaNs or infinities, and then with those of each
    label alone. A NaN in one row must not take the blame for one that the operator makes in
    another.
    """

    def spoilt_by(label: int) -> torch.Tensor:
        outputs = inputs.original_call.repeat(functools.partial(_with_only, inputs, kind, label))
        masks = masks_of(outputs[position].view(output.shape))
        if kind is NonFinite.NAN:
            masks.pop(NonFinite.INFINITY, None)
        return functools.reduce(
            torch.maximum, masks.values(), output.new_zeros((), dtype=torch.int32)
        )

    occurring = distinct_in(*inputs.labels_of_kind(kind).values())
    is_passed, labels = 1 - spoilt_by(0), None
    if len(occurring) > 1:
        for label in occurring:
            labels = legend.united(labels, spoilt_by(label) * (is_passed * label))
    # Some elements are spoilt only by several labels together.
    rest = outside(is_passed, labels) * legend.union(occurring)
    return rest if labels is None else rest + labels


def _with_only(inputs: Inputs, kind: NonFinite, kept: int, value: Any) -> Any:
    """Returns an argument whose elements of this kind are harmless, but for those labelled `kept`.

    In a trial of infinities, all NaNs are made harmless too.
    """
    for each, labels in inputs.labels.get(id(value), {}).items():
        if each is kind:
            value = with_filler(value, labels * (labels != kept) if kept else labels)
        elif each is NonFinite.NAN:
            value = with_filler(value, labels)
    return value
