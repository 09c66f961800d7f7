"""Keeps a fault or an interrupt in our own code from harming the program."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from .. import _faults
from .torch_api import dispatch

HOOKS = ("nans", "gradients")  # Those that watch operators.


def report(fault: Exception) -> None:
    _faults.report_unless_from_signal(HOOKS, "an operator", fault)


def safely(step: Callable[..., Any], *args: object) -> Any:
    """Calls `step` and returns its result. If it raises, reports the fault and returns None."""
    try:
        return step(*args)
    except Exception as fault:
        report(fault)
        return None


@contextlib.contextmanager
def undone_by(undo: Callable[[], None]) -> Iterator[None]:
    """Calls `undo` at the end, and again if that is cut short."""
    try:
        try:
            yield
        finally:
            try:
                undo()
            except Exception as fault:
                report(fault)
                undo()
    except BaseException:
        undo()
        raise


dispatch.fault_listeners.append(report)
