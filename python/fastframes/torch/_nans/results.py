"""Labels what compiled code has returned, from a run of its unfused graph."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from .._watching.calls import readable_in
from .._watching.torch_api import tensors
from . import kernels
from .labels import Legend, relabelled
from .producers import HowProduced, Producer
from .reruns import Gradient, GraphCall
from .shadows import fills_memory
from .tracker import Tracker
from .values import ONLY_INFINITIES, NonFinite, has_any, kinds_in, masks_of, outside

_RANDOM = "The unfused graph draws other random numbers than the compiled code."


def label_results(tracker: Tracker, results: Sequence[Any], call: GraphCall) -> None:
    if _any_non_finite(results):
        _label(tracker, results, call, None, _unfused(call, None))


def label_gradients(
    tracker: Tracker, results: Sequence[Any], call: GraphCall, given: list[Gradient] | None
) -> None:
    if _any_non_finite(results):
        _label(tracker, results, call, given or [], _unfused(call, given) if given else None)


@tensors.unobserved
def _any_non_finite(values: Sequence[Any]) -> bool:
    return any(map(kinds_in, readable_in(values)))


def _unfused(call: GraphCall, given: list[Gradient] | None) -> list[Any] | None:
    if not call.can_rerun():
        return None
    try:
        return call.rerun(call.graph.module.forward, given)
    except Exception:  # The note then names the compiled function, and no line in it.
        return None


def _label(
    tracker: Tracker,
    results: Sequence[Any],
    call: GraphCall,
    given: list[Gradient] | None,
    unfused: list[Any] | None,
) -> None:
    unexplained = Producer(
        HowProduced.HIDDEN if unfused is None else HowProduced.COMPILER,
        site=call.site,
        layer=call.layers.caller,
        from_scaler=tracker.scales_loss and given is not None,
        remark=_RANDOM if unfused is not None and call.draws_differ else "",
    )
    needs_kernel = _copy_labels(tracker, results, unfused or [], unexplained, call)
    if needs_kernel and unfused is not None and call.can_run_compiled_again():
        call.keep_copies()
        run = functools.partial(call.rerun, call.graph.compiled, given)
        tracker.kernel_searches[unexplained] = kernels.KernelSearch(unexplained, run)


@tensors.unobserved
def _copy_labels(
    tracker: Tracker,
    results: Sequence[Any],
    unfused: list[Any],
    unexplained: Producer,
    call: GraphCall,
) -> bool:
    """Copies the unfused results' labels to the compiled ones. Says if a NaN is unexplained."""
    # The lists may differ, since AOTAutograd takes a tensor only once if it is passed twice.
    is_aligned = len(unfused) == len(results)
    needs_kernel = False
    for index, result in enumerate(results):
        twins = unfused[index : index + 1] if is_aligned else unfused
        for part in readable_in([result]):
            tracker.occurrences.pass_on(readable_in(twins), part)
            tracker.note_occurrence(part, unexplained)
            if label := _shared_label(tracker, part, twins, call):
                tracker.shadows.share_label(part, label)
                continue
            labels = {}
            for kind, mask in masks_of(part).items():
                known = _labels_from(tracker, kind, mask, twins)
                if call.draws_differ:
                    known = relabelled(known, functools.partial(_as_candidate, tracker.legend))
                rest = outside(mask, known)
                needs_kernel |= kind is NonFinite.NAN and has_any(rest)
                labels[kind] = known + rest * tracker.legend.label_for(unexplained)
            tracker.shadows.write(part, labels)
    return needs_kernel


def _shared_label(
    tracker: Tracker, part: torch.Tensor, twins: list[Any], call: GraphCall
) -> int | None:
    """Returns the one label of the unfused result's infinities, if it will do for `part` too."""
    theirs = list(readable_in(twins))
    if len(theirs) != 1 or not fills_memory(part) or kinds_in(part) != ONLY_INFINITIES:
        return None
    label = tracker.shadows.shared_label(theirs[0])
    return _as_candidate(tracker.legend, label) if label and call.draws_differ else label


def _as_candidate(legend: Legend, label: int) -> int:
    producers = (
        each._replace(how=HowProduced.CANDIDATE, remark=_RANDOM)
        if each.how is HowProduced.MADE
        else each
        for each in legend[label]
    )
    return legend.label_for(*producers)


def _labels_from(
    tracker: Tracker, kind: NonFinite, mask: torch.Tensor, twins: list[Any]
) -> torch.Tensor:
    """Labels each masked element as in the unfused result, or else with all the labels there."""
    read = (tracker.shadows.read(twin, masks_of(twin)) for twin in readable_in(twins))
    theirs = [labels[kind] for labels in read if kind in labels]
    same = theirs[0] * mask if len(theirs) == 1 and theirs[0].shape == mask.shape else 0 * mask
    if not has_any(rest := outside(mask, same)):
        return same
    return same + rest * tracker.legend.label_for(*tracker.legend.producers_in(*theirs))
