"""Adds notes to an error in a backward pass, which name the forward line behind it."""

from collections.abc import Iterable, Iterator
from typing import Any

from ..._core import Stack
from ..._findings.provenance import merged
from .. import _settings
from .._errors import devices
from .._errors.device_errors import late_error_note
from .._hooks import Part, Patch
from .._internals import autograd
from .._layers.variables import name_of_parameter
from .._notes import add_note, notes_on
from . import checkpoints, compiled_functions, ddp, in_place, torch_api
from .call_sites import forward_site_of
from .torch_api import GradFn
from .tracebacks import Traceback

# An attribute of the exception, so that the passes around the failed one add no more notes.
_IS_EXPLAINED = "_origin_is_explained"


def note_failed_pass(
    error: BaseException, t_outputs: Iterable[Any], *a: object, **k: object
) -> None:
    if not isinstance(error, Exception):
        return
    graph = torch_api.reachable_from(torch_api.grad_fns_of(t_outputs))
    failing = _take_failing_grad_fn(graph)
    if ddp.says_marked_twice(error):
        ddp.note_uses(error, failing, graph)
        return
    if _IS_EXPLAINED in vars(error):
        return
    notes = list(checkpoints.notes_about(error, graph))
    # Any autograd node in a checkpoint may start the recomputation, so it is not to blame for that.
    if failing is not None and not notes:
        notes += _notes_about(failing, error, graph)
    for note in notes:
        add_note(error, note)
        vars(error)[_IS_EXPLAINED] = True


def _take_failing_grad_fn(graph: list[GradFn]) -> GradFn | None:
    """Returns the autograd node that failed, and clears the marks by which it was found.

    After an error, the engine reads the traceback of the failing node first, and then those of its
    parents. Each read marks the traceback.
    """
    by_failure = {}
    for grad_fn in graph:
        link = grad_fn
        while link is not None:
            kept = torch_api.traceback_of(link)
            if type(kept) is not Traceback or not hasattr(kept, "failure"):
                break
            by_failure[kept.failure] = link
            del kept.failure  # The graph may be run again.
            link = torch_api.parent_of(link)
    return by_failure[min(by_failure)] if by_failure else None


def _notes_about(failing: GradFn, error: Exception, graph: list[GradFn]) -> Iterator[str]:
    if devices.may_be_of_an_earlier_call(error):
        if not notes_on(error):  # A compiled backward has named its own candidates.
            yield _late_error_note_in(graph)
    elif torch_api.compiled_class_of(failing):
        if note := compiled_functions.note_about(failing, error):
            yield note
        if torch_api.says_gradient_is_nan(error):
            yield from compiled_functions.notes_on_nan(failing)
    elif (leaf := torch_api.leaf_of(failing)) is not None:
        # Its node was made by whatever first used the leaf, which need not be at fault.
        if name := name_of_parameter(leaf):
            yield f"It failed as the gradient of {name} arrived, or in a hook on that."
    elif (site := forward_site_of(failing)).where:
        tell = site.describe if _was_raised_by_user(error) else site.blame
        yield tell(f"The failing derivative, {torch_api.name_of(failing)}, is for the operation")
    if autograd.says_saved_tensor_changed(error):
        yield from in_place.notes_about(failing, graph, error)


def _late_error_note_in(graph: list[GradFn]) -> str:
    indexing = (f for f in graph if devices.is_derivative_of_indexing(torch_api.name_of(f)))
    sites = map(forward_site_of, indexing)
    return late_error_note(merged(site.where for site in sites if site.compiled is None))


def _was_raised_by_user(error: Exception) -> bool:
    """Whether a custom `backward` or a hook has failed, which has a line of its own."""
    return bool(Stack.from_traceback(error.__traceback__).filter(_settings.frame_filter))


PATCHES = Part(Patch(torch_api.ENGINE, failed=note_failed_pass), assumes=(torch_api.GRAD_FN_OF,))
