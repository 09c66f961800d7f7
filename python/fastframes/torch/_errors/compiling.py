"""Adds to an error of the compiler itself the lines of whatever it was compiling."""

import traceback
from collections.abc import Iterator
from typing import Any

from ..._findings.provenance import NO_KNOWN_LINE, Provenance, made_at
from ..._tracebacks import chain_of
from .. import _notes as notes
from .._hooks import Part, Patch, Target
from .._internals import autograd
from .._shapes.shape_env import provenance_of_location
from .._stacks import derivatives, dynamo_frames
from .._stacks.indirect import simulated_stack
from .._stacks.node_text import read
from . import device_errors, run_time, torch_api

_DERIVATIVE = "Tracing failed in the derivative of the operation that was made"


def note_failed_derivative(error: BaseException, /, *args: object, **kwargs: object) -> None:
    """Names the forward line of the derivative that failed, which torch has left in its meta."""
    if lacks_a_note(error) and (where := read(autograd.handed_forward_text())):
        notes.add_note(error, notes.blaming(_DERIVATIVE, where))


def note_failed_operator(
    error: BaseException, proxy_mode: Any, *args: object, **kwargs: object
) -> None:
    device_errors.note_operands(error, torch_api.traced_operands(proxy_mode, args, kwargs))
    is_derivative = lacks_a_note(error) and autograd.running_derivative()
    if is_derivative and (where := read(derivatives.forward_text(proxy_mode.tracer))):
        notes.add_note(error, notes.blaming(_DERIVATIVE, where))


def note_cause(error: BaseException, earlier: BaseException | None) -> None:
    """Copies our notes from the errors that `error` replaced, or makes one from their frames."""
    links = list(chain_of(error, earlier))
    for link in links:
        notes.copy_notes(link, error)
    if lacks_a_note(error) and (note := next(_notes_by_frames(links), None)):
        notes.add_note(error, note)


def blamed_in(error: BaseException) -> Provenance:
    """The lines that `note_cause` blames, whether or not it has run."""
    links = list(chain_of(error, None))
    for link in links:
        if blamed := notes.blamed_for(link):
            return blamed
    return next((note.blames for note in _notes_by_frames(links)), NO_KNOWN_LINE)


def _notes_by_frames(links: list[BaseException]) -> Iterator[notes.Note]:
    for link in links:
        found = (_about_guard(link), run_time.note_for(link))
        yield from (note for note in found if isinstance(note, notes.Note) and note.blames)


def _about_guard(error: BaseException) -> notes.Note | None:
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        where = NO_KNOWN_LINE
        if location := torch_api.location_printed_by(frame):
            where = provenance_of_location(location)
        elif summaries := torch_api.stack_of_guard_built_by(frame):
            where = made_at(simulated_stack(dynamo_frames.position_in(summaries)))
        if where.makers:
            return notes.blaming("The guard that could not be built was made", where)
    return None


def lacks_a_note(error: BaseException) -> bool:
    links = chain_of(error, None)
    return isinstance(error, Exception) and not any(map(notes.notes_on, links))


PATCHES = Part(
    Patch(autograd.ENGINE, failed=note_failed_derivative),
    Patch(Target("torch.fx.experimental.proxy_tensor:proxy_call"), failed=note_failed_operator),
    assumes=(autograd.FORWARD_META,),
    gives="the lines of derivatives that fail to trace",
)
