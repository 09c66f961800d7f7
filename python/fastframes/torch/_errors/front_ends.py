"""Notes for the error with which a compile or an export ends."""

import sys
import threading
import weakref
from typing import Any

from torch.utils.weak import WeakIdKeyDictionary

from ..._core import Stack
from .._internals import compiles, dynamo, shapes
from .._recompiles import reasons
from .._stacks import current, dynamo_frames
from . import leaks, notes
from .bodies import under_outer_call
from .shapes import guards_note, violating_guards


class _Tracing(threading.local):
    checked_shape_env: "weakref.ref[Any] | None" = None


_tracing = _Tracing()
# Positions, for the exceptions that Dynamo simulates and for the real ones that carry them.
_raised_at = WeakIdKeyDictionary()


def before_checking_constraints(shape_env: Any, *args: object, **kwargs: object) -> bool:
    _tracing.checked_shape_env = weakref.ref(shape_env)
    return True


def note_violation(error: BaseException, _: object = None) -> None:
    shape_env = _tracing.checked_shape_env and _tracing.checked_shape_env()
    if shapes.is_constraint_violation(error) and shape_env and not notes.notes_on(error):
        guards = violating_guards(shape_env, str(error))
        if note := guards_note(shape_env, guards):
            notes.add_note(error, note)


def before_tracing(*args: object, **kwargs: object) -> tuple[BaseException | None]:
    _tracing.checked_shape_env = None
    return (sys.exc_info()[1],)


def gather_notes(error: BaseException, handled: tuple[BaseException | None]) -> None:
    """Torch raises new errors for old ones, often hiding those, so their notes move to the last."""
    leaks.note_leak(error)
    if compiles.forbids_recompile(error):
        _note_recompiles(error)
    for link in notes.chain_of(error, *handled):
        note_violation(link)
        for note in notes.notes_on(link):
            notes.add_note(error, note)
        if dynamo.is_simulated(link) and link in _raised_at:
            _note_raise(error, under_outer_call(current.simulated_frames(_raised_at.pop(link))))


def _note_recompiles(error: BaseException) -> None:
    origins = (reason.origin for reason in reasons.closest_first())
    if parts := [
        notes.located(f"Version {each.name}\nThat guard stands", each.stack) for each in origins
    ]:
        notes.add_note(error, "\n".join(parts))


def remember_raise(translator: Any, raised_exception: Exception) -> None:
    """Each `with` or `finally` on the way out raises it anew, and Dynamo reports the last place."""
    if (simulated := dynamo.simulated_exception(translator)) is not None:
        position = _raised_at.setdefault(simulated, dynamo_frames.position_of(translator))
        _raised_at[raised_exception] = position


def _note_raise(error: BaseException, stack: Stack) -> None:
    if notes.notes_on(error) or not stack:
        return
    if f'"{stack[-1].filename}", line {stack[-1].lineno},' not in str(error):
        notes.add_note(error, notes.located("The traced code raised it", stack))
