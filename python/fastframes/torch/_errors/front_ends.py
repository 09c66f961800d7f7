"""Notes for the error with which a compile or an export ends."""

import sys
from dataclasses import dataclass
from typing import Any

from ..._core import enter_scope, open_scopes
from ..._findings.provenance import Provenance, merged
from ..._tracebacks import chain_of
from .. import _notes as notes
from .._hooks import Part, Patch
from .._internals import dynamo
from .._recompiles import reasons
from .._shapes.shape_env import provenance_of_location
from .._side_table import SideTable
from .._stacks import dynamo_frames
from .._stacks.indirect import simulated_stack
from . import compiling, device_errors, leaks, torch_api
from .bodies import under_outer_call
from .shapes import guards_note, violating_guards

_LARGER_EXAMPLE = "Export with a size above 1 in that dimension."


@dataclass
class _Attempt:
    """A compile or an export under way."""

    handled: BaseException | None  # The exception that was being handled when it began.
    checked_shape_env: Any = None  # The last ShapeEnv whose constraints were checked.


# Where each exception that Dynamo simulates was raised. Also by the real one that carries it.
_raised_at: SideTable[dynamo_frames.DynamoPosition] = SideTable()


def before_checking_constraints(shape_env: Any, *args: object, **kwargs: object) -> Any:
    for attempt in open_scopes(_Attempt):
        attempt.checked_shape_env = shape_env
    return shape_env


def note_violation(error: BaseException, shape_env: Any) -> None:
    if torch_api.is_constraint_violation(error) and shape_env and not notes.notes_on(error):
        guards = violating_guards(shape_env, str(error))
        if note := guards_note(shape_env, guards):
            blaming = notes.joined([note])
            blaming.blames = merged(provenance_of_location(guard.sloc) for guard in guards)
            notes.add_note(error, blaming)
        elif (size := torch_api.trivial_size_in(str(error))) is not None:
            advising = notes.Note(
                f"No line of yours fixed this size. The example has a size of {size} there, "
                f"which torch always treats as a constant. {_LARGER_EXAMPLE}"
            )
            advising.advice = f"The example's size of {size} is the cause. {_LARGER_EXAMPLE}"
            notes.add_note(error, advising)


def before_tracing(*args: object, **kwargs: object) -> _Attempt:
    return enter_scope(_Attempt(sys.exc_info()[1]))


def gather_notes(error: BaseException, attempt: _Attempt) -> None:
    """Copies our notes to the error that the user sees, from those that it replaced."""
    leaks.note_leak(error)
    if dynamo.forbids_recompile(error):
        _note_recompiles(error)
    for link in chain_of(error, attempt.handled):
        note_violation(link, attempt.checked_shape_env)
        notes.copy_notes(link, error)
        if torch_api.is_simulated(link) and (position := _raised_at.pop(link)):
            _note_raise(error, under_outer_call(simulated_stack(position)))
    compiling.note_cause(error, attempt.handled)


def _note_recompiles(error: BaseException) -> None:
    if parts := [notes.about_version(reason) for reason in reasons.closest_first()]:
        notes.add_note(error, notes.joined(parts))


def remember_raise(translator: Any, raised_exception: Exception) -> None:
    """Notes where traced code first raised an exception.

    Each `with` or `finally` on the way out raises it anew, and Dynamo reports the last place.
    """
    if (simulated := translator.exn_vt_stack._current_exception) is not None:
        position = _raised_at.get_or_make(simulated, lambda: dynamo_frames.position_of(translator))
        _raised_at[raised_exception] = position


def _note_raise(error: BaseException, where: Provenance) -> None:
    if notes.notes_on(error) or not (stack := where.stack):
        return
    if f'"{stack[-1].filename}", line {stack[-1].lineno},' not in str(error):
        notes.add_note(error, notes.located("The traced code raised it", where))


PATCHES = Part(
    Patch(torch_api.CHECK_CONSTRAINTS, before=before_checking_constraints, failed=note_violation),
    Patch(dynamo.COMPILE, before=before_tracing, failed=gather_notes),
    Patch(dynamo.EXPORT, before=before_tracing, failed=gather_notes),
    Patch(dynamo.TRANSLATE, failed=device_errors.note_failed_node),
    assumes=(*dynamo.RECOMPILE_ERRORS, device_errors.FAKE_VALUE),
)
RAISES = Part(
    Patch(dynamo.TRANSLATOR.member("exception_handler"), before=remember_raise),
    assumes=torch_api.RAISING,
    gives="notes on exceptions that traced code raises",
)
