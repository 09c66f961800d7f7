"""Faults of our own: the user's program goes on, and the user is told."""

import functools
import itertools
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from .._core import ForCaller, Wrapper
from . import _settings
from ._internals import dynamo

Callback = Callable[..., Any]
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Fault(NamedTuple):
    hooks: frozenset[str]
    text: str


# The first fault of each patch since the last `uninstall`.
_current: dict[tuple[tuple[str, ...], str], Fault] = {}
# Nothing clears this, so that the tests see every fault.
history: list[str] = []
# Each is told of every fault, and not just of a patch's first.
listeners: list[Callable[[str], None]] = []


def shielded(
    function: Callback, hooks: tuple[str, ...], target: str, **callbacks: Callback | None
) -> Wrapper:
    """Wraps `function` in the callbacks of a `Patch`, and reports their faults against `hooks`."""
    for callback in (*callbacks.values(), _report_in_wrapper):
        if code := getattr(callback, "__code__", None):
            dynamo.hide(code)
    return Wrapper(function, functools.partial(_report_in_wrapper, hooks, target), **callbacks)


def is_from_signal_handler(error: Exception) -> bool:
    """Whether the program's own handler has raised it, having run in the middle of our code.

    A handler is known by its arguments: a signal's number, and the frame that it has interrupted.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for caller, frame in itertools.pairwise(frames):
        if frame.f_code.co_filename.startswith(_PACKAGE):
            continue
        values = list(frame.f_locals.values())
        values += [item for each in values if type(each) is tuple for item in each]
        pairs = itertools.pairwise(values)
        if any(issubclass(type(number), int) and value is caller for number, value in pairs):
            return True
    return False


def _report_in_wrapper(hooks: tuple[str, ...], target: str, error: Exception) -> None:
    if is_from_signal_handler(error):
        raise ForCaller(error)
    report(hooks, target, error)


def report_unless_from_signal(hooks: tuple[str, ...], target: str, error: Exception) -> None:
    """Reports what our own code has caught. What a signal's handler raised is raised again."""
    if is_from_signal_handler(error):
        raise error
    report(hooks, target, error)


def report(hooks: tuple[str, ...], target: str, error: Exception) -> None:
    text = f"{type(error).__name__} in the patch of {target}: {error}"
    for listener in listeners:
        listener(f"fastframes had a fault: {text}")
    if (hooks, target) in _current:
        return
    _current[hooks, target] = Fault(_settings.active_hooks.intersection(hooks), text)
    message = (
        f"fastframes: {text}. Torch goes on unharmed, but some locations may be missing.\n"
        + "".join(traceback.format_tb(error.__traceback__)).rstrip()
    )
    history.append(message)
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    except RuntimeWarning:  # Not even `-W error` may turn our fault into the user's.
        print(message, file=sys.stderr)


def of_hook(hook: str) -> list[str]:
    return [fault.text for fault in list(_current.values()) if hook in fault.hooks]


def forget() -> None:
    _current.clear()
