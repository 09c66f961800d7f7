"""Labels what compiled code has returned, from a run of its unfused graph."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from .._internals import operators
from . import kernels
from .calls import first_with_nan, non_finite, tensors_in
from .reruns import Call, Gradient
from .sources import Cause, Source
from .tracker import Tracker

_RANDOM = "The unfused graph draws other random numbers than the compiled code."


def label_results(tracker: Tracker, results: Sequence[Any], call: Call) -> None:
    if _any_non_finite(results):
        _label(tracker, results, call, None, _unfused(call, None, results))


def label_gradients(
    tracker: Tracker, results: Sequence[Any], call: Call, given: list[Gradient] | None
) -> None:
    if _any_non_finite(results):
        _label(
            tracker, results, call, given or [], _unfused(call, given, results) if given else None
        )


def _any_non_finite(values: Sequence[Any]) -> bool:
    with operators.unobserved():
        return any(True for _ in non_finite(_parts_of(values)))


def _parts_of(values: Sequence[Any]) -> list[torch.Tensor]:
    return [part for tensor in tensors_in(values) for part in operators.plain_parts(tensor)]


def _unfused(call: Call, given: list[Gradient] | None, results: Sequence[Any]) -> list[Any] | None:
    if not call.graph.can_rerun or not call.is_intact():
        return None
    # A mask's infinity is no reason to run the user's code twice.
    if not call.graph.is_torchs_own and first_with_nan(tensors_in(results)) is None:
        return None
    try:
        return call.rerun(call.graph.module.forward, given)
    except Exception:  # The note then names the compiled function, and no line in it.
        return None


def _label(
    tracker: Tracker,
    results: Sequence[Any],
    call: Call,
    given: list[Gradient] | None,
    unfused: list[Any] | None,
) -> None:
    unexplained = Source(
        Cause.HIDDEN if unfused is None else Cause.COMPILER,
        place=call.place,
        is_scalers=tracker.scales_loss and given is not None,
        remark=_RANDOM if unfused is not None and call.draws_differ else "",
    )
    # AOTAutograd's function may take other inputs than the graph: once for two that are the same.
    is_aligned = unfused is not None and len(unfused) == len(results)
    needs_kernel = False
    with operators.unobserved():
        for index, result in enumerate(results):
            twins = _parts_of(
                unfused[index : index + 1] if unfused and is_aligned else unfused or []
            )
            for part in non_finite(_parts_of([result])):
                labels = _labels_from(tracker, part, list(non_finite(twins)))
                if call.draws_differ:
                    labels = _as_candidates(tracker, labels)
                needs_kernel |= bool((part.isnan() & (labels == 0)).any())
                labels.masked_fill_(labels == 0, tracker.shadows.label_for(unexplained))
                tracker.shadows.write(part, labels)
    if needs_kernel and unfused is not None:
        call.keep_copies()
        run = functools.partial(call.rerun, call.graph.compiled, given)
        tracker.searches[unexplained] = functools.partial(kernels.with_kernel, unexplained, run)


def _as_candidates(tracker: Tracker, labels: torch.Tensor) -> torch.Tensor:
    candidates = labels.clone()
    for label in filter(None, labels.unique().tolist()):
        sources = (
            each._replace(cause=Cause.CANDIDATE, remark=_RANDOM)
            if each.cause is Cause.MADE
            else each
            for each in tracker.shadows.sources_of(torch.tensor(label))
        )
        candidates.masked_fill_(labels == label, tracker.shadows.label_for(*sources))
    return candidates


def _labels_from(tracker: Tracker, tensor: torch.Tensor, twins: list[torch.Tensor]) -> torch.Tensor:
    """For each NaN and infinity, the label of that in a twin, or else those of all the others."""
    shadows = tracker.shadows
    labels = torch.zeros(tensor.shape, dtype=torch.int32, device=tensor.device)
    for is_kind in (torch.isnan, torch.isinf):
        theirs = [shadows.read(twin) * is_kind(twin) for twin in twins]
        if len(theirs) == 1 and theirs[0].shape == tensor.shape:
            labels = torch.where(is_kind(tensor), theirs[0], labels)
        others = shadows.label_for(*shadows.sources_of(*theirs))
        labels.masked_fill_(is_kind(tensor) & (labels == 0), others)
    return labels
