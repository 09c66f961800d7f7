"""Faults of our own: the user's program goes on, and the user is told."""

import functools
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from .._core import Wrapper
from . import _settings
from ._internals import dynamo

Callback = Callable[..., Any]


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
    for callback in (*callbacks.values(), report):
        if code := getattr(callback, "__code__", None):
            dynamo.hide(code)
    return Wrapper(function, functools.partial(report, hooks, target), **callbacks)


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
